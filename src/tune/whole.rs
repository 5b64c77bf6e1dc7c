//! Times the whole model: to find where its time goes, and to see whether tuning has made it faster.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dnnc_passes::Level;
use dnnc_runtime::{Executable, TensorSpec, ThreadPool};
use dnnc_tensor::Tensor;

use crate::Result;
use crate::bench::sample;
use crate::compiler::Compiler;
use crate::inputs::Given;
use crate::model::Instance;

/// A model's turn lasts at least this long.
const TURN: Duration = Duration::from_millis(2);
/// A comparison aims for at least this many pairs of turns.
const PAIRS: u32 = 8;
/// A gain is clear only if the model takes at most this share of the time that it took.
const CLEAR_GAIN: f64 = 0.985;

/// A compiled model, and data to run it on.
pub(super) struct Whole {
    pub compile_time: Duration,
    executable: Box<dyn Executable>,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

impl Whole {
    pub fn compile(
        compiler: &Compiler,
        mut instance: Instance,
        given: &Given<'_>,
        pool: &Arc<ThreadPool>,
    ) -> Result<Self> {
        let start = Instant::now();
        compiler.lower(&mut instance, Level::LAST, |_| {})?;
        let executable = compiler.load(instance, pool.clone())?;
        let fill = |spec: &TensorSpec| given.get(&spec.name).map_or_else(|| sample(spec), |x| Ok(x.clone()));
        let inputs = executable.signature().inputs.iter().map(fill).collect::<Result<_>>()?;
        let outputs = executable.signature().allocate_outputs()?;
        Ok(Self { compile_time: start.elapsed(), executable, inputs, outputs })
    }

    /// The median time of a run, and the least seconds of each kernel.
    pub fn profile(&mut self, duration: Duration) -> Result<(Duration, HashMap<String, f64>)> {
        let (inputs, mut kernels): (Vec<&Tensor>, HashMap<String, f64>) =
            (self.inputs.iter().collect(), HashMap::new());
        let run = repeat(duration, || {
            Ok(self.executable.run_observed(&inputs, &mut self.outputs, &mut |kernel| {
                let least = kernels.entry(kernel.name.into()).or_insert(f64::INFINITY);
                *least = least.min(kernel.elapsed.as_secs_f64());
            })?)
        })?;
        Ok((run, kernels))
    }

    fn take_turn(&mut self) -> Result<Duration> {
        let inputs: Vec<&Tensor> = self.inputs.iter().collect();
        repeat(TURN, || Ok(self.executable.run(&inputs, &mut self.outputs)?))
    }
}

/// Warms the caches with one run, and gives the median time of those that fill `duration`.
fn repeat(duration: Duration, mut run: impl FnMut() -> Result) -> Result<Duration> {
    run()?;
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || began.elapsed() < duration {
        let start = Instant::now();
        run()?;
        times.push(start.elapsed());
    }
    Ok(median(times))
}

fn median<T: Copy + PartialOrd>(mut values: Vec<T>) -> T {
    values.sort_by(|a, b| a.partial_cmp(b).expect("times are ordered"));
    values[values.len() / 2]
}

/// How long a comparison needs, if a run takes `run`.
pub(super) fn least_comparison(run: Duration) -> Duration {
    2 * PAIRS * (2 * run + TURN)
}

/// Times two models in turn for `duration`, or for longer to get enough pairs, but not past `end`.
pub(super) fn compare(
    before: &mut Whole,
    after: &mut Whole,
    duration: Duration,
    end: Instant,
) -> Result<Vec<[Duration; 2]>> {
    let (start, mut pairs) = (Instant::now(), Vec::new());
    while pairs.len() < PAIRS as usize || start.elapsed() < duration {
        if Instant::now() + start.elapsed() / pairs.len().max(1) as u32 >= end {
            break;
        }
        // Each goes first as often as the other, so that a drift favours neither.
        pairs.push(if pairs.len().is_multiple_of(2) {
            [before.take_turn()?, after.take_turn()?]
        } else {
            let after = after.take_turn()?;
            [before.take_turn()?, after]
        });
    }
    Ok(pairs)
}

/// The median times before and after, if the second is less by a margin and too often for that to be chance.
pub(super) fn clear_gain(pairs: &[[Duration; 2]]) -> Option<[Duration; 2]> {
    let (count, wins) =
        (pairs.len() as f64, pairs.iter().filter(|[before, after]| after < before).count() as f64);
    // The sign test: two standard deviations above a fair coin.
    if pairs.is_empty() || wins < count / 2.0 + count.sqrt() {
        return None;
    }
    let [before, after] = [0, 1].map(|side| median(pairs.iter().map(|pair| pair[side]).collect()));
    (after <= before.mul_f64(CLEAR_GAIN)).then_some([before, after])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gain(after: &[u64]) -> Option<[u128; 2]> {
        let pairs: Vec<_> = after.iter().map(|&after| [1000, after].map(Duration::from_micros)).collect();
        clear_gain(&pairs).map(|times| times.map(|time| time.as_micros()))
    }

    #[test]
    fn only_a_clear_gain_counts() {
        assert_eq!(gain(&[900, 910, 890, 1400, 900, 905, 895, 900]), Some([1000, 900]));
        assert_eq!(gain(&[1100; 8]), None, "slower");
        assert_eq!(gain(&[995; 8]), None, "too small");
        assert_eq!(gain(&[800, 1200, 800, 1200, 800, 1200, 800, 800]), None, "too noisy");
        assert_eq!(gain(&[500; 3]), None, "too few pairs");
        assert_eq!(gain(&[]), None);
    }
}
