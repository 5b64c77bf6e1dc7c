//! `dnnc run`.

use std::path::Path;

use dnnc::{Comparison, Inputs, Model, Options, Result, Subject, TensorSpec, files};
use serde_json::{Value, json};

use crate::{Reply, note, printable, spec_json};

/// How many elements of each output are shown.
const SHOWN: usize = 6;

pub fn run(
    model: Model,
    inputs: Inputs<'_>,
    options: &Options,
    check: bool,
    output: Option<&Path>,
) -> Result<Reply> {
    let (outputs, comparisons) = if check {
        model.check(inputs, options).map(|checked| (checked.outputs, Some(checked.comparisons)))?
    } else {
        (model.run(inputs, options)?, None)
    };
    note(outputs.conversions());
    if let Some(path) = output {
        files::write_npz(path, outputs.iter())?;
    }

    let (mut text, mut specs) = (String::new(), Vec::new());
    for (name, tensor) in outputs.iter() {
        let spec = TensorSpec::new(name, tensor.dtype(), tensor.shape());
        let head: Vec<String> = tensor.iter().take(SHOWN).map(|element| element.to_string()).collect();
        let more = if tensor.len() > SHOWN { ", …" } else { "" };
        text += &format!("{}: {spec} = [{}{more}]\n", printable(name), head.join(", "));
        specs.push(spec_json(&spec));
    }
    // Every target so far runs all of its kernels itself.
    let mut json = json!({ "outputs": specs, "host_kernels": 0 });
    if let Some(comparisons) = comparisons {
        let summary = summarize(&comparisons);
        text += &summary.text;
        json["check"] = summary.json;
    }
    Ok(Reply { text, json })
}

fn summarize(comparisons: &[Comparison]) -> Reply {
    let outputs = comparisons.iter().filter(|each| matches!(each.subject, Subject::Output(_))).count();
    let kernels = comparisons.len() - outputs;
    let error = comparisons.iter().map(|each| each.error).fold(0.0, f64::max);
    let json: Value = json!({ "kernels": kernels, "outputs": outputs, "largest_error": error });
    let text = format!(
        "check: {kernels} kernel(s) and {outputs} output(s) match the interpreter; largest error {error:.1e}\n"
    );
    Reply { text, json }
}
