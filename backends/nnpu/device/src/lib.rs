//! The NNPU, a scratchpad accelerator, as `docs/nnpu.md` describes it. This crate knows nothing of the IR.
//!
//! - [`Hardware`] describes one design.
//! - A [`Program`] is scalar [`Instruction`]s, which launch micro-kernels of [`Uop`]s.
//! - An [`Image`] is a program with its hardware and its host memory: what a compiler makes.

mod access;
mod cost;
mod hardware;
mod image;
mod isa;

pub use hardware::{ElementType, Hardware, HardwareError, MatrixUnit, Memory, SCRATCHPADS, scratchpad_base};
pub use image::{Contents, Image, Layer, Region, TARGET};
pub use isa::*;
