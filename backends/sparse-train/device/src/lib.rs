//! An accelerator that runs whole training steps and skips zeros, as `docs/sparse-train.md` describes it. This
//! crate knows nothing of the IR.
//!
//! - [`Hardware`] describes one design.
//! - An [`Operation`] is what one fused instruction does, and a [`Plan`] the shapes that it does that on.
//! - A [`Program`] is instructions, a table of tensors and initial data. It has a file and a listing.
//! - A [`SparseTrainExecutable`] runs the module of a program on a [`Simulator`].

mod executable;
mod hardware;
mod operation;
mod plan;
mod program;
mod sim;
mod table;

pub use dnnc_hardware::{Description, HardwareError};
pub use dnnc_runtime::Simulator;
pub use executable::SparseTrainExecutable;
pub use hardware::{Float, Hardware};
pub use operation::{Array, Dropout, Loss, LossScale, Operation, Pruning, Role, Stage, Window};
pub use plan::{Kind, Plan, Slot};
pub use program::{Instruction, Program, ProgramError};
pub use table::{Entry, Format};

/// The name of the target whose modules hold a [`Program`].
pub const TARGET: &str = "sparse-train";
