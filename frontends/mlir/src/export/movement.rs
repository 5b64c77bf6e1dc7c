//! Ops that move elements without computing any.

use dnnc_dialects::graph::Slice;
use dnnc_ir::{AffineExpr, Scalar};

use super::writer::{Access, Array, Writer, element_type, list, typed};

impl Writer {
    /// A tensor of the elements that an access reads.
    pub fn copy(&mut self, access: Access<'_>, shape: &[usize]) -> Array {
        self.generate(access.0.dtype, shape, &[access], |_, elements| elements[0].clone())
    }

    /// Collapses to the axes that both shapes can be cut into, and expands those.
    pub fn reshape(&mut self, x: &Array, shape: &[usize]) -> Array {
        if x.shape == shape {
            return x.clone();
        }
        let products = |shape: &[usize]| (1..=shape.len()).map(|end| shape[..end].iter().product()).collect();
        let (mut cuts, others): (Vec<usize>, Vec<usize>) = (products(&x.shape), products(shape));
        cuts.retain(|cut| *cut > 1 && others.contains(cut));
        cuts.dedup();
        let common: Vec<usize> =
            cuts.iter().zip([1].iter().chain(&cuts)).map(|(cut, before)| cut / before).collect();
        // An axis of size 1 goes with those before it, if there are any.
        let groups = |shape: &[usize]| {
            let (ends, mut groups): (Vec<usize>, _) = (products(shape), vec![Vec::new(); cuts.len()]);
            for (axis, end) in ends.iter().enumerate().filter(|_| !cuts.is_empty()) {
                groups[cuts.partition_point(|cut| cut < end)].push(axis);
            }
            format!("{groups:?}")
        };
        let mut x = x.clone();
        if x.shape != common {
            x = self.array(
                x.dtype,
                &common,
                format_args!("tensor.collapse_shape {x} {} : {} into", groups(&x.shape), x.ty),
            );
        }
        if shape != common {
            let op =
                format!("tensor.expand_shape {x} {} output_shape {shape:?} : {} into", groups(shape), x.ty);
            x = self.array(x.dtype, shape, op);
        }
        x
    }

    pub fn transpose(&mut self, x: &Array, order: &[usize]) -> Array {
        let shape: Vec<usize> = order.iter().map(|&axis| x.shape[axis]).collect();
        if order.is_sorted() {
            return x.clone();
        }
        let (empty, result) = (self.empty(x.dtype, &shape), Array::new(self.fresh(), x.dtype, &shape));
        let operands = format!("ins({}) outs({})", typed(&[x]), typed(&[&empty]));
        self.located(format_args!("{result} = linalg.transpose {operands} permutation = {order:?}"));
        result
    }

    pub fn broadcast(&mut self, x: &Array, shape: &[usize]) -> Array {
        if x.shape == shape { x.clone() } else { self.copy(x.across(shape), shape) }
    }

    pub fn slice(&mut self, x: &Array, Slice { starts, sizes, steps }: &Slice) -> Array {
        if steps.iter().any(|&step| step <= 0) {
            let index = |axis: usize| AffineExpr::dim(axis) * steps[axis] + starts[axis] as i64;
            return self.copy((x, (0..x.rank()).map(index).collect()), sizes);
        }
        if *sizes == x.shape {
            return x.clone();
        }
        self.array(
            x.dtype,
            sizes,
            format_args!("tensor.extract_slice {x}{starts:?} {sizes:?} {steps:?} : {} to", x.ty),
        )
    }

    /// The part of that shape at `starts`.
    pub fn crop(&mut self, x: &Array, starts: &[usize], shape: &[usize]) -> Array {
        self.slice(x, &Slice { starts: starts.to_vec(), sizes: shape.to_vec(), steps: vec![1; x.rank()] })
    }

    pub fn pad(&mut self, x: &Array, low: &[usize], high: &[usize], value: Scalar) -> Array {
        let shape: Vec<usize> = (0..x.rank()).map(|axis| low[axis] + x.shape[axis] + high[axis]).collect();
        if shape == x.shape {
            return x.clone();
        } else if x.count() == 0 {
            return self.fill(&shape, value);
        }
        let (value, result) = (self.number(value), Array::new(self.fresh(), x.dtype, &shape));
        self.open(format_args!("{result} = tensor.pad {x} low{low:?} high{high:?}"));
        let indices = list(shape.iter().map(|_| format!("{}: index", self.fresh())));
        self.label(indices);
        self.line(format_args!("tensor.yield {value} : {}", element_type(x.dtype)));
        self.close(format_args!(" : {} to {}", x.ty, result.ty));
        result
    }

    pub fn concat(&mut self, parts: &[Array], axis: usize, shape: &[usize]) -> Array {
        let parts: Vec<&Array> = parts.iter().filter(|part| part.count() > 0).collect();
        let types = list(parts.iter().map(|part| &part.ty));
        self.array(
            parts[0].dtype,
            shape,
            format_args!("tensor.concat dim({axis}) {} : ({types}) ->", list(&parts)),
        )
    }
}
