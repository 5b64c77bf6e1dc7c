//! The simulators.
//!
//! S0 [executes](execute) each instruction on the flat [`Memory`]. SC is S0, followed after each instruction by a
//! model of [`Timing`] that counts from what the memory then holds.

mod array;
mod memory;
mod post;
mod product;
mod random;
mod stages;
mod timing;

pub(crate) use self::memory::{Memory, Operands, store};
pub(crate) use self::stages::execute;
pub(crate) use self::timing::Timing;

/// Why an instruction stopped. It continues a sentence that starts with the instruction.
type Fault = String;
