//! A rewrite rule that finds a swish where a model spells one out.

use dnnc::extend::dialects::graph::Elementwise;
use dnnc::extend::dialects::scalar::Function;
use dnnc::extend::passes::{Id, TargetRule, Term};

use crate::Swish;

/// `x * sigmoid(x)`, in either order, is `acme.swish x`.
pub fn swish() -> TargetRule {
    TargetRule::graph("swish", |graph, site| {
        let (Some(Elementwise(Function::Mul)), &[a, b]) = (site.operator.get(), site.children) else {
            return Vec::new();
        };
        let is_sigmoid_of = |gate: Id, x: Id| {
            graph.find::<Elementwise>(gate).any(|(op, of)| op.0 == Function::Sigmoid && graph.same(of[0], x))
        };
        let gated = [(a, b), (b, a)].into_iter().filter(|&(gate, x)| is_sigmoid_of(gate, x));
        gated.map(|(_, x)| Term::new(Swish { beta: 1.0f32.into() }, [x])).collect()
    })
    .rounding()
}
