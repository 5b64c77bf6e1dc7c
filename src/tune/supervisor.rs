//! Measures through a worker process, which is replaced whenever a candidate may have harmed it.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use dnnc_ir::{OptionGroup, PassCall};
use dnnc_passes::TargetOptions;
use dnnc_passes::tune::{Failure, Measure, Trial};
use serde::de::DeserializeOwned;

use super::protocol::{Entry, Greeting, Request, Setup, Times, VERSION, line};
use crate::compiler::Compiler;
use crate::{Error, Result};

/// The limits of a search.
pub(super) struct Budget {
    pub start: Instant,
    pub end: Instant,
    pub trials: Option<usize>,
    /// After how long without an answer the worker counts as hung.
    pub patience: Duration,
}

pub(super) struct Supervisor<'a> {
    /// How many of the budget's trials have been used.
    pub trials: usize,
    command: &'a [OsString],
    setup: Setup,
    budget: Budget,
    worker: Option<Worker>,
    /// Why no worker could be started. That ends the search.
    broken: Option<String>,
}

impl<'a> Supervisor<'a> {
    pub fn new(command: &'a [OsString], compiler: &Compiler, budget: Budget) -> Self {
        let hardware = TargetOptions { tuning: None, ..compiler.pipeline.hardware.clone() };
        let call = PassCall { name: compiler.backend.name().into(), options: hardware.to_attributes() };
        let setup = Setup { version: VERSION.into(), pipeline: call.to_string() };
        Self { trials: 0, command, setup, budget, worker: None, broken: None }
    }

    /// Ends the worker, and says if the search stopped for want of one.
    pub fn finish(self) -> Result {
        self.broken.map_or(Ok(()), |cause| Err(Error::Worker(cause)))
    }

    fn start_worker(&mut self) -> Result<Worker, Failure> {
        let cause = match Worker::spawn(self.command) {
            Err(cause) => cause.to_string(),
            Ok(worker) => match worker.ask::<Greeting>(line(&self.setup), &self.budget) {
                Ok(Ok(())) => return Ok(worker),
                Ok(Err(cause)) => cause,
                Err(Failure::OutOfTime) => return Err(Failure::OutOfTime),
                Err(_) => "it does not answer as 'dnnc tune-worker' does".into(),
            },
        };
        let program = self.command.first().map(|program| program.to_string_lossy()).unwrap_or_default();
        self.broken = Some(format!("'{program}': {cause}"));
        // No candidate is to blame.
        Err(Failure::OutOfTime)
    }
}

impl Measure for Supervisor<'_> {
    fn time(&mut self, trials: &[Trial<'_>], rounds: usize) -> Times {
        let entry = |&Trial { kernel, schedules, other_bytes }: &Trial<'_>| Entry {
            weights: kernel.weights().collect(),
            other_bytes,
            reference: kernel.module(kernel.default_schedules()).to_string(),
            candidate: (schedules != kernel.default_schedules())
                .then(|| kernel.module(schedules).to_string()),
        };
        let request = Request { rounds, entries: trials.iter().map(entry).collect() };
        let worker = self.worker.take().map_or_else(|| self.start_worker(), Ok)?;
        let times = worker.ask::<Times>(line(&request), &self.budget)?;
        match &times {
            Ok(times) if times.len() != trials.len() || times.iter().any(|&time| time <= 0.0) => {
                return Err(Failure::Crashed);
            }
            Ok(_) | Err(Failure::Refused) => self.worker = Some(worker),
            // Code that computes the wrong thing may also have written to the wrong place.
            Err(_) => {}
        }
        times
    }

    fn spent(&self) -> f64 {
        let Budget { start, end, trials, .. } = self.budget;
        if self.broken.is_some() || end <= start || trials == Some(0) {
            return 1.0;
        }
        let of_trials = trials.map_or(0.0, |most| self.trials as f64 / most as f64);
        start.elapsed().div_duration_f64(end - start).max(of_trials)
    }
}

/// A running worker. A thread talks to it, since a write to a hung process can block as well as a read.
struct Worker {
    process: Child,
    questions: Sender<String>,
    answers: Receiver<String>,
}

impl Worker {
    fn spawn(command: &[OsString]) -> io::Result<Self> {
        let (program, arguments) =
            command.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = command.spawn()?;
        let (mut input, output) = process.stdin.take().zip(process.stdout.take()).expect("both are piped");
        let ((questions, asked), (answer, answers)) = (mpsc::channel::<String>(), mpsc::channel());
        let worker = Self { process, questions, answers };
        thread::Builder::new().spawn(move || {
            let mut lines = BufReader::new(output).lines();
            asked.into_iter().try_for_each(|question| {
                input.write_all(question.as_bytes()).ok()?;
                answer.send(lines.next()?.ok()?).ok()
            })
        })?;
        Ok(worker)
    }

    fn ask<T: DeserializeOwned>(&self, question: String, budget: &Budget) -> Result<T, Failure> {
        self.questions.send(question).map_err(|_| Failure::Crashed)?;
        let left = budget.end.saturating_duration_since(Instant::now());
        match self.answers.recv_timeout(left.min(budget.patience)) {
            Ok(answer) => serde_json::from_str(&answer).map_err(|_| Failure::Crashed),
            Err(RecvTimeoutError::Disconnected) => Err(Failure::Crashed),
            Err(RecvTimeoutError::Timeout) if left < budget.patience => Err(Failure::OutOfTime),
            Err(RecvTimeoutError::Timeout) => Err(Failure::Hung),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // It may have died already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
