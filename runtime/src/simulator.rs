//! The two simulators that every accelerator has.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What stands in for an accelerator. Both run the same code, and give the same bits and the same faults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Simulator {
    /// S0: it gives results, and checks that the program is sound.
    #[default]
    Functional,
    /// SC: it also counts cycles.
    Cycle,
}

impl Simulator {
    /// Every simulator.
    pub const ALL: &[Self] = &[Self::Functional, Self::Cycle];

    /// The name that `--sim` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Functional => "s0",
            Self::Cycle => "sc",
        }
    }
}

impl fmt::Display for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name().to_uppercase())
    }
}
