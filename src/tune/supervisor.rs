//! Compiles candidates here, and has workers check and time them.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use dnnc_ir::Module;
use dnnc_measure::runner::{Entrant, Verdict, WorkerError};
use dnnc_passes::tune::{Failure, Measure, Trial};
use dnnc_runtime::LoadOptions;

use super::candidate::{Data, Fill, compile};
use super::station::{Program, Setback, Station};
use crate::compiler::Compiler;
use crate::{Error, Options, Result};

/// How many bytes of modules, and how many modules, are kept for later trials.
const KEPT: (u64, usize) = (512 << 20, 64);

/// The limits of a search.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    pub start: Instant,
    pub end: Instant,
    pub trials: Option<usize>,
    /// After how long without an answer a worker counts as hung.
    pub patience: Duration,
}

impl Budget {
    fn limit(&self) -> Duration {
        self.end.saturating_duration_since(Instant::now()).min(self.patience)
    }
}

/// A kernel that has been compiled.
#[derive(Clone)]
struct Compiled {
    program: Arc<Program>,
    data: Rc<Data>,
}

/// The text of a kernel's model, and which of its inputs are weights.
type Key = (String, Vec<usize>);

pub(super) struct Supervisor {
    /// How many of the budget's trials have been used.
    pub trials: usize,
    /// It is never empty before the last of them is lost, which ends the search.
    stations: Vec<Station>,
    lost: Vec<Error>,
    compiler: Compiler,
    budget: Budget,
    /// The latest to be used is first.
    compiled: VecDeque<(Key, Compiled, u64)>,
}

impl Supervisor {
    pub fn new(stations: Vec<Station>, options: &Options, budget: Budget) -> Result<Self> {
        let plain = Options {
            target: options.target.clone(),
            hardware: options.hardware.clone(),
            context: options.context.clone(),
            ..Options::default()
        };
        let compiler = Compiler::new(&plain.optimize(false).poison(true))?;
        Ok(Self { trials: 0, stations, lost: Vec::new(), compiler, budget, compiled: VecDeque::new() })
    }

    /// A station that still works, and why each that does not was lost.
    pub fn finish(mut self) -> Result<(Station, Vec<String>)> {
        match self.stations.into_iter().next() {
            Some(station) => Ok((station, self.lost.iter().map(Error::to_string).collect())),
            None => Err(self.lost.pop().expect("there was a station")),
        }
    }

    fn program(&mut self, &Trial { kernel, schedules, .. }: &Trial<'_>) -> Result<Arc<Program>, Failure> {
        let (weights, module) = (Vec::from_iter(kernel.weights()), kernel.module(kernel.default_schedules()));
        let reference =
            self.remembered((module.to_string(), weights.clone()), |this| this.reference(&module, &weights))?;
        if schedules == kernel.default_schedules() {
            return Ok(reference.program);
        }
        let module = kernel.module(schedules);
        let candidate = self.remembered((module.to_string(), weights), |this| {
            let module = compile(&this.compiler, module, &reference.data)?;
            let program = Program { module, options: this.options(), reference: Some(reference.program) };
            Ok(Compiled { program: program.into(), data: reference.data })
        });
        Ok(candidate?.program)
    }

    fn remembered(
        &mut self,
        key: Key,
        make: impl FnOnce(&mut Self) -> Result<Compiled, Failure>,
    ) -> Result<Compiled, Failure> {
        let known = self.compiled.iter().position(|(other, ..)| *other == key);
        let compiled = match known.and_then(|at| self.compiled.remove(at)) {
            Some((_, compiled, _)) => compiled,
            None => make(self)?,
        };
        self.compiled.push_front((key, compiled.clone(), compiled.program.module.file_bytes()));
        let totals = self.compiled.iter().take(KEPT.1).scan(0, |total, (.., bytes)| {
            *total += bytes;
            Some(*total)
        });
        self.compiled.truncate(totals.take_while(|&total| total <= KEPT.0).count().max(2));
        Ok(compiled)
    }

    /// Compiles a kernel, and finds data that it accepts. A NaN in its result could hide a missed write.
    fn reference(&mut self, module: &Module, weights: &[usize]) -> Result<Compiled, Failure> {
        let (mut first, budget) = (Err(Failure::Refused), self.budget);
        for fill in Fill::ALL {
            let data = Rc::new(fill.data(module, weights).map_err(|_| Failure::Refused)?);
            let mut module = compile(&self.compiler, module.clone(), &data)?;
            module.sample = data.inputs.clone();
            let program = Arc::new(Program { module, options: self.options(), reference: None });
            let station = self.stations.first_mut().ok_or(Failure::OutOfTime)?;
            match station.load(&program, &|| budget.limit()).map_err(|setback| self.blame(0, setback)) {
                // The padding of a blocked result is never written, whatever the data.
                Ok((_, Verdict::Nan)) => first = first.or(Ok(Compiled { program, data })),
                Ok(_) => return Ok(Compiled { program, data }),
                Err(Failure::Refused) => {}
                Err(failure) => return Err(failure),
            }
        }
        first
    }

    fn options(&self) -> LoadOptions {
        self.compiler.load_options()
    }

    /// What a station's setback says of the trials. A station that cannot start a worker is given up.
    fn blame(&mut self, station: usize, setback: Setback) -> Failure {
        match setback {
            Setback::Wrong => Failure::Wrong,
            Setback::Worker(WorkerError::Refused(_)) => Failure::Refused,
            Setback::Worker(WorkerError::TimedOut(_)) | Setback::NoWorker(WorkerError::TimedOut(_))
                if self.budget.limit().is_zero() =>
            {
                Failure::OutOfTime
            }
            Setback::Worker(WorkerError::TimedOut(_)) => Failure::Hung,
            Setback::Worker(_) => Failure::Crashed,
            Setback::NoWorker(_) => {
                self.lost.push(self.stations.remove(station).error(setback));
                Failure::OutOfTime
            }
        }
    }
}

impl Measure for Supervisor {
    /// The workers share the rounds. Each runs all of the trials, so that only times from one machine are compared.
    fn time(&mut self, trials: &[Trial<'_>], rounds: usize) -> Result<Vec<f64>, Failure> {
        let programs = trials.iter().map(|trial| Ok((self.program(trial)?, trial.other_bytes)));
        let programs = programs.collect::<Result<Vec<_>, Failure>>()?;
        let (budget, rounds) = (self.budget, rounds.div_ceil(self.stations.len().max(1)));
        let race = |station: &mut Station| {
            let limit = &|| budget.limit();
            let enter = |(program, other_bytes): &(_, usize)| {
                Ok(Entrant { id: station.load(program, limit)?.0, other_bytes: *other_bytes })
            };
            let entrants = programs.iter().map(enter).collect::<Result<Vec<_>, _>>()?;
            station.ask(limit, |worker| worker.race(&entrants, rounds, limit()))
        };
        let answers: Vec<_> = thread::scope(|scope| {
            let races = Vec::from_iter(self.stations.iter_mut().map(|station| scope.spawn(|| race(station))));
            races.into_iter().map(|race| race.join().expect("asking a worker does not panic")).collect()
        });

        let (mut all, mut failure) = (Vec::new(), Failure::OutOfTime);
        for (station, answer) in answers.into_iter().enumerate().rev() {
            match answer.map_err(|setback| self.blame(station, setback)) {
                Ok(times) => all.push(times),
                Err(Failure::OutOfTime) => {}
                Err(other) => failure = other,
            }
        }
        // The geometric mean keeps each machine's ratios, whatever its speed.
        let mean =
            |trial: usize| (all.iter().map(|times| times[trial].ln()).sum::<f64>() / all.len() as f64).exp();
        if all.is_empty() || failure != Failure::OutOfTime {
            Err(failure)
        } else {
            Ok((0..trials.len()).map(mean).collect())
        }
    }

    fn spent(&self) -> f64 {
        let Budget { start, end, trials, .. } = self.budget;
        if self.stations.is_empty() || end <= start || trials == Some(0) {
            return 1.0;
        }
        let of_trials = trials.map_or(0.0, |most| self.trials as f64 / most as f64);
        start.elapsed().div_duration_f64(end - start).max(of_trials)
    }
}
