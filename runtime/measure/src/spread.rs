//! Sums up repeated times.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Beyond so many times, only every second one is kept, and then every fourth.
const KEPT: usize = 4096;

/// How some times are distributed, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Spread {
    pub min_ms: f64,
    /// A tenth of the times are below this.
    pub p10_ms: f64,
    pub median_ms: f64,
    /// A tenth of the times are above this.
    pub p90_ms: f64,
    pub max_ms: f64,
    /// How many times were taken.
    pub runs: usize,
}

impl Spread {
    /// The spread of a time that is always the same.
    pub(crate) fn exact(ms: f64) -> Self {
        Self { min_ms: ms, p10_ms: ms, median_ms: ms, p90_ms: ms, max_ms: ms, runs: 1 }
    }

    /// Half of the distance between the tenth and the ninetieth percentile, as a share of the median.
    pub fn relative(&self) -> f64 {
        if self.median_ms > 0.0 { (self.p90_ms - self.p10_ms) / 2.0 / self.median_ms } else { 0.0 }
    }
}

/// Collects any number of times in bounded memory.
#[derive(Default)]
pub(crate) struct Samples {
    kept: Vec<Duration>,
    /// How often the kept times have been halved.
    thinned: u32,
    count: usize,
    extremes: Option<(Duration, Duration)>,
}

impl Samples {
    pub fn add(&mut self, time: Duration) {
        if self.kept.len() == KEPT {
            self.kept = self.kept.iter().copied().step_by(2).collect();
            self.thinned += 1;
        }
        if self.count.is_multiple_of(1 << self.thinned) {
            self.kept.push(time);
        }
        let (least, most) = self.extremes.unwrap_or((time, time));
        (self.extremes, self.count) = (Some((least.min(time), most.max(time))), self.count + 1);
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// `None` if no time was added.
    pub fn spread(mut self) -> Option<Spread> {
        let (least, most) = self.extremes?;
        self.kept.sort_unstable();
        let [p10, median, p90] = [1, 5, 9].map(|tenths| self.kept[self.kept.len() * tenths / 10]);
        let [min_ms, p10_ms, median_ms, p90_ms, max_ms] =
            [least, p10, median, p90, most].map(|time| time.as_nanos() as f64 / 1e6);
        Some(Spread { min_ms, p10_ms, median_ms, p90_ms, max_ms, runs: self.count })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_the_percentiles_and_the_extremes() {
        let mut samples = Samples::default();
        (1..=100_000).for_each(|micros| samples.add(Duration::from_micros(micros)));
        assert!(samples.kept.len() <= KEPT);
        let Spread { min_ms, p10_ms, median_ms, p90_ms, max_ms, runs } = samples.spread().unwrap();
        assert_eq!((min_ms, max_ms, runs), (0.001, 100.0, 100_000));
        assert_eq!([p10_ms, median_ms, p90_ms].map(f64::round), [10.0, 50.0, 90.0]);
    }
}
