//! The losses that end a forward chain, in the forms that `add-loss` and `autodiff` give them.

use dnnc_dialects::graph::{CrossEntropy, Reduce, Softmax, constant_value};
use dnnc_dialects::scalar::{Combiner, Function};
use dnnc_ir::{DType, OpRef, Value};
use dnnc_sparse_train_device::Role;

use super::{Walk, applies, beside, lies_along, unshaped};
use crate::dialect::Loss;

impl<'g> Walk<'g> {
    /// The op that adds up all elements of a value.
    fn total(&self, value: Value) -> Option<OpRef<'g>> {
        let is_single = |op: OpRef<'_>| self.module.tensor_type(op.result()).len() == 1;
        let is_total =
            |op: OpRef<'g>| op.get::<Reduce>().filter(|sum| sum.combiner == Combiner::Add && is_single(op));
        self.user(value, is_total).map(|(op, _)| op)
    }

    pub(super) fn sum(&mut self) -> Option<()> {
        self.give(Role::Loss, self.total(self.value)?);
        self.settings.loss = Some(Loss::Sum);
        Some(())
    }

    /// Matches `sum(cross_entropy(logits, labels)) / batch`, and its gradient if that is there.
    pub(super) fn cross_entropy(&mut self) -> Option<()> {
        let (logits, &[batch, _]) = (self.value, self.shape(self.value)) else { return None };
        let (losses, _) = self.user(logits, |op| op.get::<CrossEntropy>().filter(|loss| loss.axis == 1))?;
        let (labels, total) = (losses.operands()[1], self.total(losses.result())?);
        let is_mean =
            |[_, count]: &[_; 2]| self.number(*count) == Some(batch as f32) && self.shape(*count).is_empty();
        let (mean, _) = self.user(total.result(), |op| applies(op, Function::Div).filter(is_mean))?;
        self.members.extend([losses.id(), total.id()]);
        self.give(Role::Loss, mean);
        self.take(Role::Labels, labels);
        self.settings.loss = Some(Loss::CrossEntropy);
        if let Some([softmax, difference, gradient]) = self.loss_gradient(labels) {
            self.members.extend([softmax.id(), difference.id()]);
            self.give(Role::LossGradient, gradient);
        }
        self.has_axes().then_some(())
    }

    /// The ops of `(softmax(logits) - one_hot(labels)) * (1 / batch)`.
    fn loss_gradient(&self, labels: Value) -> Option<[OpRef<'g>; 3]> {
        let (module, shape) = (self.module, self.shape(self.value));
        let (softmax, _) = self.user(self.value, |op| {
            op.get::<Softmax>().filter(|&own| *own == Softmax { axis: 1, log: false })
        })?;
        let (difference, [_, one_hot]) = self.user(softmax.result(), |op| applies(op, Function::Sub))?;
        let [hits] = applies(module.producer(one_hot)?, Function::Cast(DType::F32))?;
        let [column, classes] = applies(module.producer(hits)?, Function::Eq)?;
        let counts_up =
            constant_value(module, classes)?.iter().zip(0..).all(|(class, at)| class.to_i128() == at);
        let is_one_hot = unshaped(module, column) == unshaped(module, labels)
            && lies_along(self.shape(column), 0, shape)
            && lies_along(self.shape(classes), 1, shape)
            && counts_up;
        let share = |op| self.number(beside(op, Function::Mul, difference.result())?);
        let (gradient, share) = self.user(difference.result(), share)?;
        (is_one_hot && share == 1.0 / shape[0] as f32 && self.shape(gradient.result()) == shape)
            .then_some([softmax, difference, gradient])
    }
}
