//! `dnnc`: compiles and runs models. Each command is a call of the library, and the printing of its result.

mod arguments;
mod bench;
mod cost;
mod inputs;
mod inspect;
mod run;
mod train;
mod tune;

use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use dnnc::files::FileError;
use dnnc::{Conversion, Form, Inputs, Model, Result, TensorSpec};
use dnnc_tools::console;
use serde_json::{Value, json};

use self::arguments::{Arguments, Command};

/// What a command has to say, to people and to scripts.
struct Reply {
    text: String,
    json: Value,
}

impl Reply {
    /// Adds another's lines and keys.
    fn append(&mut self, other: Self) {
        self.text += &other.text;
        if let (Value::Object(keys), Value::Object(more)) = (&mut self.json, other.json) {
            keys.extend(more);
        }
    }
}

fn main() -> ExitCode {
    if std::env::args_os().skip(1).eq([tune::WORKER]) {
        return tune::work();
    }
    let command = match Arguments::try_parse() {
        Ok(arguments) => arguments.command,
        Err(usage) => {
            let _ = usage.print();
            return ExitCode::from(if usage.use_stderr() { 2 } else { 0 });
        }
    };
    let Err(error) = execute(&command) else { return ExitCode::SUCCESS };
    console::err(&error.render());
    if command.common().json {
        let _ = console::out(&format!("{:#}\n", json!({ "error": error.to_string() })));
    }
    ExitCode::from(if matches!(error, dnnc::Error::Option(_)) { 2 } else { 1 })
}

fn execute(command: &Command) -> Result {
    let (start, common) = (Instant::now(), command.common());
    let model = if common.no_cache { Model::load(&common.model) } else { Model::open(&common.model) }?;
    let options = tune::with_user_file(common.options(), matches!(command, Command::Tune { .. }));
    let options = match command.step() {
        Some(step) => options.update_schedule(step.schedule),
        None => options,
    };
    let tensors = inputs::read(&common.inputs, &model)?;
    let inputs: Vec<_> = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    let step =
        command.as_step().map(|as_step| as_step.step(&model, &inputs, &options)).transpose()?.flatten();
    let (model, inputs, options) = match step {
        Some(step) => (step, Vec::new(), options.unbound()),
        None => (model, inputs, options),
    };
    let reply = match command {
        Command::Grad { arguments, .. } => train::grad(model, &inputs, &options, arguments),
        Command::Train { arguments, .. } => train::train(model, &inputs, &options, arguments),
        Command::Run { output, check, trace, .. } => {
            let request = run::Request { check: *check, output: output.as_deref(), trace: trace.as_deref() };
            run::run(model, &inputs, options, request)
        }
        Command::Bench { seconds, kernels, .. } => {
            bench::bench(model, &inputs, &options, dnnc::Bench { duration: *seconds, kernels: *kernels })
        }
        Command::Inspect { .. } => model.inspect(&inputs, &options).map(|report| inspect::reply(&report)),
        Command::Tune { seconds, trials, .. } => {
            tune::tune(model, &inputs, &options, tune::Limits { start, duration: *seconds, trials: *trials })
        }
        Command::Compile { emit, output, generic, .. } => {
            let form = if *generic { Form::Generic } else { Form::Short };
            compile(model, &inputs, &options, (emit, form), output.as_deref())
        }
    }?;
    let text = if common.json { format!("{:#}\n", reply.json) } else { reply.text };
    Ok(console::out(&text).map_err(|cause| FileError::Write { path: "standard output".into(), cause })?)
}

fn compile(
    model: Model,
    inputs: Inputs<'_>,
    options: &dnnc::Options,
    (kind, form): (&str, Form),
    output: Option<&Path>,
) -> Result<Reply> {
    let output = output.filter(|&path| path != "-");
    if kind == "module" && output.is_none() {
        return Err(dnnc::Error::Option("a module is not text; name a file for it with -o OUT.dnn".into()));
    }
    let artifact = model.emit(kind, inputs, options)?;
    let Some(path) = output else {
        let text = artifact.text(form);
        return Ok(Reply { json: json!({ "emit": kind, "text": text }), text });
    };
    artifact.save(path, form)?;
    Ok(Reply { text: String::new(), json: json!({ "emit": kind, "output": path.to_string_lossy() }) })
}

fn note(conversions: &[Conversion]) {
    conversions.iter().for_each(|conversion| console::err(&format!("note: {}\n", printable(conversion))));
}

/// Text from a model, without the characters that would command a terminal.
fn printable(text: impl ToString) -> String {
    text.to_string().replace(char::is_control, "\u{fffd}")
}

fn spec_json(spec: &TensorSpec) -> Value {
    json!({ "name": spec.name, "dtype": spec.dtype.name(), "shape": spec.shape })
}
