//! Compiles and simulates a model on each of some variants of an accelerator.

use std::time::Duration;

use dnnc_passes::{HardwareOption, TargetOptions};
use dnnc_runtime::{Simulation, Simulator};

use crate::compiler::Compiler;
use crate::{Bench, Error, Inputs, Model, Options, Result, Session};

/// More variants than this is taken for a mistake.
const MAX_VARIANTS: usize = 4096;

/// A field of a hardware description, and the values to try for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variation {
    /// The field, as [`Options::device_set`] names it.
    pub key: String,
    /// Its values.
    pub values: Vec<String>,
}

/// One design, and how a model does on it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Explored {
    /// A value of each [`Variation`].
    pub values: Vec<String>,
    /// What was simulated, or why the design was refused.
    pub outcome: Result<Simulated>,
}

/// What the cycle simulator counted for one design.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Simulated {
    /// The work of the device.
    pub simulation: Simulation,
    /// How many kernels ran on the host instead, whose time is not counted.
    pub host_kernels: usize,
}

impl Model {
    /// Compiles for each combination of values, the last variation's fastest, and runs on the cycle simulator.
    ///
    /// Inputs that are left out are filled as for [`Session::bench`]. A design that is refused is listed with its
    /// error, unless all of them are. `progress` is told how many are done, and how many there are.
    pub fn explore(
        self,
        inputs: Inputs<'_>,
        options: &Options,
        variations: &[Variation],
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Vec<Explored>> {
        let plain = Options { hardware: TargetOptions::default(), simulator: None, ..options.clone() };
        let backend = Compiler::for_model(&self, &plain)?.backend;
        if !(backend.is_simulated() && backend.options().contains(&HardwareOption::DeviceConfig)) {
            let name = backend.name();
            return Err(Error::Option(format!(
                "target '{name}' has no hardware description to vary; name an accelerator"
            )));
        }
        let (all, mut explored) = (combinations(variations)?, Vec::new());
        let count = all.len();
        for values in all {
            progress(explored.len(), count);
            let settings = variations.iter().zip(&values);
            let options =
                settings.fold(options.clone(), |options, (own, value)| options.device_set(&own.key, value));
            let outcome = self.clone().simulate(inputs, &options.simulator(Simulator::Cycle));
            explored.push(Explored { values, outcome });
        }
        match explored.iter().any(|design| design.outcome.is_ok()) {
            true => Ok(explored),
            false => explored.swap_remove(0).outcome.map(|_| Vec::new()),
        }
    }

    fn simulate(self, inputs: Inputs<'_>, options: &Options) -> Result<Simulated> {
        let session = Session::for_inputs(self, inputs, options)?;
        let report = session.bench(inputs, Bench::new(Duration::ZERO))?.times.report;
        Ok(Simulated {
            simulation: report.simulation.unwrap_or_default(),
            host_kernels: report.fallback.map_or(0, |fallback| fallback.host_kernels),
        })
    }
}

/// Every way to take one value of each variation. There is at least one.
fn combinations(variations: &[Variation]) -> Result<Vec<Vec<String>>> {
    let mut all = vec![Vec::new()];
    for (position, Variation { key, values }) in variations.iter().enumerate() {
        if values.is_empty() {
            return Err(Error::Option(format!("'{key}' is given no values to try")));
        } else if variations[..position].iter().any(|other| other.key == *key) {
            return Err(Error::Option(format!("'{key}' is varied twice; list all of its values at once")));
        } else if all.len() * values.len() > MAX_VARIANTS {
            return Err(Error::Option(format!("there are more than {MAX_VARIANTS} combinations to try")));
        }
        let extended = |start: Vec<String>| {
            values.iter().map(move |value| [&start[..], std::slice::from_ref(value)].concat())
        };
        all = all.into_iter().flat_map(extended).collect();
    }
    Ok(all)
}
