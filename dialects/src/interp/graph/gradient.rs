//! The ops of backward passes.

use std::cmp::Ordering;

use dnnc_ir::{Scalar, Tensor};

use super::window::Window;
use crate::graph::{ConvGradient, PoolPositions, Unpool};
use crate::interp::draft::Draft;
use crate::interp::function::compare;
use crate::interp::{Application, Evaluate, Outcome};

fn space(tensor: &[usize]) -> usize {
    tensor[2..].iter().product()
}

impl Evaluate for ConvGradient {
    fn evaluate(&self, on: Application<'_>) -> Outcome {
        let (input, gradient, shape) = (&on.operands[0], &on.operands[1], on.result.shape());
        if input.is_empty() || gradient.is_empty() {
            return Ok(Tensor::splat(shape, Scalar::zero(on.result.dtype()))?);
        }
        // The convolution's transpose meets the same pairs of positions, and takes offsets of either sign.
        let window = Window {
            axes: self.window()?,
            input: &gradient.shape()[2..],
            output: &input.shape()[2..],
            transposed: Some(&self.offsets),
        };
        let mut pairs = vec![Vec::new(); space(shape)];
        for (position, taps) in window.taps().enumerate() {
            taps.iter().for_each(|tap| pairs[tap.weight].push((position, tap.input)));
        }
        let [x, g] = [input, gradient].map(|tensor| tensor.iter().map(Scalar::to_f64).collect::<Vec<_>>());
        let (batch, channels, filters, depth) = (input.shape()[0], input.shape()[1], shape[0], shape[1]);
        let (inputs, outputs) = (space(input.shape()), space(gradient.shape()));
        Ok(Tensor::from_fn(on.result.dtype(), shape, |at| {
            let (filter, tap) = (at / pairs.len() / depth, at % pairs.len());
            let channel = filter / (filters / self.groups) * depth + at / pairs.len() % depth;
            let image = |n: usize| {
                let (x, g) =
                    (&x[(n * channels + channel) * inputs..], &g[(n * filters + filter) * outputs..]);
                pairs[tap].iter().map(|&(input, output)| x[input] * g[output]).sum::<f64>()
            };
            (0..batch).map(image).fold(0.0, |sum, part| sum + part).into()
        })?)
    }
}

impl Evaluate for PoolPositions {
    fn evaluate(&self, on: Application<'_>) -> Outcome {
        let (x, pooled) = (&on.operands[0], &on.operands[1]);
        let (input, output) = (&x.shape()[2..], &pooled.shape()[2..]);
        let mut result = Draft::of(on.result)?;
        let window = Window { axes: self.window.axes()?, input, output, transposed: None };
        for (position, taps) in window.taps().enumerate() {
            for plane in 0..x.shape()[0] * x.shape()[1] {
                let at = plane * space(pooled.shape()) + position;
                let chosen = taps.iter().find(|tap| {
                    let element = x.get(plane * space(x.shape()) + tap.input);
                    compare(element, pooled.get(at)) == Some(Ordering::Equal) || element.to_f64().is_nan()
                });
                let none = Scalar::highest(on.result.dtype());
                result.set(at, chosen.map_or(none, |tap| (tap.weight as i64).into()));
            }
        }
        result.finish()
    }
}

impl Evaluate for Unpool {
    fn evaluate(&self, on: Application<'_>) -> Outcome {
        let (pooled, positions, shape) = (&on.operands[0], on.operands.get(1), on.result.shape());
        let window = Window {
            axes: self.window.axes()?,
            input: &shape[2..],
            output: &pooled.shape()[2..],
            transposed: None,
        };
        let mut sums = vec![0.0; on.result.len()];
        for (position, taps) in window.taps().enumerate() {
            for plane in 0..shape[0] * shape[1] {
                let at = plane * space(pooled.shape()) + position;
                let chosen = positions.map(|positions| positions.get(at).to_i128());
                for tap in taps.iter().filter(|tap| chosen.is_none_or(|chosen| chosen == tap.weight as i128))
                {
                    sums[plane * space(shape) + tap.input] += pooled.get(at).to_f64();
                }
            }
        }
        Ok(Tensor::from_fn(on.result.dtype(), shape, |at| sums[at].into())?)
    }
}
