//! Measures in another process, through its standard input and output. No port is opened.
//!
//! A [`Runner`] is a command, such as `ssh board dnn-run`, that leads to a program which calls [`serve`]. Each
//! start of it gives a [`Worker`].

mod protocol;
mod race;
mod serve;
mod transport;

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use dnnc_runtime::{CompiledModule, LoadOptions};

pub use self::protocol::{Entrant, VERSION, Verdict};
use self::protocol::{Greeting, Hello, Request};
pub use self::serve::serve;
use self::transport::Connection;
use crate::profile::{Machine, Profile, Settings};
use crate::{Bench, Error, Times};

/// How long a runner may take to answer at all, which includes logging in.
const START: Duration = Duration::from_secs(60);

/// A way to start a worker, which is usually a command. It displays as it was given.
#[derive(Clone)]
pub struct Runner {
    name: String,
    open: Arc<dyn Fn() -> io::Result<Connection> + Send + Sync>,
}

/// Why a worker gave no result. It can be asked again only after [`WorkerError::Refused`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WorkerError {
    /// It could not do what was asked, and says why.
    #[error("{0}")]
    Refused(String),
    /// It did not start, has ended, or does not keep to the protocol.
    #[error("{0}")]
    Broken(String),
    /// It did not answer in time.
    #[error("no answer came within the time limit of {} s", .0.as_secs_f64())]
    TimedOut(Duration),
}

impl Runner {
    /// A line for `sh` to run.
    pub fn shell(line: &str) -> Self {
        Self { name: line.into(), ..Self::program(["sh", "-c", line]) }
    }

    /// A program and its arguments.
    pub fn program(words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let words: Vec<OsString> = words.into_iter().map(Into::into).collect();
        let name = words.first().map(|program| program.to_string_lossy().into()).unwrap_or_default();
        Self { name, open: Arc::new(move || Connection::spawn(&words)) }
    }

    /// Whatever `connect` starts, at the other end of the socket that it gives. That must end when the socket closes.
    pub fn socket(
        name: impl Into<String>,
        connect: impl Fn() -> io::Result<UnixStream> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), open: Arc::new(move || Connection::over(connect()?)) }
    }

    /// Starts a worker, and waits until it has answered.
    #[doc(hidden)]
    pub fn start(&self) -> Result<Worker, WorkerError> {
        self.start_within(START)
    }

    /// As [`Runner::start`], with less patience.
    #[doc(hidden)]
    pub fn start_within(&self, limit: Duration) -> Result<Worker, WorkerError> {
        let open =
            || (self.open)().map_err(|cause| WorkerError::Broken(format!("it cannot be started: {cause}")));
        let greet = |connection: &mut Connection| {
            connection.ask(&Hello { protocol: VERSION }, None, limit.min(START))
        };
        let mut connection = open()?;
        let Greeting { protocol, machine } = match greet(&mut connection) {
            // A worker that is killed as it starts does not show that its runner is gone.
            Err(WorkerError::Broken(_)) => {
                connection = open()?;
                greet(&mut connection)?
            }
            greeting => greeting?,
        };
        match serde_json::from_value(machine) {
            Ok(machine) if protocol == VERSION => Ok(Worker { connection, machine }),
            _ => Err(WorkerError::Broken(format!(
                "it speaks version {protocol} of the protocol, and this build version {VERSION}; use the same release of both"
            ))),
        }
    }

    /// Names this runner as the place of an error.
    #[doc(hidden)]
    pub fn blame(&self, cause: WorkerError) -> Error {
        Error::Runner { runner: self.name.clone(), cause }
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runner").field(&self.name).finish()
    }
}

impl fmt::Display for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// A process that measures. Dropping it ends it.
///
/// Each request has a time limit. Modules that are [loaded](Worker::load) go by numbers that the caller chooses.
pub struct Worker {
    connection: Connection,
    machine: Machine,
}

impl Worker {
    /// Where it runs.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// Has it do what [`profile`](crate::profile::profile) does.
    pub fn profile(
        &mut self,
        module: &CompiledModule,
        options: &LoadOptions,
        settings: &Settings,
        limit: Duration,
    ) -> Result<Profile, WorkerError> {
        self.ask(
            &Request::Profile { options: options.clone(), settings: settings.clone() },
            Some(module),
            limit,
        )
    }

    /// Loads a module and runs it once: on its sample, with zeros for the inputs that this lacks, or else on
    /// the inputs of a `reference`, whose outputs it must then give.
    pub fn load(
        &mut self,
        id: u64,
        module: &CompiledModule,
        options: &LoadOptions,
        reference: Option<u64>,
        limit: Duration,
    ) -> Result<Verdict, WorkerError> {
        self.ask(&Request::Load { id, options: options.clone(), reference }, Some(module), limit)
    }

    /// Frees loaded modules.
    pub fn unload(&mut self, ids: Vec<u64>, limit: Duration) -> Result<(), WorkerError> {
        self.ask(&Request::Unload { ids }, None, limit)
    }

    /// Times a loaded module, with as little as one run after the warm-up.
    pub fn time(&mut self, id: u64, bench: Bench, limit: Duration) -> Result<Times, WorkerError> {
        self.ask(&Request::Time { id, bench }, None, limit)
    }

    /// The seconds that each of some loaded kernels takes. They run in turn, up to `rounds` times over.
    pub fn race(
        &mut self,
        entrants: &[Entrant],
        rounds: usize,
        limit: Duration,
    ) -> Result<Vec<f64>, WorkerError> {
        let times: Vec<f64> = self.ask(&Request::Race { entrants: entrants.into(), rounds }, None, limit)?;
        let is_sound = times.len() == entrants.len() && times.iter().all(|&time| time > 0.0);
        if is_sound { Ok(times) } else { Err(WorkerError::Broken("it gave impossible times".into())) }
    }

    fn ask<T: serde::de::DeserializeOwned>(
        &mut self,
        request: &Request,
        module: Option<&CompiledModule>,
        limit: Duration,
    ) -> Result<T, WorkerError> {
        let message = protocol::Message { request, module_bytes: module.map(CompiledModule::file_bytes) };
        self.connection.ask::<protocol::Answer<T>>(&message, module, limit)?.into_result()
    }
}
