//! Gives the convolutions of a backward pass, and of its forward pass, one layout.
//!
//! Each activation stays open from one pass to the other, which is far more than extraction can weigh together.
//! It would mix layouts and pay for copies between them, where one layout for all costs next to nothing.

use dnnc_dialects::graph::ConvGradient;
use dnnc_dialects::tensor::Layout;
use dnnc_ir::{Module, RegionId};

use super::Fuser;
use super::candidate::Candidate;
use super::layouts::{changes_nothing, second_operand};
use crate::Target;
use crate::eqsat::{Graph, Id, Site};
use crate::lower::SecondOperand;

/// With fewer channels than this, vectors do better along an image's rows.
const MIN_CHANNELS: usize = 16;

/// Whether a function has gradients of filters, for a target that has a layout for those.
pub(super) fn applies(module: &Module, body: RegionId, target: &dyn Target) -> bool {
    let mut gradients = module.ops(body).filter(|op| op.is::<ConvGradient>());
    gradients.any(|op| target.filters(module.tensor_type(op.result()), 0).is_some())
}

/// Whether a node is a convolution with an operand or a result in a layout that is not the target's first.
pub(super) fn strays(fuser: &Fuser, graph: &Graph<'_>, site: Site<'_>) -> bool {
    let second = site.operator.get::<Candidate>().and_then(|candidate| second_operand(graph, candidate));
    let Some((second, kind)) = second else { return false };
    let rank = graph.ty(second).rank();
    let strays = |class: Id| {
        let ty = graph.ty(class);
        let (axis, wanted) = match kind {
            _ if ty.rank() != rank || graph.is_constant(class) => return false,
            SecondOperand::Filters(axis) if ty.shape() == graph.ty(second).shape() => {
                (axis, fuser.target.filters(ty, axis))
            }
            _ => (1, fuser.layouts(ty, 1).pop()),
        };
        wanted.is_some_and(|wanted| {
            ty.shape()[axis] >= MIN_CHANNELS && Layout::of(ty) != wanted && !changes_nothing(&wanted, ty)
        })
    };
    site.children.iter().copied().any(strays) || (kind != SecondOperand::Activation && strays(site.class))
}
