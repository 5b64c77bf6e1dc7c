//! The pass that applies each op's own simplifications.

use super::Dce;
use crate::{Convergence, Module, OpRef, Pass, Registry, Result, Rewrite, define_pass, rewrite_greedily};

/// More rewrites than this for each op are taken to be a cycle.
const REWRITES_PER_OP: usize = 32;

/// The interface by which an op offers simpler forms of itself.
///
/// A rewrite belongs here if it keeps every result's bits, suits every target, and leads to fewer ops or
/// shorter chains of them, so that rewriting ends.
pub trait Canonicalize {
    /// The change that simplifies `op`, whose operator is `self`.
    fn canonicalize(&self, op: OpRef<'_>) -> Option<Rewrite>;
}

define_pass! {
    /// Simplifies ops by their own rules, and erases dead ones.
    pub struct Canonicalizer = "canonicalize" {
        /// Stops after this many rewrites, to find a faulty one by bisection.
        max_rewrites: Option<usize> = None,
    }
}

impl Pass for Canonicalizer {
    fn run(&self, module: &mut Module, registry: &Registry) -> Result {
        Dce.run(module, registry)?;
        let pattern = |op: OpRef<'_>| registry.interface::<dyn Canonicalize>(op.operator())?.canonicalize(op);
        let limit = self.max_rewrites.unwrap_or_else(|| REWRITES_PER_OP * module.walk(module.body()).count());
        match rewrite_greedily(module, &[&pattern], limit)? {
            Convergence::Stopped(op) if self.max_rewrites.is_none() => Err(module
                .op(op)
                .error(format!("still changes after {limit} rewrites: some rules undo each other"))),
            _ => Ok(()),
        }
    }
}
