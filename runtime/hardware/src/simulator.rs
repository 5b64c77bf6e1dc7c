//! The two simulators that every accelerator has.

use std::fmt;

/// What stands in for the device. Both give the same bits and the same faults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Simulator {
    /// Gives results, and checks that the program is sound.
    #[default]
    S0,
    /// Also counts cycles.
    Sc,
}

impl fmt::Display for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::S0 => "S0",
            Self::Sc => "SC",
        })
    }
}
