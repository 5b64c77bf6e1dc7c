//! Matrix products.

use dnnc_dialects::graph::build::Expr;
use dnnc_ir::Result;

use super::reduction::in_floats;
use crate::{Node, Rule};

pub(super) fn rules() -> Vec<Rule> {
    vec![
        Rule::new("MatMul", 1, "A B", |node| node.operand(0)?.matmul(node.operand(1)?)),
        Rule::new("Gemm", 7, "A B C?", gemm).attributes("alpha beta transA transB").widened(),
    ]
}

fn gemm<'g>(node: &Node<'g>) -> Result<Expr<'g>> {
    let (mut a, mut b) = (node.operand(0)?, node.operand(1)?);
    b.sizes::<2>()?;
    if node.opset() < 29 {
        a.sizes::<2>()?;
    }
    if node.flag("transA")? && a.rank() > 1 {
        a = a.transpose_matrices()?;
    }
    if node.flag("transB")? {
        b = b.transpose_matrices()?;
    }
    let (product, alpha, beta) = (a.matmul(b)?, node.float("alpha", 1.0)?, node.float("beta", 1.0)?);
    let finish = |product: Expr<'g>| match node.optional(2).filter(|_| beta != 0.0) {
        None => product.scale(alpha),
        Some(c) => {
            node.require(
                c.dtype() == a.dtype(),
                format_args!("mixes the element types {} and {}", a.dtype(), c.dtype()),
            )?;
            c.broadcast(&product.shape())?;
            product.scale(alpha)? + c.cast(product.dtype())?.scale(beta)?
        }
    };
    if alpha.fract() == 0.0 && beta.fract() == 0.0 { finish(product) } else { in_floats(product, finish) }
}
