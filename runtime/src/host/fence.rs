//! Canaries around a kernel's buffers. In the arena, a stray write lands unnoticed in a neighbour.

use std::ops::Range;

use dnnc_tensor::{ALIGNMENT, Storage, TensorError};

/// How far from a buffer a stray write is noticed.
const MARGIN: usize = 4096;

/// A signalling NaN as `f32`, so that even adding zero to it changes it.
const CANARY: [u8; 4] = [0xff, 0xff, 0xbf, 0xff];

/// A copy of a buffer between two margins, at the same distance from an aligned address as the original.
pub(super) struct Fenced {
    memory: Storage,
    inside: Range<usize>,
}

impl Fenced {
    pub(super) fn new(original: &[u8]) -> Result<Self, TensorError> {
        let start = MARGIN + original.as_ptr().addr() % ALIGNMENT;
        let inside = start..start + original.len();
        let mut memory = Storage::zeroed((inside.end + MARGIN).next_multiple_of(CANARY.len()))?;
        memory.as_chunks_mut().0.fill(CANARY);
        memory[inside.clone()].copy_from_slice(original);
        Ok(Self { memory, inside })
    }

    pub(super) fn address(&mut self) -> usize {
        self.memory.as_mut_ptr().expose_provenance() + self.inside.start
    }

    pub(super) fn contents(&self) -> &[u8] {
        &self.memory[self.inside.clone()]
    }

    /// The first byte outside the buffer that has changed, counted from the buffer's start.
    pub(super) fn breach(&self) -> Option<isize> {
        let mut outside = (0..self.inside.start).chain(self.inside.end..self.memory.len());
        let first = outside.find(|&at| self.memory[at] != CANARY[at % CANARY.len()])?;
        Some(first.cast_signed() - self.inside.start.cast_signed())
    }
}
