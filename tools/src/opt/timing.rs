//! `--mlir-timing`: where the time went.

use std::time::{Duration, Instant};

pub(super) struct Timing {
    start: Instant,
    /// In the order in which they first ran, with the runs of each summed.
    stages: Vec<(String, Duration)>,
}

impl Timing {
    pub fn start() -> Self {
        Self { start: Instant::now(), stages: Vec::new() }
    }

    pub fn add(&mut self, stage: &str, elapsed: Duration) {
        match self.stages.iter_mut().find(|(name, _)| name == stage) {
            Some((_, total)) => *total += elapsed,
            None => self.stages.push((stage.into(), elapsed)),
        }
    }

    pub fn measure<T>(&mut self, stage: &str, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.add(stage, start.elapsed());
        result
    }

    pub fn report(&self) -> String {
        let total = self.start.elapsed();
        let rest = total.saturating_sub(self.stages.iter().map(|(_, elapsed)| *elapsed).sum());
        let stages = self.stages.iter().map(|(name, elapsed)| (name.as_str(), *elapsed));
        let rows =
            stages.chain([("(verify, and the rest)", rest), ("total", total)]).map(|(name, elapsed)| {
                let share = 100.0 * elapsed.div_duration_f64(total);
                format!("{:10.3} ms {share:5.1}%  {name}\n", elapsed.as_secs_f64() * 1e3)
            });
        format!("Execution time report\n{}", rows.collect::<String>())
    }
}
