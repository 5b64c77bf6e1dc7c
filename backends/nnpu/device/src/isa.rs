//! The instruction set, as types.

/// Declares a family of operations that differ in nothing but their mnemonics.
macro_rules! mnemonics {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $mnemonic:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $(#[doc = concat!("`", $mnemonic, "`")] $(#[$about])* $variant,)*
        }

        impl $name {
            /// All of them, in the order of their opcodes.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in assembly.
            pub fn mnemonic(self) -> &'static str {
                match self {
                    $(Self::$variant => $mnemonic,)*
                }
            }
        }
    };
}

mod check;
mod operand;
mod program;
mod scalar;
pub(crate) mod syntax;
mod uop;

pub use check::{ProgramError, Site};
pub use operand::{Address, Immediate, Iteration, Mode, Pipeline, Register, Rows};
pub use program::{MicroKernel, Program};
pub use scalar::{ImmediateOp, Instruction, RegisterOp};
pub use uop::{BroadcastOp, ReduceOp, RowOp, UnaryOp, Uop, VectorOp};

/// The scalar core's registers, of which the first is always zero.
pub const REGISTERS: usize = 32;
/// The registers of each pipeline, of which the first is always zero.
pub const PIPELINE_REGISTERS: usize = 16;
/// The size of the scalar core's own memory.
pub const SCALAR_MEMORY_BYTES: usize = 4096;
/// The most uops of a micro-kernel.
pub const MAX_UOPS: usize = 32;
/// The most instructions of a program.
pub const MAX_INSTRUCTIONS: usize = 1 << 24;
/// The launches, pushes and pops that may wait for one pipeline.
pub const QUEUE_DEPTH: usize = 16;
