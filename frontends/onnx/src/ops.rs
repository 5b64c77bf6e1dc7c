//! The rules for ONNX's own operators, a file for each family.

mod activation;
mod arithmetic;
mod attention;
mod control;
mod convolution;
mod einsum;
mod indexing;
mod loss;
mod matrix;
mod movement;
mod normalization;
mod packing;
mod pool;
mod quantization;
mod recurrent;
mod reduction;
mod resize;
mod sampling;
mod shape;
mod signal;
mod source;
mod window;

use crate::Rule;

pub(crate) fn rules() -> impl Iterator<Item = Rule> {
    let families = [
        activation::rules,
        arithmetic::rules,
        attention::rules,
        control::rules,
        convolution::rules,
        einsum::rules,
        indexing::rules,
        loss::rules,
        matrix::rules,
        movement::rules,
        normalization::rules,
        packing::rules,
        pool::rules,
        quantization::rules,
        recurrent::rules,
        reduction::rules,
        resize::rules,
        sampling::rules,
        shape::rules,
        signal::rules,
        source::rules,
    ];
    families.into_iter().flat_map(|family| family())
}
