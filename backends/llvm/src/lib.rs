//! The host backend: translates the `loop` dialect to machine code through LLVM.
//!
//! Schedules have already tiled, unrolled and vectorised, so LLVM only tidies up, selects instructions and
//! allocates registers.
//!
//! | Module | Job |
//! |---|---|
//! | `backend` | offers all this as the target `host` |
//! | `cpu` | describes the CPU that code is for |
//! | `plan` | reads the entry function: where buffers lie, and which phases run on them |
//! | `translate` | turns one phase's loops and accesses into an LLVM function |
//! | `emit` | builds LLVM instructions for arithmetic on typed scalars and vectors |
//! | `codegen` | runs LLVM |

mod backend;
mod codegen;
mod cpu;
mod emit;
mod plan;
mod translate;

pub use backend::HostBackend;
pub use codegen::{Listing, compile, listing};
pub use cpu::{Cpu, CpuError};
