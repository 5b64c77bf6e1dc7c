//! What a command has to say, and the ways in which several say it.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use dnnc_measure::Times;
use dnnc_runtime::TensorSpec;
use dnnc_runtime::files::FileError;
use dnnc_tensor::Tensor;
use serde_json::{Value, json};

use crate::{console, cost};

/// How many elements of each output are shown.
const SHOWN: usize = 6;

/// What a command has to say, to people and to scripts.
pub struct Reply {
    /// Whole lines.
    pub text: String,
    /// An object.
    pub json: Value,
}

impl Reply {
    /// Adds another's lines and keys.
    pub fn append(&mut self, other: Self) {
        self.text += &other.text;
        if let (Value::Object(keys), Value::Object(more)) = (&mut self.json, other.json) {
            keys.extend(more);
        }
    }

    /// Writes one of its forms to standard output.
    pub fn print(self, as_json: bool) -> Result<(), FileError> {
        let text = if as_json { format!("{:#}\n", self.json) } else { self.text };
        console::out(&text).map_err(|cause| FileError::Write { path: "standard output".into(), cause })
    }

    /// Reports an error: rendered on standard error, and for scripts as an object too.
    pub fn fail(rendered: &str, error: impl ToString, as_json: bool) {
        console::err(rendered);
        let _ = Self { text: String::new(), json: json!({ "error": error.to_string() }) }.print(as_json);
    }

    /// Prints what clap has to say, and gives the exit code for it.
    pub fn usage(usage: &clap::Error) -> ExitCode {
        let _ = usage.print();
        ExitCode::from(if usage.use_stderr() { 2 } else { 0 })
    }

    /// The type and the first elements of each output.
    pub fn outputs<'a>(outputs: impl Iterator<Item = (&'a str, &'a Tensor)>) -> Self {
        let (mut text, mut specs) = (String::new(), Vec::new());
        for (name, tensor) in outputs {
            let spec = TensorSpec::new(name, tensor.dtype(), tensor.shape());
            let head: Vec<String> = tensor.iter().take(SHOWN).map(|element| element.to_string()).collect();
            let more = if tensor.len() > SHOWN { ", …" } else { "" };
            text += &format!("{}: {spec} = [{}{more}]\n", printable(name), head.join(", "));
            specs.push(spec_json(&spec));
        }
        Self { text, json: json!({ "outputs": specs }) }
    }

    /// A module's description, a line for each key.
    pub fn description(description: &BTreeMap<String, String>) -> Self {
        let lines = description.iter().map(|(key, value)| printable(format!("{key} = {value}")) + "\n");
        Self { text: lines.collect(), json: json!({ "description": description }) }
    }

    /// The times of a benchmark. `ready` is how long it took to get ready for it, with a verb and a key for that.
    pub fn times(times: &Times, (verb, key, ready): (&str, &str, Duration)) -> Self {
        let (median, fastest, runs, ready) =
            (times.run.median_ms, times.run.min_ms, times.run.runs, ms(ready));
        let mut text = format!(
            "median {median:.4} ms, fastest {fastest:.4} ms, of {runs} runs; {verb} in {ready:.0} ms\n"
        );
        let mut json = json!({ "median_ms": median, "min_ms": fastest, "runs": runs, key: ready });
        if times.simulated {
            text += "that is the simulator's own wall time, not the device's";
            text += if times.report.simulation.is_some() { "\n" } else { "; `run --sim sc` counts cycles\n" };
        }
        if let Some(transfer) = times.transfer.map(|time| time.median_ms) {
            text += &format!("copies to and from the device take {transfer:.4} ms more\n");
            json["transfer_ms"] = transfer.into();
        }
        let kernels = times.kernels.iter().map(|kernel| (&kernel.name, kernel.time.median_ms));
        let total: f64 = kernels.clone().map(|(_, time)| time).sum();
        for (name, time) in kernels.clone() {
            text += &format!("{time:10.4} ms {:5.1}%  {}\n", 100.0 * time / total, printable(name));
        }
        if !times.kernels.is_empty() {
            json["kernels"] =
                kernels.map(|(name, time)| json!({ "name": name, "median_ms": time })).collect();
        }
        let mut reply = Self { text, json };
        reply.append(cost::reply(&times.report));
        reply
    }
}

/// Text from a model, without the characters that would command a terminal.
pub fn printable(text: impl ToString) -> String {
    text.to_string().replace(char::is_control, "\u{fffd}")
}

/// An input or an output.
pub fn spec_json(spec: &TensorSpec) -> Value {
    json!({ "name": spec.name, "dtype": spec.dtype.name(), "shape": spec.shape })
}

/// A time in milliseconds.
pub fn ms(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}
