//! The loss and the accuracy on samples that are not trained on.

use dnnc_dialects::graph::build::Graph;
use dnnc_dialects::graph::{ArgReduce, CrossEntropy};
use dnnc_dialects::scalar::Combiner;
use dnnc_ir::{Builder, DType, Location, Module, TensorType};
use dnnc_passes::train::{Boundary, LABELS, LOSS, Loss, StepOptions};
use dnnc_tensor::Tensor;

use super::data::Samples;
use super::program::Program;
use crate::Result;

/// How well a model does on some samples.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Score {
    /// The mean of the samples' losses.
    pub loss: f64,
    /// The share of the labels that have the greatest logit, for a cross-entropy.
    pub accuracy: Option<f64>,
}

/// Makes a model give the loss of each sample, and for a cross-entropy the share of its labels that it gets right.
///
/// `labels` is the type of one batch of them.
pub(super) fn score_samples(
    module: &mut Module,
    step: &StepOptions,
    labels: Option<TensorType>,
) -> dnnc_ir::Result {
    let mut boundary = Boundary::of(module)?;
    let output = boundary.first_float_result(module)?;
    let labels = labels.map(|ty| boundary.add_input(module, LABELS, ty)).transpose()?;
    let b = &mut Builder::before(module, boundary.terminator);
    b.location = Location::node(LOSS);
    let scores = Graph::scope(b, |graph| {
        let y = graph.expr(output)?.cast(DType::F64)?;
        let scores = match (labels.map(|labels| graph.expr(labels)).transpose()?, step.class_axis) {
            (None, _) => vec![y],
            (Some(targets), None) => vec![(y - targets.cast(DType::F64)?)?.square()?],
            (Some(labels), Some(axis)) => {
                let choices =
                    y.apply(ArgReduce { combiner: Combiner::Max, axis, last: false })?.squeeze(&[axis])?;
                vec![graph.op(CrossEntropy { axis }, &[y, labels])?, choices.eq(labels)?.cast(DType::F64)?]
            }
        };
        let within = |rank| Vec::from_iter(1..rank);
        let per_sample = scores.into_iter().map(|all| {
            if step.loss == Loss::Sum { all.sum(&within(all.rank())) } else { all.mean(&within(all.rank())) }
        });
        per_sample.map(|score| Ok(score?.value())).collect::<dnnc_ir::Result<Vec<_>>>()
    })?;
    boundary.results = [LOSS, "accuracy"].map(String::from).into_iter().zip(scores).collect();
    boundary.commit(module)
}

/// Runs such a model on the samples at `positions`. The last batch is filled up, and its filling not counted.
pub(super) fn score(
    program: &Program,
    batch: usize,
    samples: &Samples,
    positions: &[usize],
    weights: &[(String, Tensor)],
) -> Result<Score> {
    let mut outputs = program.executable.signature().allocate_outputs()?;
    let mut totals = vec![0.0; outputs.len()];
    for chunk in positions.chunks(batch) {
        let filled = samples.select((0..batch).map(|at| chunk[at % chunk.len()]))?;
        let weight = |name: &str| weights.iter().find(|(other, _)| other == name).map(|(_, weight)| weight);
        program.run(|name| filled.get(name).or_else(|| weight(name)), &mut outputs)?;
        for (total, scores) in totals.iter_mut().zip(&outputs) {
            *total += scores.iter().take(chunk.len()).map(|score| score.to_f64()).sum::<f64>();
        }
    }
    let mut means = totals.into_iter().map(|total| total / positions.len() as f64);
    Ok(Score { loss: means.next().unwrap_or_default(), accuracy: means.next() })
}
