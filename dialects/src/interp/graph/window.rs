//! Which input positions the taps of a sliding window meet.

use std::ops::Range;

use crate::graph::WindowAxis;
use crate::interp::strided::advance;

/// A tap that meets the input. Both numbers are row-major positions over the spatial axes.
#[derive(Clone, Copy)]
pub(super) struct Tap {
    pub weight: usize,
    pub input: usize,
}

/// A window that moves over the spatial axes of an input to make those of an output.
pub(super) struct Window<'a> {
    pub axes: Vec<WindowAxis>,
    pub input: &'a [usize],
    pub output: &'a [usize],
    /// The offsets of a transposed convolution, if it is one.
    pub transposed: Option<&'a [i64]>,
}

impl Window<'_> {
    /// For each output position in row-major order, the taps that are not in the padding.
    pub fn taps(&self) -> impl Iterator<Item = Vec<Tap>> {
        let mut index = vec![0; self.output.len()];
        (0..self.output.iter().product()).map(move |_: usize| {
            // The other axes of an empty input may be too long to walk.
            let origin = Vec::from_iter((!self.input.contains(&0)).then_some(Tap { weight: 0, input: 0 }));
            let taps =
                index.iter().enumerate().fold(origin, |outer, (axis, &at)| self.extend(&outer, axis, at));
            advance(&mut index, self.output);
            taps
        })
    }

    /// Adds one axis to the taps of the axes before it.
    fn extend(&self, outer: &[Tap], axis: usize, output: i64) -> Vec<Tap> {
        let (size, extent) = (self.axes[axis].size, self.input[axis]);
        let along = |outer: Tap| {
            self.candidates(axis, output as usize).filter_map(move |tap| {
                let input = self.source(axis, output.into(), tap as i128)?;
                Some(Tap {
                    weight: outer.weight.wrapping_mul(size).wrapping_add(tap),
                    input: outer.input * extent + input,
                })
            })
        };
        outer.iter().copied().flat_map(along).collect()
    }

    /// The taps that may meet the input. A pool has no weight to bound its window, which may be nearly all padding.
    fn candidates(&self, axis: usize, output: usize) -> Range<usize> {
        let WindowAxis { size, stride, dilation, low, .. } = self.axes[axis];
        let first_from =
            |position: usize| (low + position).saturating_sub(output * stride).div_ceil(dilation).min(size);
        if self.transposed.is_some() { 0..size } else { first_from(0)..first_from(self.input[axis]) }
    }

    fn source(&self, axis: usize, output: i128, tap: i128) -> Option<usize> {
        let WindowAxis { stride, dilation, low, .. } = self.axes[axis];
        let (stride, reach) = (stride as i128, tap * dilation as i128);
        let position = match self.transposed {
            None => output * stride + reach - low as i128,
            Some(offsets) => {
                let scaled = output + i128::from(offsets[axis]) - reach;
                (scaled % stride == 0).then_some(scaled / stride)?
            }
        };
        usize::try_from(position).ok().filter(|&position| position < self.input[axis])
    }
}
