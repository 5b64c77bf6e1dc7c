//! How far an element-wise function's result may be from the interpreter's.

use dnnc_dialects::scalar::Function;
use dnnc_ir::{DType, Scalar, Tensor};

use super::{Ball, Rounding, UNKNOWN};

/// The limits of a floating-point type.
#[derive(Clone, Copy)]
pub struct Format {
    /// One unit in the last place of 1. It covers two roundings: the interpreter's and the compiled code's.
    pub epsilon: f64,
    pub smallest: f64,
    pub largest: f64,
}

impl Format {
    pub fn of(dtype: DType) -> Option<Self> {
        let from_bits = |bits: u64| Scalar::from_bits(dtype, bits).to_f64();
        dtype.is_float().then(|| Self {
            epsilon: from_bits(Scalar::one(dtype).bits() + 1) - 1.0,
            smallest: from_bits(1),
            largest: from_bits(Scalar::from_f64(dtype, f64::INFINITY).bits() - 1),
        })
    }

    /// At least one unit in the last place of a number of that magnitude.
    pub fn rounding(self, magnitude: f64) -> f64 {
        self.epsilon * magnitude + self.smallest
    }
}

pub fn radii(function: Function, operands: &[&Ball], centre: &Tensor, rounding: Rounding) -> Vec<f64> {
    let radius = |at: usize| {
        let element = |ball: &&Ball| {
            let own = broadcast_source(at, centre.shape(), ball.centre.shape());
            (ball.centre.get(own), ball.radii[own])
        };
        radius(function, &operands.iter().map(element).collect::<Vec<_>>(), centre.get(at), rounding)
    };
    (0..centre.len()).map(radius).collect()
}

/// The position in `shape` of the element that broadcasts to position `at` in `full`.
fn broadcast_source(mut at: usize, full: &[usize], shape: &[usize]) -> usize {
    let (mut source, mut stride) = (0, 1);
    for (&size, &own) in full.iter().rev().zip(shape.iter().rev()) {
        (source, stride, at) = (source + at % size % own * stride, stride * own, at / size);
    }
    source
}

fn radius(function: Function, operands: &[(Scalar, f64)], result: Scalar, rounding: Rounding) -> f64 {
    use Function::*;
    let balls: Vec<(f64, f64)> = operands.iter().map(|&(value, radius)| (value.to_f64(), radius)).collect();
    let ((x, dx), (y, dy)) = (balls[0], balls[1.min(balls.len() - 1)]);
    let reach: f64 = balls.iter().map(|&(_, radius)| radius).sum();
    let inherited = match function {
        Select if dx == 0.0 => return balls[if x == 0.0 { 2 } else { 1 }].1,
        _ if reach == UNKNOWN => UNKNOWN,
        _ if !operands[0].0.dtype().is_float() => return 0.0,
        // Neither the sign of a zero nor the bits of a NaN are specified, and these three would show them.
        Div if y.abs() <= dy => UNKNOWN,
        Pow if (x.abs() <= dx && y - dy < 0.0) || (x <= dx && dy > 0.0) => UNKNOWN,
        Bitcast(_) if x == 0.0 || x.is_nan() => UNKNOWN,
        _ if reach == 0.0 => 0.0,
        Rem | Bitcast(_) => UNKNOWN,
        Eq | Ne if (x - y).abs() <= reach => UNKNOWN,
        Tan if dx > 1.0 || (x - dx).tan() > (x + dx).tan() => UNKNOWN,
        Sin | Cos => dx,
        _ => spread(function, &balls),
    };
    let Some(format) = Format::of(result.dtype()) else { return inherited };
    let (magnitude, places) = match function {
        Max | Min | Relu | Neg | Abs | Floor | Ceil | Round | Rem | Cast(_) | Bitcast(_) => return inherited,
        // A sum may take an unrounded product, and a quotient may be a product with a reciprocal.
        Add | Sub => (x.abs() + y.abs(), 2.0),
        Fma => ((x * y).abs() + balls[2].0.abs(), 2.0),
        Mul | Div | Sqrt => (result.to_f64().abs(), 2.0),
        _ if rounding == Rounding::Peer => (result.to_f64().abs().max(1.0), 4.0),
        // The backend's own tests hold these to three places, and the interpreter rounds too.
        _ => (result.to_f64().abs(), 4.0),
    };
    if result.to_f64().is_finite() {
        inherited + places * format.rounding(magnitude + inherited)
    } else if balls.iter().all(|(value, _)| value.is_finite()) && result.to_f64().is_infinite() && x != 0.0 {
        // A fused multiply-add can bring an overflow back into range.
        UNKNOWN
    } else {
        inherited
    }
}

/// How much a function that is monotonic on each side of zero changes over the operands' balls.
fn spread(function: Function, balls: &[(f64, f64)]) -> f64 {
    let corners = balls.iter().fold(vec![Vec::new()], |corners: Vec<Vec<Scalar>>, &(value, radius)| {
        let mut ends = vec![value];
        if radius > 0.0 {
            ends.extend([value - radius, value + radius, 0f64.clamp(value - radius, value + radius)]);
        }
        corners
            .iter()
            .flat_map(|corner| ends.iter().map(|&end| [corner, &[end.into()][..]].concat()))
            .collect()
    });
    let centre = function.evaluate(&corners[0]);
    let distance = |corner: &Vec<Scalar>| match function.evaluate(corner) {
        end if end == centre || (end.to_f64().is_nan() && centre.to_f64().is_nan()) => 0.0,
        end if end.dtype().is_float() && (end.to_f64() - centre.to_f64()).is_finite() => {
            (end.to_f64() - centre.to_f64()).abs()
        }
        _ => UNKNOWN,
    };
    corners.iter().map(distance).fold(0.0, f64::max)
}
