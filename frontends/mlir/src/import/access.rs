//! Reads a tensor at indices that vary over a frame: by slices and transposes where it can, and else by gathers.

use dnnc_dialects::graph::Slice;
use dnnc_dialects::graph::build::Expr;
use dnnc_ir::{DType, Result};
use dnnc_tensor::row_major_strides;

use super::Importer;
use super::lazy::{Lazy, arrange, with_rank};

/// Axes of a tensor whose indices vary together, and the axes of the frame along which they do.
#[derive(Default)]
struct Group {
    axes: Vec<usize>,
    along: Vec<usize>,
}

/// The positions `start + i * step`.
#[derive(Clone, Copy)]
struct Run {
    start: usize,
    step: i64,
}

impl<'g> Importer<'g> {
    /// The element at `indices`, for each point of a frame of that rank.
    pub(super) fn read(&self, tensor: &Lazy<'g>, indices: &[Expr<'g>], rank: usize) -> Result<Expr<'g>> {
        let (mut x, shape) = (tensor.data, tensor.data.shape());
        // Along an axis that is only repeated, every index gives the same element.
        let index =
            |axis: usize| with_rank(if shape[axis] == 1 { self.index(0)? } else { indices[axis] }, rank);
        let indices: Vec<Expr<'g>> = (0..shape.len()).map(index).collect::<Result<_>>()?;
        let groups = groups(&indices);

        // One slice serves all of the axes that have a run to themselves.
        let mut slice =
            Slice { starts: vec![0; shape.len()], sizes: shape.clone(), steps: vec![1; shape.len()] };
        let mut is_sliced = vec![false; groups.len()];
        for (group, is_sliced) in groups.iter().zip(&mut is_sliced) {
            if let ([axis], [] | [_]) = (&group.axes[..], &group.along[..])
                && let Some(Run { start, step }) = self.run(indices[*axis])
            {
                (slice.starts[*axis], slice.sizes[*axis], slice.steps[*axis]) =
                    (start, indices[*axis].count(), step);
                *is_sliced = true;
            }
        }
        if slice.sizes != shape
            || slice.starts.iter().any(|&start| start > 0)
            || slice.steps.iter().any(|&step| step != 1)
        {
            x = x.apply(slice)?;
        }

        x = x.transpose(&groups.iter().flat_map(|group| group.axes.clone()).collect::<Vec<_>>())?;
        let mut places = Vec::new();
        for (group, is_sliced) in groups.iter().zip(is_sliced) {
            if is_sliced {
                places.push(group.along.first().copied());
            } else {
                x = self.gather(x, places.len(), group, &indices)?;
                places.extend(group.along.iter().copied().map(Some));
            }
        }
        arrange(x, &places, rank)
    }

    /// Replaces a group's axes, which start at `first`, by the frame's axes along which their indices vary.
    fn gather(&self, x: Expr<'g>, first: usize, group: &Group, indices: &[Expr<'g>]) -> Result<Expr<'g>> {
        let axes = first..first + group.axes.len();
        let strides = row_major_strides(&x.shape()[axes.clone()]);
        let mut terms =
            group.axes.iter().zip(strides).map(|(&axis, stride)| indices[axis].scale(stride as f64));
        let first_term = terms.next().expect("a group has an axis")?;
        let offsets = terms.try_fold(first_term, |sum, term| sum + term?)?;
        let sizes: Vec<usize> = group.along.iter().map(|&axis| offsets.shape()[axis]).collect();
        let x = x.merge(axes)?;
        match self.run(offsets) {
            Some(Run { start, step }) => x.strided(first, start, offsets.count(), step)?.split(first, &sizes),
            None => x.gather(first, offsets.reshape(&sizes)?),
        }
    }

    /// The run that positions are, in row-major order, if they are known to be one.
    fn run(&self, positions: Expr<'g>) -> Option<Run> {
        let positions = self.sink.constant(positions).filter(|positions| positions.dtype() == DType::I64)?;
        let positions = positions.as_slice::<i64>().ok()?;
        let start = usize::try_from(positions.first().copied().unwrap_or(0)).ok()?;
        let step = if let [first, second, ..] = positions { second.checked_sub(*first)? } else { 1 };
        let is_even = positions.windows(2).all(|pair| pair[1].checked_sub(pair[0]) == Some(step));
        (is_even && step != 0).then_some(Run { start, step })
    }
}

/// Divides a tensor's axes into groups that share no axis of the frame, in the order of their first axes.
fn groups(indices: &[Expr<'_>]) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for (axis, index) in indices.iter().enumerate() {
        let shape = index.shape();
        let along: Vec<usize> = (0..shape.len()).filter(|&along| shape[along] != 1).collect();
        let mut group = Group { axes: vec![axis], along: along.clone() };
        for other in groups.extract_if(.., |other| other.along.iter().any(|shared| along.contains(shared))) {
            group.axes.extend(other.axes);
            group.along.extend(other.along);
        }
        group.axes.sort_unstable();
        group.along.sort_unstable();
        group.along.dedup();
        groups.push(group);
    }
    groups.sort_by_key(|group| group.axes[0]);
    groups
}
