//! `dnn-mlir`: exports models to upstream MLIR, imports them from it, and runs them through it.

mod arguments;
mod programs;

use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use dnn_run::{Reply, console, printable};
use dnnc::files::FileError;
use dnnc::{Error, Model};
use dnnc_ir::text::{self, PrintOptions};
use serde_json::json;

use self::arguments::{Arguments, Command};
use self::programs::{Failure, Loaded};

fn main() -> ExitCode {
    let Arguments { command, json } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(usage) => return Reply::usage(&usage),
    };
    let done = execute(&command).and_then(|reply| Ok(reply.print(json)?));
    let Err(Failure { error, rendered }) = done else { return ExitCode::SUCCESS };
    Reply::fail(&rendered, &error, json);
    ExitCode::from(if matches!(*error, Error::Option(_)) { 2 } else { 1 })
}

fn execute(command: &Command) -> Result<Reply, Failure> {
    match command {
        Command::Export { model, output, bindings, export } => {
            let program = Loaded::export(Model::load(model)?, bindings, export)?.program;
            let text = || String::from_utf8_lossy(program.bytes()).into_owned();
            deliver(output.as_deref(), text, |path| {
                dnnc_file::write_whole(path, |out| out.write_all(program.bytes()))
            })
        }
        Command::Import { file, output, bindings, entry, shape } => {
            let module = Loaded::parse(file, programs::read(file)?, bindings, entry)?.import(shape)?;
            let options = PrintOptions::default();
            deliver(
                output.as_deref(),
                || text::print(&module, options),
                |path| text::save(&module, options, path),
            )
        }
        Command::Run { model, output, bindings, export, entry } => {
            let loaded = Loaded::either(model, bindings, export, entry)?;
            let inputs = loaded.checked_inputs()?;
            for conversion in inputs.conversions() {
                console::err(&format!("note: {}\n", printable(conversion)));
            }
            let results = loaded.run(&inputs)?;
            let outputs = || loaded.signature.outputs.iter().map(|output| &*output.name).zip(&results);
            if let Some(path) = output {
                dnn_run::outputs::write(path, outputs())?;
            }
            Ok(Reply::outputs(outputs()))
        }
    }
}

/// Saves IR to a file if one is named, and else replies with its text.
fn deliver(
    output: Option<&Path>,
    text: impl FnOnce() -> String,
    save: impl FnOnce(&Path) -> std::io::Result<()>,
) -> Result<Reply, Failure> {
    let Some(path) = output.filter(|&path| path != "-") else {
        let text = text();
        return Ok(Reply { json: json!({ "text": text }), text });
    };
    save(path).map_err(|cause| FileError::Write { path: path.into(), cause })?;
    Ok(Reply { text: String::new(), json: json!({ "output": path.to_string_lossy() }) })
}
