//! Mapped files, whose pages are given back as weights are copied out of them.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use dnnc_ir::Verdict;
use memmap2::Mmap;
use prost::bytes::Bytes;

/// How much is copied between one release of pages and the next.
const CHUNK: usize = 4 << 20;

/// The bytes of a model or of its external data.
pub(crate) struct Contents {
    pub bytes: Bytes,
    map: Option<Arc<Mmap>>,
}

struct SharedMap(Arc<Mmap>);

impl AsRef<[u8]> for SharedMap {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl From<Bytes> for Contents {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, map: None }
    }
}

#[allow(unsafe_code)]
impl Contents {
    /// Maps a file, or reads it if it is something like a pipe.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        if !file.metadata()?.is_file() {
            // No protobuf message is longer, and a device may never end.
            let mut bytes = Vec::new();
            file.by_ref().take(1 << 31).read_to_end(&mut bytes)?;
            return Ok(Bytes::from(bytes).into());
        }
        // SAFETY: the map is read-only and lives only while a model loads. As with any mapped input,
        // we rely on no other process changing the file meanwhile.
        let map = Arc::new(unsafe { Mmap::map(&file) }?);
        Ok(Self { bytes: Bytes::from_owner(SharedMap(map.clone())), map: Some(map) })
    }

    /// Copies a part of these bytes, and takes its pages out of the resident set.
    pub fn drain(&self, part: &[u8], into: &mut [u8]) {
        for (part, into) in part.chunks(CHUNK).zip(into.chunks_mut(CHUNK)) {
            into.copy_from_slice(part);
            self.release(part);
        }
    }

    fn release(&self, part: &[u8]) {
        let Some(map) = self.map.as_ref().filter(|map| map.as_ptr_range().contains(&part.as_ptr())) else {
            return;
        };
        let offset = part.as_ptr().addr() - map.as_ptr().addr();
        // SAFETY: the range lies in a shared, read-only map of a file, so a later read of a released
        // page faults the same bytes back in. A refusal costs only memory, and is ignored.
        let _ = unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, part.len()) };
    }
}

/// The file that a model names for its external data, if it is inside the model's folder.
pub(crate) fn external_path(folder: &Path, location: &str) -> Verdict<PathBuf> {
    let outside = || format!("its external data '{location}' is outside the model's folder");
    if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    {
        return Err(outside());
    }
    let resolve = |path: &Path| {
        path.canonicalize().map_err(|cause| format!("cannot read its external data '{location}': {cause}"))
    };
    let path = resolve(&folder.join(location))?;
    if !path.starts_with(resolve(folder)?) {
        return Err(outside());
    }
    if path.is_file() { Ok(path) } else { Err(format!("its external data '{location}' is not a file")) }
}
