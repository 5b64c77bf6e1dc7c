//! Writes a file whole or not at all.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::FileError;

/// Lets `write` produce a file under a temporary name, and renames it to `path` only if that succeeds.
///
/// A symbolic link is followed, and a file that is replaced keeps its permissions. What cannot be replaced,
/// such as `/dev/stdout` or a FIFO, is written to directly.
pub fn write_whole(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), FileError> {
    let path = path.as_ref();
    try_write(path, write).map_err(|cause| FileError::Write { path: path.into(), cause })
}

fn try_write(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let existing = match fs::metadata(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
        other => Some(other?),
    };
    let target = if existing.as_ref().is_none_or(Metadata::is_file) { follow_links(path)? } else { None };
    let Some(target) = target else {
        // Appending keeps what a shell's `>>` has collected behind `/dev/stdout`.
        return write_buffered(&File::options().append(true).open(path)?, write);
    };
    let temporary =
        tempfile::Builder::new().prefix(".dnnc").make_in(folder(&target), |path| File::create_new(path))?;
    if let Some(existing) = existing {
        temporary.as_file().set_permissions(existing.permissions())?;
    }
    write_buffered(temporary.as_file(), write)?;
    temporary.persist(target).map(drop).map_err(|failure| failure.error)
}

fn write_buffered(file: &File, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(file);
    write(&mut out)?;
    out.flush()
}

/// The name that a path leads to, whether or not it exists, or `None` if it leads to an open descriptor.
/// The system must have found no loop in it.
fn follow_links(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = path.to_owned();
    while path.is_symlink() {
        let folder = fs::canonicalize(folder(&path))?;
        if folder.starts_with("/proc") {
            return Ok(None);
        }
        path = folder.join(fs::read_link(&path)?);
    }
    Ok(Some(path))
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
