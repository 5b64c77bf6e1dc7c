//! Gives the ops that behave otherwise in training that behaviour.

use dnnc_dialects::graph::build::Graph;
use dnnc_dialects::graph::{BatchNorm, Detach, Dropout, Elementwise, Reshape, Uniform};
use dnnc_dialects::scalar::Function;
use dnnc_ir::{Builder, DType, Module, OpId, Pass, Registry, Result, Use, Value, define_enum, define_pass};

use super::{Boundary, Role, SEED, STEP};

define_enum! {
    /// The mean and the variance that batch norms use in training.
    #[non_exhaustive]
    pub enum Statistics {
        /// Those of each batch. The stored ones follow them, as running averages.
        Train = "train",
        /// The stored ones, which stay as they are.
        Frozen = "frozen",
    }
}

define_pass! {
    /// Makes each dropout drop elements, and each batch norm use the statistics of its batch.
    pub(crate) struct TrainMode = "train-mode" {
        /// Where batch norms take their statistics from: train (the batch) or frozen.
        batch_norm: Statistics = Statistics::Train,
        /// Whether dropouts drop. Otherwise they are removed.
        dropout: bool = true,
        /// Whether stored statistics that are inputs become state, and follow those of the batches.
        running_statistics: bool = true,
    }
}

impl Pass for TrainMode {
    fn run(&self, module: &mut Module, _: &Registry) -> Result {
        let (mut boundary, mut streams) = (Boundary::of(module)?, 0..);
        for op in module.op_ids(boundary.body) {
            if let Some(&Dropout { ratio }) = module.op(op).get() {
                let stream = streams.next().expect("the numbers are endless");
                let (input, result) = (module.op(op).operands()[0], module.op(op).result());
                let dropped = if self.dropout {
                    drop_out(module, &mut boundary, op, ratio.to_f64(), stream)?
                } else {
                    input
                };
                boundary.replace_result(result, dropped);
                module.replace(op, &[dropped]);
            } else if module.op(op).is::<BatchNorm>() && self.batch_norm == Statistics::Train {
                self.use_batch(module, &mut boundary, op)?;
            }
        }
        boundary.commit(module)
    }
}

fn drop_out(
    module: &mut Module,
    boundary: &mut Boundary,
    op: OpId,
    ratio: f64,
    stream: usize,
) -> Result<Value> {
    let seed = boundary.scalar_input(module, SEED, DType::I64)?;
    let step = boundary.scalar_input(module, STEP, DType::I64)?;
    let input = module.op(op).operands()[0];
    Graph::scope(&mut Builder::before(module, op), |graph| {
        let x = graph.expr(input)?;
        let draws =
            graph.op(Uniform { shape: x.shape(), stream }, &[graph.expr(seed)?, graph.expr(step)?])?;
        Ok(draws.ge(ratio)?.select(x.scale(1.0 / (1.0 - ratio))?, 0)?.value())
    })
}

/// The value of which another is only a reshaped or converted form.
fn stored(module: &Module, mut value: Value) -> Value {
    while let Some(op) = module.producer(value)
        && (op.is::<Reshape>() || matches!(op.get(), Some(Elementwise(Function::Cast(_)))))
    {
        value = op.operands()[0];
    }
    value
}

impl TrainMode {
    fn use_batch(&self, module: &mut Module, boundary: &mut Boundary, id: OpId) -> Result {
        let op = module.op(id);
        let (operands, momentum) =
            (op.operands().to_vec(), op.get::<BatchNorm>().expect("it is one").momentum.to_f64());
        let shape = module.tensor_type(operands[0]).shape();
        let axes: Vec<usize> = (0..shape.len()).filter(|&axis| axis != 1).collect();
        let count = axes.iter().map(|&axis| shape[axis] as f64).product::<f64>();
        let mut followers = Vec::new();
        for source in operands[3..].iter().map(|&statistic| stored(module, statistic)) {
            let name =
                boundary.inputs.iter().find(|(_, input)| *input == source).map(|(name, _)| name.clone());
            let name = name.filter(|_| self.running_statistics);
            if let Some(name) = name.as_ref().filter(|_| module.uses(source).len() > 1) {
                return Err(op.error(format!(
                    "shares its statistic '{name}' with another op, so it cannot follow the batches; freeze batch norm"
                )));
            }
            followers.push(name.map(|name| (name, source)));
        }

        let batch = Graph::scope(&mut Builder::before(module, id), |graph| {
            let input = graph.expr(operands[0])?;
            let x = input.widen()?;
            let mean = x.mean(&axes)?;
            // The deviations sum to zero, so the variance's gradient for the mean is zero too.
            let variance = (x - mean.apply(Detach)?)?.square()?.mean(&axes)?;
            // The running variance is unbiased, as PyTorch's is.
            let corrections = [1.0, count / (count - 1.0).max(1.0)];
            for ((follower, statistic), correction) in followers.iter().zip([mean, variance]).zip(corrections)
            {
                let Some((name, old)) = follower else { continue };
                let old = graph.expr(*old)?;
                let share = (statistic.reshape(&old.shape())? * ((1.0 - momentum) * correction))?;
                let next = ((old.cast(x.dtype())? * momentum)? + share)?.cast(old.dtype())?;
                boundary.results.push((Role::Next.of(name), next.value()));
            }
            [mean, variance]
                .into_iter()
                .map(|each| Ok(each.flatten()?.cast(input.dtype())?.value()))
                .collect::<Result<Vec<_>>>()
        })?;
        (3..)
            .zip(batch)
            .for_each(|(operand, statistic)| module.set_operand(Use { op: id, operand }, statistic));
        Ok(())
    }
}
