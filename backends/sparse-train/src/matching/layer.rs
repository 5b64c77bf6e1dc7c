//! The start of a walk: a product that the array can compute, and its stage.

use dnnc_dialects::graph::{Conv, ConvGradient, ConvTranspose, MatMul, Reduce, Transpose, WindowAxis};
use dnnc_dialects::scalar::Combiner;
use dnnc_ir::{DType, OpId, OpRef, Value};
use dnnc_sparse_train_device::{Role, Stage};

use super::{Operand, Source, Walk, unshaped};
use crate::chains::Layer;
use crate::dialect::Settings;

/// Whether an op is in the backward pass.
type IsBackward<'a> = &'a dyn Fn(OpId) -> bool;

impl<'g> Walk<'g> {
    pub(super) fn start(op: OpRef<'g>, layer: Layer, is_backward: IsBackward<'_>) -> Option<Self> {
        let is_conv = op.is::<Conv>() || op.is::<ConvTranspose>() || op.is::<ConvGradient>();
        if !(if layer == Layer::Conv { is_conv } else { op.is::<MatMul>() })
            || op.module().tensor_type(op.result()).dtype() != DType::F32
        {
            return None;
        }
        let mut walk = Self {
            module: op.module(),
            stage: Stage::Forward,
            settings: Settings { linear: !is_conv, ..Settings::default() },
            members: vec![op.id()],
            operands: Vec::new(),
            results: Vec::new(),
            value: op.result(),
        };
        if is_conv { walk.convolution(op) } else { walk.product(op, is_backward) }?;
        if walk.stage != Stage::Forward {
            walk.settings.shape = walk.shape(op.result()).to_vec();
        }
        Some(walk)
    }

    fn convolution(&mut self, op: OpRef<'g>) -> Option<()> {
        let (operands, weight) = (op.operands(), self.shape(op.operands()[1]));
        let (roles, axes, groups, offsets) = if let Some(conv) = op.get::<ConvTranspose>() {
            self.stage = Stage::Backward;
            ([Role::OutputGradient, Role::Weight], conv.window(weight), conv.groups, Some(&conv.offsets))
        } else if let Some(conv) = op.get::<ConvGradient>() {
            self.stage = Stage::WeightGradient;
            ([Role::Input, Role::OutputGradient], conv.window(), conv.groups, Some(&conv.offsets))
        } else {
            let conv = op.get::<Conv>()?;
            ([Role::Input, Role::Weight], conv.window(weight), conv.groups, None)
        };
        let [down, across]: [WindowAxis; 2] = axes.ok()?.try_into().ok()?;
        self.settings.stride = down.stride;
        self.settings.pads = match offsets {
            None => vec![down.low, across.low, down.high, across.high],
            // The sizes of both images are known, so the padding after them says nothing.
            Some(offsets) => vec![offsets[0].try_into().ok()?, offsets[1].try_into().ok()?, 0, 0],
        };
        roles.into_iter().zip(operands).for_each(|(role, &operand)| self.take(role, operand));
        (groups == 1 && down.stride == across.stride && [down.dilation, across.dilation] == [1, 1])
            .then_some(())
    }

    /// Any stage would compute any product. The right one decides what is skipped, scaled and reported.
    fn product(&mut self, op: OpRef<'g>, is_backward: IsBackward<'_>) -> Option<()> {
        let (module, [left, right]) = (self.module, [0, 1].map(|position| op.operands()[position]));
        let is_gradient =
            |value| module.producer(unshaped(module, value)).is_some_and(|op| is_backward(op.id()));
        let is_activation =
            |value| module.producer(unshaped(module, value)).is_some() && self.constant(value).is_none();
        let is_constant_left = self.constant(left).is_some() && self.shape(left).len() == 2;
        if self.shape(right).len() != 2 {
            return None;
        }
        // Constants are folded, so the transpose of a constant gradient is no op of its own.
        let rows_first = match self.transposed(left) {
            _ if !is_backward(op.id()) => None,
            None if is_constant_left && is_activation(right) && self.transposed(right).is_none() => {
                Some(left)
            }
            found => found,
        };
        let Some(rows) = rows_first else {
            self.stage = if is_backward(op.id()) { Stage::Backward } else { Stage::Forward };
            let (weight, is_forward) = (self.transposed(right), self.stage == Stage::Forward);
            self.settings.transposed = weight.is_some() != is_forward;
            self.take(if is_forward { Role::Input } else { Role::OutputGradient }, left);
            self.take(Role::Weight, weight.unwrap_or(right));
            return Some(());
        };

        self.stage = Stage::WeightGradient;
        self.settings.transposed = rows != left && !is_gradient(rows);
        let [first, second] = match self.settings.transposed {
            true => [Role::Input, Role::OutputGradient],
            false => [Role::OutputGradient, Role::Input],
        };
        if rows == left {
            self.operands.push(Operand {
                role: first,
                source: Source::Transposed(left),
                shape: self.shape(left).iter().rev().copied().collect(),
            });
        } else {
            self.take(first, rows);
        }
        self.take(second, right);
        Some(())
    }

    /// The matrix of which a value is the transpose.
    fn transposed(&self, value: Value) -> Option<Value> {
        let op = self.module.producer(value)?;
        (op.get::<Transpose>()?.order == [1, 0]).then(|| op.operands()[0])
    }

    /// Ends the walk of a weight gradient, with that of the bias if there is one.
    pub(super) fn with_bias_gradient(mut self) -> Self {
        self.results.push((Role::WeightGradient, self.value));
        let (module, product) = (self.module, self.module.op(self.members[0]));
        let [left, right] = [0, 1].map(|position| product.operands()[position]);
        let gradient = if self.settings.linear && !self.settings.transposed {
            self.transposed(left)
        } else {
            Some(right)
        };
        let Some(gradient) = gradient else { return self };
        let filters = self.shape(gradient)[1];
        // A batch of several axes is merged for the product, but not for the sum.
        let sum = [gradient, unshaped(module, gradient)].into_iter().find_map(|value| {
            let shape = self.shape(value);
            let axis = if self.settings.linear { shape.len().checked_sub(1)? } else { 1 };
            let is_usable = (self.settings.linear || value == gradient) && shape[axis] == filters;
            let sums_others = |Reduce { combiner, axes }: &Reduce| {
                let is_right = |at: usize| shape[at] == 1 || axes.contains(&at) != (at == axis);
                *combiner == Combiner::Add && (0..shape.len()).all(is_right)
            };
            self.user(value, |op| op.get().filter(|&sum| is_usable && sums_others(sum)))
        });
        if let Some((op, _)) = sum {
            self.settings.bias = true;
            self.give(Role::BiasGradient, op);
        }
        self
    }
}
