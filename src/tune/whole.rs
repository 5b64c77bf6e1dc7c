//! Times the whole model: to find where its time goes, and to see whether tuning has made it faster.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dnnc_measure::{Bench, Times, made_up};

use super::station::{Program, Station};
use crate::Result;
use crate::compiler::Compiler;
use crate::inputs::Given;
use crate::model::Instance;

/// How long a worker may take over the whole model, whose time is not known beforehand.
const LIMIT: Duration = Duration::from_secs(600);
/// A model's turn lasts at least this long.
const TURN: Duration = Duration::from_millis(2);
/// A comparison aims for at least this many pairs of turns.
const PAIRS: u32 = 8;
/// A gain is clear only if the model takes at most this share of the time that it took.
const CLEAR_GAIN: f64 = 0.985;

/// A compiled model, with data to run it on.
pub(super) struct Whole {
    pub compile_time: Duration,
    /// How long it took to send it to a worker, and to run it there once.
    pub load_time: Duration,
    program: Arc<Program>,
}

impl Whole {
    pub fn compile(
        compiler: &Compiler,
        instance: Instance,
        given: &Given<'_>,
        station: &mut Station,
    ) -> Result<Self> {
        let start = Instant::now();
        let mut module = compiler.compile(instance)?;
        for spec in &module.signature.inputs {
            let input = given.get(&spec.name).cloned().map_or_else(|| made_up(spec), Ok)?;
            module.sample.push((spec.name.clone(), input));
        }
        let (compile_time, program) = (
            start.elapsed(),
            Arc::new(Program { module, options: compiler.load_options(), reference: None }),
        );
        station.load(&program, &|| LIMIT).map_err(|setback| station.error(setback))?;
        Ok(Self { compile_time, load_time: start.elapsed() - compile_time, program })
    }

    /// The median time of a run, and the least seconds of each kernel.
    pub fn profile(
        &self,
        station: &mut Station,
        duration: Duration,
    ) -> Result<(Duration, HashMap<String, f64>)> {
        let times = self.time(station, Bench::new(duration).with_kernels(true))?;
        Ok((
            median_run(&times),
            times.kernels.into_iter().map(|kernel| (kernel.name, kernel.time.min_ms / 1e3)).collect(),
        ))
    }

    fn take_turn(&self, station: &mut Station) -> Result<Duration> {
        Ok(median_run(&self.time(station, Bench::new(TURN))?))
    }

    fn time(&self, station: &mut Station, bench: Bench) -> Result<Times> {
        let loaded = station.load(&self.program, &|| LIMIT);
        let times = loaded.and_then(|(id, _)| station.ask(&|| LIMIT, |worker| worker.time(id, bench, LIMIT)));
        times.map_err(|setback| station.error(setback))
    }
}

fn median_run(times: &Times) -> Duration {
    Duration::try_from_secs_f64(times.run.median_ms / 1e3).unwrap_or_default().min(LIMIT)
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
    station: &mut Station,
    [before, after]: [&Whole; 2],
    duration: Duration,
    end: Instant,
) -> Result<Vec<[Duration; 2]>> {
    // The worker may have been replaced since it last had this one.
    station.load(&before.program, &|| LIMIT).map_err(|setback| station.error(setback))?;
    let (start, mut pairs) = (Instant::now(), Vec::new());
    while pairs.len() < PAIRS as usize || start.elapsed() < duration {
        if Instant::now() + start.elapsed() / pairs.len().max(1) as u32 >= end {
            break;
        }
        // Each goes first as often as the other, so that a drift favours neither.
        pairs.push(if pairs.len().is_multiple_of(2) {
            [before.take_turn(station)?, after.take_turn(station)?]
        } else {
            let after = after.take_turn(station)?;
            [before.take_turn(station)?, after]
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
