//! The rules for ONNX's own operators, a file for each family.

mod activation;
mod arithmetic;
mod control;
mod convolution;
mod indexing;
mod matrix;
mod movement;
mod normalization;
mod pool;
mod reduction;
mod shape;
mod source;
mod window;

use crate::Rule;

pub(crate) fn rules() -> impl Iterator<Item = Rule> {
    let families = [
        activation::rules,
        arithmetic::rules,
        control::rules,
        convolution::rules,
        indexing::rules,
        matrix::rules,
        movement::rules,
        normalization::rules,
        pool::rules,
        reduction::rules,
        shape::rules,
        source::rules,
    ];
    families.into_iter().flat_map(|family| family())
}
