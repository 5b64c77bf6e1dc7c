//! The keys of the compile cache.

use std::fmt::Debug;
use std::fs::{self, File};

use dnnc_file::{Digest, Digester};

/// Collects all that decides a compiled module. Different sequences of parts give different keys.
#[derive(Default)]
pub(crate) struct Key(Digester);

impl Key {
    pub fn add_bytes(&mut self, bytes: &[u8]) {
        self.0.update(&bytes.len().to_le_bytes());
        self.0.update(bytes);
    }

    /// Adds a value whose `Debug` form shows all of it, as a derived one does. That form may differ from one
    /// build to the next, but so does the key.
    pub fn add(&mut self, value: impl Debug) {
        self.add_bytes(format!("{value:?}").as_bytes());
    }

    pub fn finish(self) -> Digest {
        self.0.finish()
    }
}

/// A hash of the program or shared library that holds this code, and with it the passes and the backends.
/// There is none once that file has been replaced or removed.
pub(crate) fn this_build() -> Option<Digest> {
    let path = own_file()?;
    let file = File::open(&path).ok()?;
    // Linux adds " (deleted)" to a file that has lost its name, so this shows that the right one was opened.
    own_file().filter(|again| *again == path)?;
    Digest::of_file(&file, file.metadata().ok()?.len()).ok()
}

fn own_file() -> Option<String> {
    let address = (own_file as *const ()).addr();
    let maps = fs::read("/proc/self/maps").ok()?;
    String::from_utf8_lossy(&maps).lines().find_map(|mapping| {
        let (start, end) = mapping.split(' ').next()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        range.contains(&address).then_some(mapping[mapping.find('/')?..].into())
    })
}
