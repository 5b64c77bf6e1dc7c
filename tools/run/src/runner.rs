//! `--runner`, and the command at its other end.

use std::io::{self, BufReader};
use std::process::ExitCode;

use clap::Args;
use dnnc_measure::runner::{self, Runner};

use crate::{console, printable};

/// The machines to measure on.
#[derive(Args)]
pub struct Runners {
    /// Measures through a shell command that leads to dnn-run, such as 'ssh board dnn-run'. May be repeated.
    #[arg(long = "runner", value_name = "COMMAND")]
    commands: Vec<String>,
}

impl Runners {
    /// Those that were named.
    pub fn named(&self) -> Vec<Runner> {
        self.commands.iter().map(|command| Runner::shell(command)).collect()
    }

    /// Those that were named, or else the local one.
    pub fn or(&self, local: &Runner) -> Vec<Runner> {
        if self.commands.is_empty() { vec![local.clone()] } else { self.named() }
    }
}

/// This program's own command `serve`.
pub fn this_program() -> Runner {
    Runner::program([std::env::current_exe().unwrap_or_else(|_| "/proc/self/exe".into()), "serve".into()])
}

/// Warns of runners that have dropped out.
pub fn warn_of_lost(runners: &[impl ToString]) {
    runners.iter().for_each(|lost| {
        console::err(&format!("warning: went on without {}\n", printable(lost.to_string())))
    });
}

/// Serves on standard input and output. `usage` is for someone who has called it by mistake.
pub fn serve(usage: impl FnOnce() -> ExitCode) -> ExitCode {
    if io::IsTerminal::is_terminal(&io::stdin()) {
        return usage();
    }
    match runner::serve(BufReader::with_capacity(1 << 16, io::stdin()), io::stdout(), dnnc_loaders::load) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => usage(),
        Err(error) => {
            console::err(&format!("error: {error}\n"));
            ExitCode::FAILURE
        }
    }
}
