//! Timelines, and their files: the JSON trace format that Perfetto and Chrome open.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};

use crate::files::{FileError, write_whole};

/// What happened on one processor, and when.
#[derive(Clone, Debug, PartialEq)]
pub struct Timeline {
    /// The processor's name.
    pub name: String,
    /// What the spans count in.
    pub clock: Clock,
    /// In any order. Two on one track must not overlap, unless one holds the other.
    pub spans: Vec<Span>,
}

/// The unit of a [`Timeline`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Clock {
    /// Measured time.
    Nanoseconds,
    /// A simulator's cycles. A viewer shows each as a nanosecond.
    Cycles,
}

/// A stretch of work.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    /// The row that it is drawn in, such as a queue or a pipeline.
    pub track: Arc<str>,
    /// Its label.
    pub name: Arc<str>,
    /// When it began, from the start of the run.
    pub start: u64,
    /// How long it took.
    pub length: u64,
    /// What else a viewer shows of it, by name.
    pub details: Vec<(&'static str, String)>,
}

impl Span {
    /// A span in its timeline's unit. Many may share their names.
    pub fn new(track: impl Into<Arc<str>>, name: impl Into<Arc<str>>, start: u64, length: u64) -> Self {
        Self { track: track.into(), name: name.into(), start, length, details: Vec::new() }
    }

    /// A span for a timeline in [`Clock::Nanoseconds`].
    pub fn timed(
        track: impl Into<Arc<str>>,
        name: impl Into<Arc<str>>,
        start: Duration,
        length: Duration,
    ) -> Self {
        Self::new(track, name, start.as_nanos() as u64, length.as_nanos() as u64)
    }
}

/// Writes a trace, whole or not at all.
pub fn save(path: impl AsRef<Path>, timelines: &[Timeline]) -> Result<(), FileError> {
    write_whole(path, |out| write(out, timelines))
}

/// Writes what [`save`] puts in a file: a process for each timeline, and a thread for each track.
pub fn write(out: &mut dyn Write, timelines: &[Timeline]) -> io::Result<()> {
    out.write_all(br#"{"displayTimeUnit":"ns","traceEvents":["#)?;
    let mut separator = "";
    let mut event = |event: Value| write!(out, "{}\n{event}", std::mem::replace(&mut separator, ","));
    // Viewers take thread ids to be unique among all processes.
    let mut tracks: Vec<(usize, &str)> = Vec::new();
    for (pid, Timeline { name, clock, spans }) in (1..).zip(timelines) {
        let name = match clock {
            Clock::Nanoseconds => name.clone(),
            Clock::Cycles => format!("{name} (simulated; 1 ns is 1 cycle)"),
        };
        event(json!({ "ph": "M", "name": "process_name", "pid": pid, "args": { "name": name } }))?;
        for span in spans {
            let track = (pid, &*span.track);
            let known = tracks.iter().position(|other| *other == track);
            let tid = timelines.len() + 1 + known.unwrap_or(tracks.len());
            if known.is_none() {
                tracks.push(track);
                event(
                    json!({ "ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": { "name": track.1 } }),
                )?;
            }
            let [ts, dur] = [span.start, span.length].map(|time| time as f64 / 1e3);
            let args: Map<_, _> =
                span.details.iter().map(|(key, text)| (key.to_string(), json!(text))).collect();
            event(
                json!({ "ph": "X", "name": *span.name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args }),
            )?;
        }
    }
    out.write_all(b"\n]}\n")
}
