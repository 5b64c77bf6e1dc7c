//! The sizes of a CPU's data caches.

use std::fs;

/// The sizes of the data caches that one core sees, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Caches {
    /// The first level.
    pub l1: usize,
    /// The second level.
    pub l2: usize,
    /// The third level, which cores share.
    pub l3: usize,
}

impl Caches {
    /// At the small end of current CPUs, since tiles that overflow a cache cost more than tiles that underfill it.
    pub(super) const TYPICAL: Self = Self { l1: 32 << 10, l2: 512 << 10, l3: 8 << 20 };

    /// This machine's, with a typical size for each level that Linux does not report.
    pub(super) fn host() -> Self {
        let mut caches = Self::TYPICAL;
        for index in 0.. {
            let read = |file| {
                let path = format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{file}");
                fs::read_to_string(path).unwrap_or_default().trim().to_string()
            };
            let size = match (read("level").as_str(), read("type").as_str()) {
                ("", _) => break,
                ("1", "Data") => &mut caches.l1,
                ("2", "Data" | "Unified") => &mut caches.l2,
                ("3", "Data" | "Unified") => &mut caches.l3,
                _ => continue,
            };
            if let Some(kibibytes @ 1..) = read("size").strip_suffix('K').and_then(|k| k.parse::<u32>().ok())
            {
                *size = kibibytes as usize * 1024;
            }
        }
        caches
    }
}
