//! Ops that move elements without computing any.

use dnnc_ir::{Op, Results, Scalar, TensorType, Type, Verdict, define_op};

use super::shape::{all_tensors, broadcast, check_axis, check_len, common_dtype, is_permutation};
use super::shape::{resized, result, tensors};

define_op! {
    /// The same elements, in row-major order, under another shape.
    pub struct Reshape = "graph.reshape" {
        /// The result's shape.
        shape: Vec<usize>,
    }
}

impl Op for Reshape {
    fn infer(&self, types: &[Type]) -> Verdict<Results> {
        let [input] = tensors(types)?;
        let reshaped = TensorType::new(input.dtype(), &self.shape)?;
        if reshaped.len() != input.len() {
            return Err(format!(
                "cannot arrange the {} elements of {input} as {:?}",
                input.len(),
                self.shape
            ));
        }
        Ok(reshaped.into())
    }
}

define_op! {
    /// Reorders the axes.
    pub struct Transpose = "graph.transpose" {
        /// For each axis of the result, the operand's axis that it is.
        order: Vec<usize>,
    }
}

impl Op for Transpose {
    fn infer(&self, types: &[Type]) -> Verdict<Results> {
        let [input] = tensors(types)?;
        if !is_permutation(&self.order, input.rank()) {
            return Err(format!("needs a permutation of the axes of {input}, but found {:?}", self.order));
        }
        result(input.dtype(), &self.order.iter().map(|&axis| input.shape()[axis]).collect::<Vec<_>>())
    }
}

define_op! {
    /// Repeats a tensor along new leading axes and along axes of size 1.
    pub struct Broadcast = "graph.broadcast" {
        /// The result's shape.
        shape: Vec<usize>,
    }
}

impl Op for Broadcast {
    fn infer(&self, types: &[Type]) -> Verdict<Results> {
        let [input] = tensors(types)?;
        if broadcast(input.shape(), &self.shape).ok().as_ref() != Some(&self.shape) {
            return Err(format!("cannot broadcast {input} to {:?}", self.shape));
        }
        result(input.dtype(), &self.shape)
    }
}

define_op! {
    /// Along each axis, takes the elements `start + i * step` for `i` below `size`.
    pub struct Slice = "graph.slice" {
        /// The first position along each axis.
        starts: Vec<usize>,
        /// The result's shape.
        sizes: Vec<usize>,
        /// The step along each axis, which may be negative.
        steps: Vec<i64>,
    }
}

impl Op for Slice {
    fn infer(&self, types: &[Type]) -> Verdict<Results> {
        let [input] = tensors(types)?;
        check_len("starts", &self.starts, input.rank())?;
        check_len("sizes", &self.sizes, input.rank())?;
        check_len("steps", &self.steps, input.rank())?;
        for (axis, &extent) in input.shape().iter().enumerate().filter(|&(axis, _)| self.sizes[axis] > 0) {
            let first = self.starts[axis] as i128;
            let last = first + (self.sizes[axis] as i128 - 1) * i128::from(self.steps[axis]);
            if let Some(outside) = [first, last].into_iter().find(|at| !(0..extent as i128).contains(at)) {
                return Err(format!("reaches position {outside} of axis {axis}, which has size {extent}"));
            }
        }
        result(input.dtype(), &self.sizes)
    }
}

define_op! {
    /// Surrounds a tensor with one value.
    pub struct Pad = "graph.pad" {
        /// The number of elements added before each axis.
        low: Vec<usize>,
        /// The number of elements added after each axis.
        high: Vec<usize>,
        /// The value, of the tensor's element type.
        value: Scalar,
    }
}

impl Op for Pad {
    fn infer(&self, types: &[Type]) -> Verdict<Results> {
        let [input] = tensors(types)?;
        check_len("low", &self.low, input.rank())?;
        check_len("high", &self.high, input.rank())?;
        if self.value.dtype() != input.dtype() {
            return Err(format!("cannot pad {input} with a value of {}", self.value.dtype()));
        }
        let size =
            |axis: usize| self.low[axis].saturating_add(input.shape()[axis]).saturating_add(self.high[axis]);
        result(input.dtype(), &(0..input.rank()).map(size).collect::<Vec<_>>())
    }
}

define_op! {
    /// Joins tensors along an axis.
    pub struct Concat = "graph.concat" {
        /// The axis. The sizes along all others agree.
        axis: usize,
    }
}

impl Op for Concat {
    fn infer(&self, types: &[Type]) -> Verdict<Results> {
        let parts = all_tensors(types)?;
        let dtype = common_dtype(&parts)?;
        parts.iter().try_for_each(|part| check_axis(self.axis, part))?;
        let across = |part: &TensorType| resized(part.shape(), self.axis, 0);
        if let Some(other) = parts.iter().find(|part| across(part) != across(parts[0])) {
            return Err(format!("cannot join {} and {other} along axis {}", parts[0], self.axis));
        }
        let size = parts.iter().map(|part| part.shape()[self.axis]).fold(0, usize::saturating_add);
        result(dtype, &resized(parts[0].shape(), self.axis, size))
    }
}
