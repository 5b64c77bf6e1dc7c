//! Times warm runs.

use std::time::Duration;

use dnnc_measure::{Bench, Times, Workload};

use crate::inputs::{Conversion, Given};
use crate::{Inputs, Result, Session};

/// What [`Session::bench`] finds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timing {
    /// How long it took to read the model and make it ready to run, be that afresh or from the cache.
    pub compile: Duration,
    /// The runs, and the kernels if they were asked for.
    pub times: Times,
    /// The inputs that were converted, before the timing began.
    pub conversions: Vec<Conversion>,
}

impl Session {
    /// Times warm runs. Inputs that are left out come from a compiled module's sample, or else are filled with
    /// random floats or zero integers.
    pub fn bench(&self, inputs: Inputs<'_>, bench: Bench) -> Result<Timing> {
        let given = Given::new(self.inputs(), inputs)?;
        let variant = self.variant(&given)?;
        let times = Workload::new(&*variant.executable, &given.before(&variant.sample))?.time(bench)?;
        Ok(Timing { compile: variant.compile_time, times, conversions: given.conversions })
    }
}
