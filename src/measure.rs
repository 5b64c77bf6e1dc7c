//! Times, profiles, power meters, runners and sweeps. `docs/profiling.md` is the manual.

pub use dnnc_measure::{Error, KernelTime, Spread, Times};

/// Power meters: the built-in ones, and the trait for [one's own](crate::Model::profile_with).
pub mod power {
    pub use dnnc_measure::power::{Choice, Meter, Pace, Reading};
}

/// What [`Model::profile`](crate::Model::profile) takes and finds, and its forms besides JSON.
pub mod profile {
    pub use dnnc_measure::profile::{Bound, Kernel, KernelProfile, Machine, Operand, Profile, Roofline};
    pub use dnnc_measure::profile::{Settings, csv, html, timelines};
}

/// Measures in another process, which may be on another machine.
pub mod runner {
    pub use dnnc_measure::runner::{Runner, WorkerError};
}

/// Profiles every module of a folder into a file that survives being killed.
pub mod sweep {
    pub use dnnc_measure::sweep::{Summary, Sweep};
}
