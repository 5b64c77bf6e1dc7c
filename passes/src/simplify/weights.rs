//! Rules that fold constants into the weight and the bias of a convolution or a matmul.
//!
//! They reassociate only around a sum of products, whose rounding is free anyway, and only in 32 bits or
//! more. `(x + a) + b` on any other `x` stays as it is.

use dnnc_dialects::graph::{BatchNorm, Constant, Conv, ConvTranspose, Elementwise, MatMul};
use dnnc_dialects::scalar::Function;
use dnnc_ir::{DType, Tensor};

use super::{apply, function, is_contraction, reshape, with_rank};
use crate::eqsat::{Equality, Graph, Id, Site, Term};

fn may_round(graph: &Graph<'_>, class: Id) -> bool {
    matches!(graph.ty(class).dtype(), DType::F32 | DType::F64) && !graph.is_constant(class)
}

/// The operands of a `wanted` op on a value and a constant that does not widen it.
fn with_constant(graph: &Graph<'_>, site: Site<'_>, wanted: Function) -> Option<(Id, Id)> {
    let &[a, b] = site.children else { return None };
    let commutes = matches!(wanted, Function::Add | Function::Mul);
    let (value, constant) = if commutes && graph.is_constant(a) { (b, a) } else { (a, b) };
    let fits = graph.is_constant(constant) && graph.ty(value) == graph.ty(site.class);
    (function(site) == Some(wanted) && fits && may_round(graph, value)).then_some((value, constant))
}

/// The ways in which a class is a sum of products plus a constant.
fn biased<'g>(graph: &'g Graph<'_>, class: Id) -> impl Iterator<Item = (Id, Id)> + 'g {
    let sums = graph.nodes(class).filter_map(|site| with_constant(graph, site, Function::Add));
    sums.filter(|&(product, _)| graph.nodes(product).any(is_contraction))
}

pub(super) fn expand_batch_norm(_: &(), graph: &Graph<'_>, site: Site<'_>) -> Vec<Equality> {
    let (Some(norm), &[x, gain, shift, mean, variance]) = (site.operator.get::<BatchNorm>(), site.children)
    else {
        return Vec::new();
    };
    let follows_product = graph.nodes(x).any(is_contraction) || biased(graph, x).next().is_some();
    if !may_round(graph, x) || !site.children[1..].iter().all(|&parameter| graph.is_constant(parameter)) {
        return Vec::new();
    }
    let ty = graph.ty(x);
    let epsilon = Term::new::<Term>(Constant::from(Tensor::from(norm.epsilon.cast(ty.dtype()))), []);
    let scale = apply(
        Function::Div,
        gain,
        Term::new(Elementwise(Function::Sqrt), [apply(Function::Add, variance, epsilon)]),
    );
    let shape = [&ty.shape()[1..2], &vec![1; ty.rank() - 2]].concat();
    // With no weight to fold into, the mean is still subtracted first: a large one would cancel otherwise.
    let (centred, shift) = match follows_product {
        true => (x.into(), apply(Function::Sub, shift, apply(Function::Mul, mean, scale.clone()))),
        false => (apply(Function::Sub, x, reshape(mean, &shape)), shift.into()),
    };
    site.equals([apply(
        Function::Add,
        apply(Function::Mul, centred, reshape(scale, &shape)),
        reshape(shift, &shape),
    )])
}

pub(super) fn fold_scale(_: &(), graph: &Graph<'_>, site: Site<'_>) -> Vec<Equality> {
    let scaling = |by| with_constant(graph, site, by).map(|(value, scale)| (by, value, scale));
    let Some((by, value, scale)) = scaling(Function::Mul).or_else(|| scaling(Function::Div)) else {
        return Vec::new();
    };
    let scaled =
        |product: Id| graph.nodes(product).find_map(|product| scale_weight(graph, product, by, scale));
    let with_bias = biased(graph, value)
        .find_map(|(product, bias)| Some(apply(Function::Add, scaled(product)?, apply(by, bias, scale))));
    site.equals(scaled(value).or(with_bias))
}

/// A sum of products with its constant weight scaled, if the scale varies only with the output channel.
fn scale_weight(graph: &Graph<'_>, product: Site<'_>, by: Function, scale: Id) -> Option<Term> {
    let &[input, weight] = product.children else { return None };
    let (rank, weight_rank) = (graph.ty(product.class).rank(), graph.ty(weight).rank());
    let (result_axis, weight_axis) = match product.operator {
        _ if !graph.is_constant(weight) => return None,
        op if op.is::<Conv>() => (1, 0),
        op if op.is::<MatMul>() => (rank - 1, weight_rank - 1),
        op if op.get::<ConvTranspose>().is_some_and(|conv| conv.groups == 1) => (1, 1),
        _ => return None,
    };
    let count = graph.ty(scale).len();
    if with_rank(graph.ty(scale).shape(), rank)[result_axis] != count {
        return None;
    }
    let shape = [vec![count], vec![1; weight_rank - 1 - weight_axis]].concat();
    Some(Term::new(product.operator.clone(), [input.into(), apply(by, weight, reshape(scale, &shape))]))
}

pub(super) fn merge_biases(_: &(), graph: &Graph<'_>, site: Site<'_>) -> Vec<Equality> {
    let merged = with_constant(graph, site, Function::Add).and_then(|(value, outer)| {
        biased(graph, value)
            .last()
            .map(|(product, inner)| apply(Function::Add, product, apply(Function::Add, inner, outer)))
    });
    site.equals(merged)
}
