//! Greedy rewriting. A pattern looks at an op without changing anything, and answers with the change to make,
//! so a match that fails halfway has nothing to undo.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use crate::func::expect_types;
use crate::{Builder, Location, Module, OpId, OpRef, Operator, Result, Value};

/// A local rewrite rule. Closures of the right type are patterns.
///
/// ```
/// use dnnc_ir::func::Call;
/// use dnnc_ir::text::{self, Source};
/// use dnnc_ir::{Convergence, OpRef, Registry, Rewrite, rewrite_greedily};
///
/// fn skip_identity(op: OpRef<'_>) -> Option<Rewrite> {
///     (op.get::<Call>()?.callee == "identity").then(|| Rewrite::forward(op.operands()[0]))
/// }
///
/// let source = r#"
///     func.func @identity(%x: f32) -> f32 { func.return %x }
///     func.func @main(%x: f32) -> f32 {
///       %y = func.call %x {callee = "identity"} : f32
///       func.return %y
///     }"#;
/// let mut module = text::parse(&Source::new("example", source), &Registry::default())?;
/// assert_eq!(rewrite_greedily(&mut module, &[&skip_identity], 100)?, Convergence::Reached);
/// assert!(!module.to_string().contains("func.call"));
/// # Ok::<(), dnnc_ir::Diagnostic>(())
/// ```
pub trait Pattern {
    /// The change to make, if the rule applies to this op.
    fn matches(&self, op: OpRef<'_>) -> Option<Rewrite>;
}

impl<F: Fn(OpRef<'_>) -> Option<Rewrite>> Pattern for F {
    fn matches(&self, op: OpRef<'_>) -> Option<Rewrite> {
        self(op)
    }
}

type Change = dyn FnOnce(&mut Rewriter<'_>) -> Result;

/// The change that a [`Pattern`] asks for.
pub struct Rewrite(Box<Change>);

impl Rewrite {
    /// Any change.
    pub fn new(change: impl FnOnce(&mut Rewriter<'_>) -> Result + 'static) -> Self {
        Self(Box::new(change))
    }

    /// Replaces the matched op by a value that exists already.
    pub fn forward(value: Value) -> Self {
        Self::new(move |rewriter| rewriter.replace(&[value]))
    }

    /// Replaces the matched op and the op `producer` by one op on the producer's operands, with both locations.
    pub fn merge(producer: OpRef<'_>, operator: impl Into<Operator>) -> Self {
        let (operator, operands) = (operator.into(), producer.operands().to_vec());
        let earlier = producer.location().clone();
        Self::new(move |rewriter| {
            let merged = rewriter.build(|builder| {
                builder.location = Location::fuse([&earlier, &builder.location]);
                builder.op(operator, &operands)
            })?;
            rewriter.replace(&[merged])
        })
    }
}

/// Changes the module at the op that matched, and queues the ops that may match as a result.
pub struct Rewriter<'a> {
    module: &'a mut Module,
    root: OpId,
    worklist: &'a mut Worklist,
}

impl Rewriter<'_> {
    /// The op that matched. It is gone after [`Rewriter::replace`].
    pub fn root(&self) -> OpRef<'_> {
        self.module.op(self.root)
    }

    /// Adds ops before the one that matched, with its location.
    pub fn build<T>(&mut self, build: impl FnOnce(&mut Builder<'_>) -> Result<T>) -> Result<T> {
        let boundary = self.root().previous().map(OpRef::id);
        let built = build(&mut Builder::before(self.module, self.root))?;
        let earlier = std::iter::successors(self.module.op(self.root).previous(), |op| op.previous());
        self.worklist.extend(earlier.take_while(|op| Some(op.id()) != boundary).flat_map(OpRef::walk));
        Ok(built)
    }

    /// Makes the users of the op that matched use `values`, and erases it.
    pub fn replace(&mut self, values: &[Value]) -> Result {
        let (module, root) = (&*self.module, self.module.op(self.root));
        expect_types("results", &module.types(root.results()), &module.types(values))
            .map_err(|cause| root.error(format!("{cause} to be replaced as a pattern asks")))?;
        self.worklist.extend(root.results().iter().flat_map(|&result| module.users(result)));
        self.worklist.release(root);
        self.module.replace(self.root, values);
        Ok(())
    }
}

/// Ops to look at, first in, first out, each at most once at a time.
#[derive(Default)]
struct Worklist {
    queue: VecDeque<OpId>,
    queued: FxHashSet<OpId>,
}

impl Worklist {
    fn extend<'m>(&mut self, ops: impl IntoIterator<Item = OpRef<'m>>) {
        self.queue.extend(ops.into_iter().map(OpRef::id).filter(|&op| self.queued.insert(op)));
    }

    /// Queues the ops that may die with `op`: those that it uses, and those that have its effects.
    fn release(&mut self, op: OpRef<'_>) {
        self.extend(op.walk().flat_map(OpRef::operands).filter_map(|&operand| op.module().producer(operand)));
        self.extend(op.ancestors());
    }

    fn pop(&mut self) -> Option<OpId> {
        let op = self.queue.pop_front()?;
        self.queued.remove(&op);
        Some(op)
    }
}

/// How [`rewrite_greedily`] ended. The module is valid either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convergence {
    /// No pattern matches any op.
    Reached,
    /// The limit was spent, and a pattern still matches this op.
    Stopped(OpId),
}

/// Applies the first pattern that matches to each op, and erases dead ops, until there is nothing left to do
/// or `limit` rewrites have been made.
pub fn rewrite_greedily(module: &mut Module, patterns: &[&dyn Pattern], limit: usize) -> Result<Convergence> {
    let mut worklist = Worklist::default();
    worklist.extend(module.walk(module.body()));
    let mut rewrites = 0;
    while let Some(root) = worklist.pop() {
        if !module.contains(root) {
            continue;
        }
        let op = module.op(root);
        if op.is_dead() {
            worklist.release(op);
            module.erase(root);
        } else if let Some(Rewrite(change)) = patterns.iter().find_map(|pattern| pattern.matches(op)) {
            if rewrites == limit {
                return Ok(Convergence::Stopped(root));
            }
            rewrites += 1;
            worklist.extend([op]);
            change(&mut Rewriter { module, root, worklist: &mut worklist })?;
        }
    }
    Ok(Convergence::Reached)
}
