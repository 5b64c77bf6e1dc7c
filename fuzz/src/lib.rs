//! Fuzz targets for all that dnnc parses itself. Nothing may panic, and what is accepted must be sound.
//!
//! `tests/library/fuzz.rs` tries a fixed set of mutants on each [`Target`], and this crate's program hands one to
//! libFuzzer.

mod mutate;
mod samples;
mod targets;

use fastrand::Rng;

pub use targets::TARGETS;

/// One kind of input.
pub struct Target {
    /// Its name in `FUZZ_TARGETS`.
    pub name: &'static str,
    /// Inputs to start from. `corpus.py` adds those that take other programs to make.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Changes one place of an input, perhaps to a piece of the donor, and mostly keeps it well formed.
    pub mutate: fn(&mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8>,
    /// Says whether an input was accepted, and panics if that shows a fault.
    pub check: fn(&[u8]) -> bool,
}
