//! Runners, sweeps and the files of a profile.

use std::ffi::OsString;
use std::io;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use dnn_run::profile::Form;
use dnnc::measure::profile::{Profile, Settings};
use dnnc::measure::runner::Runner;
use dnnc::measure::sweep;
use pyo3::prelude::*;

use crate::error::{Error, OptionError, detached, raise};
use crate::options::{duration, one_of};

/// A runner, from a shell command, a program's words or a `Connector`.
pub struct Way(pub Runner);

impl Way {
    pub fn all(ways: Vec<Self>) -> Vec<Runner> {
        ways.into_iter().map(|Self(runner)| runner).collect()
    }
}

impl<'py> FromPyObject<'_, 'py> for Way {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if let Ok(line) = object.extract::<String>() {
            return Ok(Self(Runner::shell(&line)));
        }
        if let Ok(words) = object.extract::<Vec<OsString>>() {
            return Ok(Self(Runner::program(words)));
        }
        let connect = object.getattr("connect")?.unbind();
        Ok(Self(Runner::socket(object.to_string(), move || {
            let descriptor = Python::attach(|py| connect.call0(py)?.extract::<u32>(py));
            let descriptor = descriptor.map_err(|error| io::Error::other(error.to_string()))?;
            // SAFETY: a connector gives away an open descriptor.
            #[allow(unsafe_code)]
            Ok(unsafe { UnixStream::from_raw_fd(descriptor as RawFd) })
        })))
    }
}

/// Lets Ctrl-C stop a call that runs without the GIL.
#[derive(Default)]
pub struct Interruption(Option<PyErr>);

impl Interruption {
    pub fn poll(&mut self) -> ControlFlow<()> {
        self.0 = self.0.take().or_else(|| Python::attach(|py| py.check_signals()).err());
        if self.0.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// The call's result, unless it was stopped.
    pub fn before<T>(self, result: PyResult<T>) -> PyResult<T> {
        self.0.map_or(result, Err)
    }
}

pub fn settings(seconds: f64, meter: &str) -> PyResult<Settings> {
    let mut settings = Settings::default();
    settings.duration = duration(seconds)?;
    settings.meter =
        meter.parse().map_err(|cause| OptionError::new_err(format!("meter '{meter}': {cause}")))?;
    Ok(settings)
}

#[pyfunction]
pub fn save_profile(json: &str, form: &str, path: PathBuf) -> PyResult<()> {
    let profile = Profile::from_json(json)
        .map_err(|cause| Error::new_err(format!("cannot read the profile: {cause}")))?;
    let title = path.file_stem().unwrap_or_default().to_string_lossy();
    one_of(&Form::ALL, Form::name, form)?.save(&path, &title, &[profile]).map_err(raise)
}

#[pyclass(frozen, module = "dnnc._native")]
pub struct Sweep(sweep::Sweep);

#[pymethods]
impl Sweep {
    #[new]
    fn new(
        runners: Vec<Way>,
        seconds: f64,
        meter: &str,
        timeout: f64,
        retry_failed: bool,
        threads: Option<NonZeroUsize>,
        device: Option<String>,
    ) -> PyResult<Self> {
        let mut sweep = sweep::Sweep::new(Way::all(runners));
        (sweep.settings, sweep.timeout) = (settings(seconds, meter)?, duration(timeout)?);
        (sweep.retry_failed, sweep.threads, sweep.device) = (retry_failed, threads, device);
        Ok(Self(sweep))
    }

    fn run(&self, py: Python<'_>, folder: PathBuf, results: PathBuf) -> PyResult<String> {
        let mut interruption = Interruption::default();
        let summary = detached(py, || Ok(self.0.run(&folder, &results, |_| interruption.poll())?));
        Ok(dnn_run::sweep::summary_json(&interruption.before(summary)?).to_string())
    }
}
