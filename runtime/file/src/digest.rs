//! A hash of long contents that all cores can compute together.

use std::fs::File;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, io, thread};

use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

const CHUNK: usize = 8 << 20;

/// More threads than this only wait for memory.
const MAX_THREADS: usize = 8;

/// The 128-bit XXH3 of the little-endian 128-bit XXH3s of each 8 MiB of some bytes. It displays in hex.
///
/// It tells apart contents that differ by accident, but not those that were crafted to collide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest(pub [u8; 16]);

impl Digest {
    /// Hashes bytes in memory.
    pub fn of(bytes: &[u8]) -> Self {
        Self::combine(bytes.chunks(CHUNK).map(xxh3_128))
    }

    /// Hashes the first `len` bytes of a regular file, with only a chunk for each thread in memory.
    pub fn of_file(file: &File, len: u64) -> io::Result<Self> {
        if len > file.metadata()?.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let (chunks, next) = (len.div_ceil(CHUNK as u64) as usize, AtomicUsize::new(0));
        let work = || {
            let claimed = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&at| at < chunks);
            claimed.map(|index| Ok((index, hash_chunk(file, len, index)?))).collect::<io::Result<Vec<_>>>()
        };
        let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS).min(chunks);
        let mut hashes = thread::scope(|scope| {
            // The others do the share of a thread that cannot start.
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
            let others: Vec<_> = (1..threads).filter_map(spawn).collect();
            let mut hashes = work()?;
            for other in others {
                hashes.extend(other.join().expect("hashing does not panic")?);
            }
            io::Result::Ok(hashes)
        })?;
        hashes.sort_unstable();
        Ok(Self::combine(hashes.into_iter().map(|(_, hash)| hash)))
    }

    fn combine(chunks: impl Iterator<Item = u128>) -> Self {
        Self(xxh3_128(&chunks.flat_map(u128::to_le_bytes).collect::<Vec<_>>()).to_le_bytes())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

#[allow(unsafe_code)]
fn hash_chunk(file: &File, len: u64, index: usize) -> io::Result<u128> {
    let start = index as u64 * CHUNK as u64;
    let bytes = (len - start).min(CHUNK as u64) as usize;
    // SAFETY: the range lies within the file. Like every reader that maps files, we rely on nobody editing it
    // in place during this call; our own writers replace files by renaming.
    let chunk = unsafe { memmap2::MmapOptions::new().offset(start).len(bytes).populate().map(file)? };
    Ok(xxh3_128(&chunk))
}

/// Computes a [`Digest`] of bytes that come piece by piece.
#[derive(Default)]
pub struct Digester {
    finished: Vec<u128>,
    chunk: Xxh3Default,
    filled: usize,
}

impl Digester {
    /// Takes the next bytes.
    pub fn update(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let piece;
            (piece, bytes) = bytes.split_at(bytes.len().min(CHUNK - self.filled));
            self.chunk.update(piece);
            self.filled = (self.filled + piece.len()) % CHUNK;
            if self.filled == 0 {
                self.finished.push(std::mem::take(&mut self.chunk).digest128());
            }
        }
    }

    /// The digest of all that it took.
    pub fn finish(self) -> Digest {
        Digest::combine(self.finished.into_iter().chain((self.filled > 0).then(|| self.chunk.digest128())))
    }
}
