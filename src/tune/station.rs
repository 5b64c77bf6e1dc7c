//! A runner and its present worker, which is replaced whenever a candidate may have harmed it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use dnnc_measure::runner::{Runner, Verdict, Worker, WorkerError};
use dnnc_runtime::{CompiledModule, LoadOptions};

/// A module to measure. Workers keep it loaded for as long as it lives.
pub(super) struct Program {
    pub module: CompiledModule,
    pub options: LoadOptions,
    /// The program whose results it must give, on that one's inputs.
    pub reference: Option<Arc<Program>>,
}

/// Why a station has no answer.
pub(super) enum Setback {
    /// No worker could be started, for which no program is to blame.
    NoWorker(WorkerError),
    /// A program's results differ from its reference's.
    Wrong,
    Worker(WorkerError),
}

/// How long the next request may take.
pub(super) type Limit<'a> = &'a (dyn Fn() -> Duration + Sync);

struct Loaded {
    id: u64,
    program: Weak<Program>,
    verdict: Verdict,
}

pub(super) struct Station {
    pub runner: Runner,
    /// How many cores its machine has.
    pub cores: usize,
    worker: Option<Worker>,
    loaded: Vec<Loaded>,
    last_id: u64,
}

impl Station {
    pub fn start(runner: &Runner) -> crate::Result<Self> {
        let worker = runner.start().map_err(|cause| runner.blame(cause))?;
        let cores = worker.machine().cores;
        Ok(Self { runner: runner.clone(), cores, worker: Some(worker), loaded: Vec::new(), last_id: 0 })
    }

    /// Loads a program unless the worker has it, and gives its number there and what its first run gave.
    pub fn load(&mut self, program: &Arc<Program>, limit: Limit<'_>) -> Result<(u64, Verdict), Setback> {
        if let Some(loaded) =
            self.loaded.iter().find(|loaded| loaded.program.as_ptr() == Arc::as_ptr(program))
        {
            return Ok((loaded.id, loaded.verdict));
        }
        let reference =
            program.reference.as_ref().map(|reference| self.load(reference, limit)).transpose()?;
        let dead = Vec::from_iter(
            self.loaded.extract_if(.., |each| each.program.strong_count() == 0).map(|each| each.id),
        );
        self.last_id += 1;
        let id = self.last_id;
        let verdict = self.ask(limit, |worker| {
            if !dead.is_empty() {
                worker.unload(dead, limit())?;
            }
            worker.load(id, &program.module, &program.options, reference.map(|(id, _)| id), limit())
        })?;
        if verdict == Verdict::Wrong {
            // Code that computes the wrong thing may also have written to the wrong place.
            self.dismiss();
            return Err(Setback::Wrong);
        }
        self.loaded.push(Loaded { id, program: Arc::downgrade(program), verdict });
        Ok((id, verdict))
    }

    /// Asks the worker, which is started if there is none.
    pub fn ask<T>(
        &mut self,
        limit: Limit<'_>,
        question: impl FnOnce(&mut Worker) -> Result<T, WorkerError>,
    ) -> Result<T, Setback> {
        let worker = self.worker.take().map_or_else(|| self.runner.start_within(limit()), Ok);
        let answer = question(self.worker.insert(worker.map_err(Setback::NoWorker)?));
        if matches!(answer, Err(WorkerError::Broken(_) | WorkerError::TimedOut(_))) {
            self.dismiss();
        }
        answer.map_err(Setback::Worker)
    }

    /// The error of a setback that ends a tune.
    pub fn error(&self, setback: Setback) -> crate::Error {
        let cause = match setback {
            Setback::NoWorker(cause) | Setback::Worker(cause) => cause,
            Setback::Wrong => WorkerError::Refused("the results are wrong".into()),
        };
        self.runner.blame(cause).into()
    }

    fn dismiss(&mut self) {
        self.worker = None;
        self.loaded.clear();
    }
}
