//! `dnnc run`.

use std::path::Path;

use dnnc::{Comparison, Inputs, Model, Options, Outputs, Result, Subject};
use serde_json::json;

use super::output::check_format;
use super::{Reply, cost, note};

/// What to do besides running.
pub struct Request<'a> {
    pub check: bool,
    pub output: Option<&'a Path>,
    pub trace: Option<&'a Path>,
}

pub fn run(model: Model, inputs: Inputs<'_>, options: Options, request: Request<'_>) -> Result<Reply> {
    let Request { check, output, trace } = request;
    check_output(output)?;
    let options = &options.timeline(trace.is_some());
    let (outputs, comparisons) = if check {
        model.check(inputs, options).map(|checked| (checked.outputs, Some(checked.comparisons)))?
    } else {
        (model.run(inputs, options)?, None)
    };
    let mut reply = reply(&outputs, output)?;
    if let Some(path) = trace {
        let timelines = &outputs.report().timelines;
        if timelines.is_empty() {
            let advice = "this target records no timeline; an accelerator does with --sim sc";
            return Err(dnnc::Error::Option(format!("cannot write a trace: {advice}")));
        }
        dnnc::trace::save(path, timelines)?;
    }

    if let Some(comparisons) = comparisons {
        reply.append(summarize(&comparisons));
    }
    Ok(reply)
}

/// Refuses a file that [`reply`] would misname.
pub fn check_output(file: Option<&Path>) -> Result {
    file.map_or(Ok(()), |path| check_format(path, &["npz", "npy"]))
}

/// Writes a run's outputs, if there is a file for them, and describes them and the run.
pub fn reply(outputs: &Outputs, file: Option<&Path>) -> Result<Reply> {
    note(outputs.conversions());
    file.iter().try_for_each(|path| dnn_run::outputs::write(path, outputs.iter()))?;
    let mut reply = Reply::outputs(outputs.iter());
    reply.append(cost::times(outputs.report()));
    reply.append(cost::reply(outputs.report()));
    Ok(reply)
}

fn summarize(comparisons: &[Comparison]) -> Reply {
    let outputs = comparisons.iter().filter(|each| matches!(each.subject, Subject::Output(_))).count();
    let kernels = comparisons.len() - outputs;
    let error = comparisons.iter().map(|each| each.error).fold(0.0, f64::max);
    let json = json!({ "check": { "kernels": kernels, "outputs": outputs, "largest_error": error } });
    let text = format!(
        "check: {kernels} kernel(s) and {outputs} output(s) match the interpreter; largest error {error:.1e}\n"
    );
    Reply { text, json }
}
