//! Convolutions.

use dnnc_dialects::graph::build::Expr;
use dnnc_dialects::graph::{Conv, ConvTranspose};
use dnnc_ir::Result;

use super::window::{self, AutoPad, Window};
use crate::{Node, Rule};

pub(super) fn rules() -> Vec<Rule> {
    vec![
        Rule::new("Conv", 1, "X W B?", |node| {
            biased(convolve(node, node.operand(0)?, node.operand(1)?)?, node.optional(2))
        })
        .attributes(window::ATTRIBUTES)
        .attributes("group")
        .widened(),
        Rule::new("ConvTranspose", 1, "X W B?", |node| biased(transposed(node)?, node.optional(2)))
            .attributes(window::ATTRIBUTES)
            .attributes("group output_padding output_shape")
            .widened(),
    ]
}

pub(super) fn biased<'g>(x: Expr<'g>, bias: Option<Expr<'g>>) -> Result<Expr<'g>> {
    bias.map_or(Ok(x), |bias| x.add_channel_bias(bias))
}

pub(super) fn window_sizes(weight: Expr<'_>) -> Vec<usize> {
    weight.shape().into_iter().skip(2).collect()
}

/// The convolution that the node's attributes describe.
pub(super) fn convolve<'g>(node: &Node<'g>, x: Expr<'g>, weight: Expr<'g>) -> Result<Expr<'g>> {
    let window = Window::read(node, x, &window_sizes(weight))?;
    let groups = node.count("group")?.unwrap_or(1);
    x.conv(
        weight,
        Conv { strides: window.strides(), dilations: window.dilations(), pads: window.pads(), groups },
    )
}

fn transposed<'g>(node: &Node<'g>) -> Result<Expr<'g>> {
    let (x, weight) = (node.operand(0)?, node.operand(1)?);
    let (window, auto_pad) = (Window::explicit(node, &window_sizes(weight))?, AutoPad::read(node)?);
    let rank = window.0.len();
    let (space, extra) = (window::space(node, x, rank)?, window::list(node, "output_padding", rank, 0)?);
    let wanted = match node.sizes("output_shape")? {
        // Some exporters include the batch and the channels.
        Some(shape) if shape.len() == rank + 2 => Some(shape[2..].to_vec()),
        Some(_) => Some(window::list(node, "output_shape", rank, 0)?),
        None => auto_pad
            .is_same()
            .then(|| space.iter().zip(&window.0).map(|(size, axis)| size * axis.stride).collect()),
    };
    let (mut sizes, mut offsets) = (Vec::new(), Vec::new());
    for (position, axis) in window.0.iter().enumerate() {
        let full =
            (space[position] * axis.stride + axis.span() + extra[position]).saturating_sub(axis.stride);
        let (size, low) = match &wanted {
            Some(wanted) => (wanted[position], auto_pad.low(full.saturating_sub(wanted[position]))),
            None => {
                node.require(axis.low + axis.high <= full, "the padding is larger than the result")?;
                (full - axis.low - axis.high, axis.low)
            }
        };
        sizes.push(size);
        offsets.push(low as i64);
    }
    let (strides, dilations, groups) =
        (window.strides(), window.dilations(), node.count("group")?.unwrap_or(1));
    node.graph().op(ConvTranspose { sizes, offsets, strides, dilations, groups }, &[x, weight])
}
