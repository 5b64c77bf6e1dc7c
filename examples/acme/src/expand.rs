//! A pass that spells out each swish, for tools that know only the `graph` dialect.

use dnnc::Graph;
use dnnc::extend::ir::{Builder, Module, Pass, Registry, Result, define_pass};

use crate::Swish;

define_pass! {
    /// Replaces each `acme.swish` by graph ops.
    pub struct Expand = "acme-expand";
}

impl Pass for Expand {
    fn run(&self, module: &mut Module, _: &Registry) -> Result {
        let ops = module.walk(module.body());
        let found: Vec<_> = ops.filter_map(|op| Some((op.id(), op.get::<Swish>()?.beta.to_f64()))).collect();
        for (op, beta) in found {
            let x = module.op(op).operands()[0];
            let expanded = Graph::scope(&mut Builder::before(module, op), |graph| {
                let x = graph.expr(x)?;
                Ok((x * (x * beta)?.sigmoid()?)?.value())
            })?;
            module.replace(op, &[expanded]);
        }
        Ok(())
    }
}
