//! Reshapes, transposes, slices and joins.

use std::ops::Range;

use dnnc_ir::{Result, Scalar};

use super::{Expr, Graph};
use crate::graph::shape::resized;
use crate::graph::{Broadcast, Concat, Pad, Reshape, Slice, Transpose};

impl<'g> Graph<'g> {
    /// Joins tensors along an axis.
    pub fn concat(self, axis: usize, parts: &[Expr<'g>]) -> Result<Expr<'g>> {
        match parts {
            [only] => only.size(axis).map(|_| *only),
            _ => self.op(Concat { axis }, parts),
        }
    }

    /// Joins tensors of one shape along a new axis.
    pub fn stack(self, axis: usize, parts: &[Expr<'g>]) -> Result<Expr<'g>> {
        self.concat(axis, &parts.iter().map(|part| part.unsqueeze(axis)).collect::<Result<Vec<_>>>()?)
    }
}

impl Expr<'_> {
    /// The same elements under another shape.
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        if shape == self.shape() { Ok(self) } else { self.apply(Reshape { shape: shape.to_vec() }) }
    }

    /// Puts axes of these sizes in place of a run of axes.
    pub fn reshape_axes(self, axes: Range<usize>, sizes: &[usize]) -> Result<Self> {
        self.sizes_of(axes.clone())?;
        let shape = self.shape();
        self.reshape(&[&shape[..axes.start], sizes, &shape[axes.end..]].concat())
    }

    /// Merges a run of axes into one.
    pub fn merge(self, axes: Range<usize>) -> Result<Self> {
        self.reshape_axes(axes.clone(), &[self.sizes_of(axes)?.iter().product()])
    }

    /// All of the elements as a vector.
    pub fn flatten(self) -> Result<Self> {
        self.reshape(&[self.count()])
    }

    /// Splits an axis into several.
    pub fn split(self, axis: usize, sizes: &[usize]) -> Result<Self> {
        self.reshape_axes(axis..axis + 1, sizes)
    }

    /// Adds an axis of size 1.
    pub fn unsqueeze(self, axis: usize) -> Result<Self> {
        self.reshape_axes(axis..axis, &[1])
    }

    /// Removes axes of size 1.
    pub fn squeeze(self, axes: &[usize]) -> Result<Self> {
        for &axis in axes {
            if self.size(axis)? != 1 {
                return Err(self.graph.error(format!("axis {axis} of {} does not have size 1", self.ty())));
            }
        }
        let kept = self.shape().into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        self.reshape(&kept.map(|(_, size)| size).collect::<Vec<_>>())
    }

    /// Lays the elements along one axis of a tensor of that rank, to broadcast along the others.
    pub fn along(self, axis: usize, rank: usize) -> Result<Self> {
        if axis >= rank {
            return Err(self.graph.error(format!("a tensor of rank {rank} has no axis {axis}")));
        }
        self.reshape(&resized(&vec![1; rank], axis, self.count()))
    }

    /// Reorders the axes: `order` gives, for each of the result's, which of these it is.
    pub fn transpose(self, order: &[usize]) -> Result<Self> {
        if order.iter().copied().eq(0..self.rank()) {
            return Ok(self);
        }
        self.apply(Transpose { order: order.to_vec() })
    }

    /// Moves one axis, keeping the order of the others.
    pub fn move_axis(self, from: usize, to: usize) -> Result<Self> {
        self.size(from.max(to))?;
        let mut order: Vec<usize> = (0..self.rank()).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.transpose(&order)
    }

    /// Swaps the last two axes.
    pub fn transpose_matrices(self) -> Result<Self> {
        let last = self.rank().max(2) - 1;
        self.move_axis(last, last - 1)
    }

    /// Repeats along new leading axes and along axes of size 1.
    pub fn broadcast(self, shape: &[usize]) -> Result<Self> {
        if shape == self.shape() { Ok(self) } else { self.apply(Broadcast { shape: shape.to_vec() }) }
    }

    /// Repeats each element along an axis: `a b` becomes `a a b b`.
    pub fn repeat(self, axis: usize, times: usize) -> Result<Self> {
        if times == 1 {
            return self.size(axis).map(|_| self);
        }
        let spaced = self.unsqueeze(axis + 1)?;
        spaced.broadcast(&resized(&spaced.shape(), axis + 1, times))?.merge(axis..axis + 2)
    }

    /// A range of positions along an axis.
    pub fn slice(self, axis: usize, range: Range<usize>) -> Result<Self> {
        self.strided(axis, range.start, range.len(), 1)
    }

    /// The `size` positions `start + i * step` along an axis.
    pub fn strided(self, axis: usize, start: usize, size: usize, step: i64) -> Result<Self> {
        if (start, size, step) == (0, self.size(axis)?, 1) {
            return Ok(self);
        }
        let (mut starts, mut steps) = (vec![0; self.rank()], vec![1; self.rank()]);
        (starts[axis], steps[axis]) = (start, step);
        self.apply(Slice { starts, sizes: resized(&self.shape(), axis, size), steps })
    }

    /// One position along an axis, without that axis.
    pub fn at(self, axis: usize, position: usize) -> Result<Self> {
        self.strided(axis, position, 1, 1)?.squeeze(&[axis])
    }

    /// The elements in the opposite order along an axis.
    pub fn reverse(self, axis: usize) -> Result<Self> {
        match self.size(axis)? {
            0 | 1 => Ok(self),
            size => self.strided(axis, size - 1, size, -1),
        }
    }

    /// Adds elements of one value before and after each axis.
    pub fn pad(self, low: &[usize], high: &[usize], value: Scalar) -> Result<Self> {
        if [low, high] == [&vec![0; self.rank()]; 2] {
            return Ok(self);
        }
        self.apply(Pad { low: low.to_vec(), high: high.to_vec(), value })
    }

    /// Adds elements of one value before and after one axis.
    pub fn pad_axis(self, axis: usize, low: usize, high: usize, value: Scalar) -> Result<Self> {
        self.size(axis)?;
        let none = vec![0; self.rank()];
        self.pad(&resized(&none, axis, low), &resized(&none, axis, high), value)
    }

    fn sizes_of(self, axes: Range<usize>) -> Result<Vec<usize>> {
        let ty = self.ty();
        let sizes = ty.shape().get(axes.clone()).map(<[usize]>::to_vec);
        sizes.ok_or_else(|| self.graph.error(format!("{ty} has no axes {axes:?}")))
    }
}
