//! Whole programs.

use super::{Instruction, Uop};

/// At most [`MAX_UOPS`](super::MAX_UOPS) uops for one pipeline, which a launch repeats under two loops.
pub type MicroKernel = Vec<Uop>;

/// All the code of a device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Program {
    /// The micro-kernels, by their ids.
    pub kernels: Vec<MicroKernel>,
    /// The scalar code, which starts at its first instruction with all registers zero.
    pub code: Vec<Instruction>,
}
