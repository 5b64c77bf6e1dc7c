//! Talks to a child process. Threads do the talking, since a write to a hung process can block as well as a read.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use dnnc_runtime::CompiledModule;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::WorkerError;
use super::protocol::line;

/// No answer is longer.
const MAX_LINE: u64 = 256 << 20;
/// Login scripts and drivers may print, but not without end.
const MAX_STRAY_LINES: usize = 200;
/// How much of the end of standard error is kept, to explain a failure.
const LAST_WORDS: usize = 1000;
/// How long a process that has closed its output is given to end.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    process: Child,
    questions: Sender<(String, Option<CompiledModule>)>,
    lines: Receiver<Vec<u8>>,
    last_words: Receiver<Vec<u8>>,
}

impl Connection {
    pub fn open(words: &[OsString]) -> Result<Self, WorkerError> {
        Self::spawn(words).map_err(|cause| WorkerError::Broken(format!("it cannot be started: {cause}")))
    }

    fn spawn(words: &[OsString]) -> io::Result<Self> {
        let (program, arguments) =
            words.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
        let mut command = Command::new(program);
        let mut process = command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let pipes = (process.stdin.take(), process.stdout.take(), process.stderr.take());
        let (Some(input), Some(output), Some(mut errors)) = pipes else {
            unreachable!("all three are piped")
        };
        let ((questions, asked), (answer, lines)) = (mpsc::channel(), mpsc::sync_channel(1));
        let (complain, last_words) = mpsc::channel();
        let connection = Self { process, questions, lines, last_words };

        let (mut input, mut output) = (BufWriter::new(input), BufReader::new(output));
        thread::Builder::new().spawn(move || {
            asked.into_iter().try_for_each(|(text, module): (String, Option<CompiledModule>)| {
                input.write_all(text.as_bytes())?;
                module.map_or(Ok(()), |module| module.write(&mut input))?;
                input.flush()
            })
        })?;
        thread::Builder::new().spawn(move || -> Option<()> {
            loop {
                let mut line = Vec::new();
                output.by_ref().take(MAX_LINE).read_until(b'\n', &mut line).ok()?;
                line.ends_with(b"\n").then(|| answer.send(line).ok())??;
            }
        })?;
        thread::Builder::new().spawn(move || {
            let (mut kept, mut piece) = (Vec::new(), [0; 4096]);
            while let Ok(count @ 1..) = errors.read(&mut piece) {
                kept.extend(&piece[..count]);
                kept.drain(..kept.len().saturating_sub(LAST_WORDS));
            }
            complain.send(kept)
        })?;
        Ok(connection)
    }

    /// Sends a line and perhaps a module, and waits for the line that answers them.
    pub fn ask<T: DeserializeOwned>(
        &mut self,
        question: &impl Serialize,
        module: Option<&CompiledModule>,
        limit: Duration,
    ) -> Result<T, WorkerError> {
        let start = Instant::now();
        // If the process no longer reads, what it writes tells why.
        let _ = self.questions.send((line(question).map_err(WorkerError::Refused)?, module.cloned()));
        for _ in 0..MAX_STRAY_LINES {
            match self.lines.recv_timeout(limit.saturating_sub(start.elapsed())) {
                Ok(line) if line.starts_with(b"{\"") => {
                    return serde_json::from_slice(&line).map_err(|_| stranger());
                }
                Ok(_) => {}
                Err(RecvTimeoutError::Timeout) => return Err(WorkerError::TimedOut(limit)),
                Err(RecvTimeoutError::Disconnected) => return Err(WorkerError::Broken(self.epitaph())),
            }
        }
        Err(stranger())
    }

    /// How the process ended, and the last that it said.
    fn epitaph(&mut self) -> String {
        let (start, words) = (Instant::now(), self.last_words.recv_timeout(GRACE).unwrap_or_default());
        let end = loop {
            match self.process.try_wait() {
                Ok(Some(status)) => break format!("the worker ended with {status}"),
                Ok(None) if start.elapsed() < GRACE => thread::sleep(Duration::from_millis(2)),
                _ => break "the worker closed its output".into(),
            }
        };
        let words = Vec::from_iter(String::from_utf8_lossy(&words).split_whitespace()).join(" ");
        if words.is_empty() { end } else { format!("{end}: {}", words.replace(char::is_control, "\u{fffd}")) }
    }
}

fn stranger() -> WorkerError {
    WorkerError::Broken("it does not answer as dnn-run does".into())
}

impl Drop for Connection {
    /// A worker that is further down a pipeline, or on another machine, ends because its input does.
    fn drop(&mut self) {
        // It may have died already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
