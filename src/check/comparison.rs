//! How far one tensor is from another that is known to be right.

use std::fmt;

use dnnc_tensor::{Scalar, Tensor, row_major_strides};

use crate::error::quoted;
use crate::{Error, Result};

/// What was compared.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject {
    /// The result of a kernel.
    Kernel {
        /// The kernel's name.
        name: String,
        /// The model's nodes that it computes.
        nodes: Vec<String>,
    },
    /// The output of that name.
    Output(String),
}

/// How far compiled code was from the interpreter.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// What was compared.
    pub subject: Subject,
    /// ‖found − expected‖ / ‖expected‖. It is infinite if an integer, an infinity or a NaN differs.
    pub error: f64,
    tolerance: f64,
    /// The index at which they differ most, with what was found and what was expected there.
    worst: Option<(Vec<usize>, Scalar, Scalar)>,
}

impl Comparison {
    pub(super) fn new(subject: Subject, found: &Tensor, expected: &Tensor, tolerance: f64) -> Self {
        let distances =
            || found.iter().zip(expected.iter()).map(|(found, expected)| distance(found, expected));
        let magnitudes = || expected.iter().map(|x| x.to_f64().abs()).filter(|x| x.is_finite());
        let farthest = distances().fold(0.0, f64::max);
        let error = if farthest == 0.0 || farthest.is_infinite() {
            farthest
        } else {
            // Scaling keeps the squares of very large and very small numbers in range.
            let scale = magnitudes().fold(farthest, f64::max);
            let square = |x: f64| (x / scale).powi(2);
            (distances().map(square).sum::<f64>() / magnitudes().fold(0.0, |sum, x| sum + square(x))).sqrt()
        };
        let worst = distances().position(|distance| distance == farthest && distance > 0.0).map(|position| {
            let axes = row_major_strides(found.shape()).into_iter().zip(found.shape());
            let index = axes.map(|(stride, size)| position / stride % size).collect();
            (index, found.get(position), expected.get(position))
        });
        Self { subject, error, tolerance, worst }
    }

    /// The comparison, as an error if the difference is more than rounding explains.
    pub(super) fn verdict(self) -> Result<Self> {
        if self.error <= self.tolerance { Ok(self) } else { Err(Error::Mismatch(self.into())) }
    }
}

fn distance(found: Scalar, expected: Scalar) -> f64 {
    let (x, y) = (found.to_f64(), expected.to_f64());
    match found.dtype().is_float() {
        _ if found == expected || x.is_nan() && y.is_nan() => 0.0,
        true if x.is_finite() && y.is_finite() => (x - y).abs(),
        _ => f64::INFINITY,
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel { name, nodes } if nodes.is_empty() => write!(f, "kernel '{name}'"),
            Self::Kernel { name, nodes } => write!(f, "kernel '{name}' (for {})", quoted(nodes)),
            Self::Output(name) => write!(f, "output '{name}'"),
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { subject, error, tolerance, worst } = self;
        let Some((index, found, expected)) = worst else {
            return write!(f, "{subject} equals the interpreter's");
        };
        write!(f, "{subject} differs from the interpreter's")?;
        if error.is_finite() {
            write!(f, " by {error:.1e} of its norm, where {tolerance:.0e} is allowed")?;
        }
        write!(f, ": element {index:?} is {found}, not {expected}")
    }
}

#[cfg(test)]
mod tests {
    use dnnc_tensor::Element;

    use super::*;

    fn compare<T: Element>(found: [T; 2], expected: [T; 2]) -> Result<f64, String> {
        let [found, expected] =
            [found, expected].map(|elements| Tensor::from_slice(&[2, 1], &elements).unwrap());
        let comparison = Comparison::new(Subject::Output("y".into()), &found, &expected, 1e-4);
        comparison.verdict().map(|comparison| comparison.error).map_err(|error| error.to_string())
    }

    #[test]
    fn floats_are_compared_by_their_norm() {
        assert!(compare([1e-3, 100.0], [0.0, 100.0]).is_ok());
        assert!(compare([1e-200, 2e-200], [1e-200, 1e-200]).is_err());
        assert_eq!(
            compare([3.0, 4.5], [3.0, 4.0]).unwrap_err(),
            "output 'y' differs from the interpreter's by 1.0e-1 of its norm, where 1e-4 is allowed: \
             element [1, 0] is 4.5, not 4.0"
        );
    }

    #[test]
    fn integers_infinities_and_nans_must_be_the_same() {
        assert_eq!(compare([f32::NAN, f32::INFINITY], [-f32::NAN, f32::INFINITY]), Ok(0.0));
        assert_eq!(compare([0.0, 1.0], [-0.0, 1.0]), Ok(0.0));
        assert!(compare([f32::NAN, 1.0], [1.0, 1.0]).is_err());
        assert!(compare([f32::INFINITY, 2.0], [f32::INFINITY, 1.0]).is_err());
        assert!(compare([i64::MAX, 0], [i64::MAX - 1, 0]).is_err());
    }
}
