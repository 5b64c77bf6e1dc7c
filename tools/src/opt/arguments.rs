//! The command line, which has a flag for each registered pass.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory, FromArgMatches, Parser};
use dnnc_ir::text::PrintOptions;
use dnnc_ir::{PassCall, PassManager, PassRegistry, Verdict};

/// Reads IR, runs passes on it in the order given, verifying after each, and prints it.
#[derive(Parser)]
#[command(name = "dnn-opt", version, args_override_self = true)]
pub(super) struct Arguments {
    /// The IR, or - for standard input
    #[arg(default_value = "-")]
    pub input: PathBuf,
    /// Write to this file, and large tensors to FILE.weights
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    pub output: PathBuf,
    /// Run these passes: 'a,b{option=1 flag list=x,y}'
    #[arg(short, long, value_name = "PIPELINE")]
    pass_pipeline: Vec<String>,
    /// Treat the parts between '// -----' lines as separate inputs
    #[arg(long)]
    pub split_input_file: bool,
    /// Succeed if the diagnostics are those that 'expected-error' and 'expected-note' comments announce
    #[arg(long)]
    pub verify_diagnostics: bool,
    /// Print MLIR's generic form
    #[arg(long)]
    mlir_print_op_generic: bool,
    /// Print places in files, besides the names of nodes
    #[arg(long)]
    mlir_print_debuginfo: bool,
    /// Leave out the data of large tensors; the output is then only for reading
    #[arg(long)]
    elide_weights: bool,
    /// Print the IR to standard error after each pass
    #[arg(long)]
    pub mlir_print_ir_after_all: bool,
    /// Print the time of each pass to standard error
    #[arg(long)]
    pub mlir_timing: bool,
    /// Print the passes that will run to standard error, with named pipelines expanded
    #[arg(long)]
    pub dump_pass_pipeline: bool,
    /// List the passes and pipelines, with their options
    #[arg(long)]
    pub list_passes: bool,
    /// List the dialects, with their ops
    #[arg(long)]
    pub show_dialects: bool,
    /// Print the script with which a shell completes options and passes
    #[arg(long, value_name = "SHELL")]
    pub completions: Option<clap_complete::Shell>,
}

impl Arguments {
    pub fn print_options(&self) -> PrintOptions {
        PrintOptions {
            generic: self.mlir_print_op_generic,
            debug_info: self.mlir_print_debuginfo,
            elide_weights: self.elide_weights,
        }
    }
}

pub(super) fn parse(
    words: impl Iterator<Item = OsString>,
    passes: &PassRegistry,
) -> Result<(Arguments, PassManager), clap::Error> {
    let (mut command, flags) = command(passes);
    // LLVM's tools take long flags with one dash too.
    let widen = |word: OsString| match word.to_str().and_then(|word| word.strip_prefix('-')) {
        Some(flag) if flag.split('=').next().is_some_and(|name| is_long_flag(&command, name)) => {
            format!("--{flag}").into()
        }
        _ => word,
    };
    let words: Vec<OsString> = words.map(widen).collect();
    let matches = command.try_get_matches_from_mut(words)?;
    let manager = calls(&matches, &flags).and_then(|calls| PassManager::new(passes, &calls));
    Ok((
        Arguments::from_arg_matches(&matches)?,
        manager.map_err(|cause| command.error(ErrorKind::InvalidValue, cause))?,
    ))
}

/// The whole command line, and those of its flags that are passes.
pub(super) fn command(passes: &PassRegistry) -> (Command, Vec<Arg>) {
    let command = Arguments::command();
    let flags: Vec<Arg> =
        pass_flags(passes).filter(|flag| !is_long_flag(&command, flag.get_id().as_str())).collect();
    (command.args(&flags), flags)
}

fn is_long_flag(command: &Command, name: &str) -> bool {
    ["help", "version"].contains(&name) || command.get_arguments().any(|flag| flag.get_long() == Some(name))
}

fn pass_flags(passes: &PassRegistry) -> impl Iterator<Item = Arg> {
    passes.iter().map(|pass| {
        Arg::new(&pass.name)
            .long(&pass.name)
            .help(pass.summary.trim_end_matches('.').to_owned())
            .help_heading("Passes and pipelines")
            .value_name("OPTIONS")
            .action(ArgAction::Append)
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("")
    })
}

/// The passes that flags and pipelines ask for, in the order of the command line.
fn calls(matches: &ArgMatches, flags: &[Arg]) -> Verdict<Vec<PassCall>> {
    let occurrences = |id| {
        matches.indices_of(id).into_iter().flatten().zip(matches.get_many::<String>(id).into_iter().flatten())
    };
    let mut calls = Vec::new();
    for (position, text) in occurrences("pass_pipeline") {
        calls.extend(PassCall::parse_pipeline(text)?.into_iter().map(|call| (position, call)));
    }
    for name in flags.iter().map(|flag| flag.get_id().as_str()) {
        for (position, options) in occurrences(name) {
            calls.push((position, PassCall::with_options(name, options)?));
        }
    }
    calls.sort_by_key(|&(position, _)| position);
    Ok(calls.into_iter().map(|(_, call)| call).collect())
}
