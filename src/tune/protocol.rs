//! What the worker is told and what it answers: a line of JSON each way, first for a [`Setup`] and then for
//! each [`Request`].

use dnnc_passes::tune::Failure;
use serde::{Deserialize, Serialize};

/// The worker must make the same code as the compiles that will follow the results.
pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, Deserialize)]
pub(super) struct Setup {
    pub version: String,
    /// The target and the options that describe its hardware, as a call of its pipeline.
    pub pipeline: String,
}

/// The answer to a [`Setup`]: nothing, or why the worker cannot serve.
pub(super) type Greeting = Result<(), String>;

/// Asks to check some kernels, and to time them in turn.
#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub rounds: usize,
    pub entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    /// The inputs that are to be made constants.
    pub weights: Vec<usize>,
    /// How much other memory to read before each run.
    pub other_bytes: usize,
    /// The text of the model that gives the right result.
    pub reference: String,
    /// The text of the model to check and time, if that is another.
    pub candidate: Option<String>,
}

/// The answer to a [`Request`]: the seconds of each entry.
pub(super) type Times = Result<Vec<f64>, Failure>;

pub(super) fn line(message: &impl Serialize) -> String {
    serde_json::to_string(message).expect("messages are plain data") + "\n"
}
