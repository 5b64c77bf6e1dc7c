//! Times warm runs.

use std::time::{Duration, Instant};

use dnnc_runtime::{Executable, Probe, RunReport, TensorSpec};
use dnnc_tensor::Tensor;

use crate::inputs::{Conversion, Given};
use crate::{Inputs, Result, Session};

/// The fewest runs that a median is taken of, however slow they are.
const MIN_RUNS: usize = 3;

/// What [`Session::bench`] measures.
#[derive(Clone, Copy, Debug)]
pub struct Bench {
    /// For about how long to run.
    pub duration: Duration,
    /// Whether to run as long again, timing each kernel.
    pub kernels: bool,
}

/// What [`Session::bench`] finds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timing {
    /// How long it took to read the model and make it ready to run, be that afresh or from the cache.
    pub compile: Duration,
    /// The median run. On a device it is that of the kernels, without the copies to and from it.
    pub median: Duration,
    /// The median time of those copies, if the target has any.
    pub transfer: Option<Duration>,
    /// The report of the last run.
    pub report: RunReport,
    /// The fastest run.
    pub fastest: Duration,
    /// The number of timed runs.
    pub runs: usize,
    /// Each kernel's time, if that was asked for.
    pub kernels: Vec<KernelTime>,
    /// The inputs that were converted, before the timing began.
    pub conversions: Vec<Conversion>,
}

/// The time of one kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelTime {
    /// The kernel's name.
    pub name: String,
    /// Its median time.
    pub median: Duration,
}

impl Session {
    /// Times warm runs. Inputs that are left out are filled with random floats or zero integers.
    pub fn bench(&self, inputs: Inputs<'_>, bench: Bench) -> Result<Timing> {
        let given = Given::new(self.inputs(), inputs)?;
        let variant = self.variant(&given)?;
        let (executable, signature) = (&*variant.executable, variant.executable.signature());
        let fill = |spec: &TensorSpec| given.get(&spec.name).map_or_else(|| sample(spec), |x| Ok(x.clone()));
        let inputs = signature.inputs.iter().map(fill).collect::<Result<Vec<_>>>()?;
        let (inputs, mut outputs) = (inputs.iter().collect::<Vec<_>>(), signature.allocate_outputs()?);

        let (mut transfers, mut report) = (Vec::new(), RunReport::default());
        repeat(bench.duration / 10, 1, &mut || Ok(executable.run(&inputs, &mut outputs).map(|()| None)?))?;
        let mut times = repeat(bench.duration, MIN_RUNS, &mut || {
            report = executable.run_with(&inputs, &mut outputs, Probe::default())?;
            transfers.extend(report.transfer_time);
            Ok(report.device_time)
        })?;
        let kernels = if bench.kernels {
            time_kernels(executable, &inputs, &mut outputs, bench.duration)?
        } else {
            Vec::new()
        };
        Ok(Timing {
            compile: variant.compile_time,
            median: median(&mut times),
            transfer: (!transfers.is_empty()).then(|| median(&mut transfers)),
            report,
            fastest: times[0],
            runs: times.len(),
            kernels,
            conversions: given.conversions,
        })
    }
}

fn time_kernels(
    executable: &dyn Executable,
    inputs: &[&Tensor],
    outputs: &mut [Tensor],
    duration: Duration,
) -> Result<Vec<KernelTime>> {
    let mut kernels: Vec<(String, Vec<Duration>)> = Vec::new();
    repeat(duration, MIN_RUNS, &mut || {
        executable.run_observed(inputs, outputs, &mut |kernel| match kernels.get_mut(kernel.index) {
            Some((_, times)) => times.push(kernel.elapsed),
            None => kernels.push((kernel.name.into(), vec![kernel.elapsed])),
        })?;
        Ok(None)
    })?;
    Ok(kernels.into_iter().map(|(name, mut times)| KernelTime { name, median: median(&mut times) }).collect())
}

/// Runs for `duration`, and at least `least` times, and gives the time of each run: the one that it gives, if any.
fn repeat(
    duration: Duration,
    least: usize,
    run: &mut dyn FnMut() -> Result<Option<Duration>>,
) -> Result<Vec<Duration>> {
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.len() < least || began.elapsed() < duration {
        let start = Instant::now();
        times.push(run()?.unwrap_or_else(|| start.elapsed()));
    }
    Ok(times)
}

/// Sorts the times, and gives the middle one.
fn median(times: &mut [Duration]) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}

/// Floats from -1 to 1, the same each time. Integers may be indices, so they are zero.
pub(crate) fn sample(spec: &TensorSpec) -> Result<Tensor> {
    if !spec.dtype.is_float() {
        return Ok(spec.zeros()?);
    }
    let mut random = fastrand::Rng::with_seed(0);
    Ok(Tensor::from_fn(spec.dtype, &spec.shape, |_| (random.f32() * 2.0 - 1.0).into())?)
}
