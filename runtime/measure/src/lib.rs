//! Measures compiled modules, with no compiler inside. `docs/profiling.md` is the manual.
//!
//! - A [`Workload`] is an executable with data, and times itself.
//! - [`profile`] gives each kernel's time, rates and [`power`], and writes that as CSV, HTML or a trace.
//! - [`runner`] has all of that done by another process, which may be on another machine.
//! - [`sweep`] profiles a folder of modules into a file that survives being killed.

pub mod power;
pub mod profile;
pub mod runner;
mod spread;
pub mod sweep;
mod workload;

use std::path::PathBuf;

use dnnc_runtime::RunError;
use dnnc_runtime::files::FileError;

pub use self::spread::Spread;
pub use self::workload::{Bench, KernelTime, Times, Workload, made_up};

/// Why something could not be measured.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    File(#[from] FileError),
    /// The module does not suit this machine.
    #[error("{0}")]
    Load(String),
    #[error(transparent)]
    Run(#[from] RunError),
    #[error("runner '{runner}': {cause}")]
    Runner { runner: String, cause: runner::WorkerError },
    /// A sweep's file of results cannot be added to. It has been left as it was.
    #[error("cannot add to {}: {cause}", .path.display())]
    Results { path: PathBuf, cause: String },
}
