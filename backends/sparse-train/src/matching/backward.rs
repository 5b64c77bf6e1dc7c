//! The links of a backward chain, and its one or two outputs.

use dnnc_dialects::graph::Unpool;
use dnnc_dialects::scalar::Function;
use dnnc_ir::{OpRef, Value};
use dnnc_passes::train::{Prune, PruneHistory};
use dnnc_sparse_train_device::Role;

use super::{Walk, applies, beside, lies_along};
use crate::chains::Link;
use crate::dialect::{Dropout, Pruning};

/// An output of the instruction.
struct Branch<'g> {
    value: Value,
    /// The `train.prune` of that, and its `train.prune_history`.
    pruning: Option<[OpRef<'g>; 2]>,
}

impl<'g> Walk<'g> {
    pub(super) fn backward(mut self, links: &[Link]) -> Option<Self> {
        let mut normed = Vec::new();
        links.iter().try_for_each(|link| match link {
            Link::Add => self.add_residual(),
            Link::Dropout => self.undo_dropout(),
            Link::Unpool => self.unpool(),
            Link::Relu => self.mask(Role::ReluMask).map(|()| self.settings.relu = true),
            Link::Norm => self.undo_norm().map(|value| normed.push(value)),
            Link::Pool | Link::Softmax | Link::CrossEntropy | Link::Sum => None,
        })?;
        let branches = self.branches(&normed);
        self.settings.second = branches.len() == 2;
        (1..=2).contains(&branches.len()).then_some(())?;
        branches.into_iter().enumerate().try_for_each(|(number, branch)| self.give_branch(number, branch))?;
        Some(self)
    }

    fn mask(&mut self, role: Role) -> Option<()> {
        let walk = self.clone();
        let is_masked =
            |[_, then, otherwise]: &[_; 3], value| *then == value && walk.number(*otherwise) == Some(0.0);
        let [mask, ..] =
            self.step(|op, value| applies(op, Function::Select).filter(|all| is_masked(all, value)))?;
        self.take(role, mask);
        Some(())
    }

    fn undo_dropout(&mut self) -> Option<()> {
        self.mask(Role::DropoutMask)?;
        let walk = self.clone();
        // A batch norm's scales may all be equal too, but they have axes.
        let gain = |gain: Value| walk.number(gain).filter(|_| walk.shape(gain).is_empty());
        let gain = self.step(|op, value| gain(beside(op, Function::Mul, value)?))?;
        self.settings.dropout = Some(Dropout { gain: gain.into(), ratio: 0.0.into(), stream: 0 });
        Some(())
    }

    /// Makes a shape that of the instruction's results, if the array's work allows that.
    fn reshape(&mut self, from: &[usize], to: &[usize]) -> Option<()> {
        let is_free = self.settings.linear && self.settings.pool.is_none();
        (is_free || self.settings.shape == from).then(|| self.settings.shape = to.to_vec())
    }

    fn unpool(&mut self) -> Option<()> {
        let (way, unpool) = self.ahead(|op, _| op.get::<Unpool>())?;
        let op = *way.last()?;
        let &[pooled, positions] = op.operands() else { return None };
        self.reshape(self.shape(pooled), self.shape(op.result()))?;
        self.advance(way);
        self.take(Role::Positions, positions);
        self.settings.pool = Some(unpool.window.clone());
        Some(())
    }

    /// A frozen batch norm is a constant scale for each channel. The walk stays before it, since there may be two.
    fn undo_norm(&mut self) -> Option<Value> {
        let is_norm = |op, value| {
            let scales = beside(op, Function::Mul, value)?;
            self.constant(scales).and(lies_along(self.shape(scales), 1, self.shape(value)).then_some(scales))
        };
        let (mut way, scales) = self.ahead(is_norm)?;
        let op = way.pop().filter(|_| way.is_empty() || self.settings.norms == 0)?;
        self.advance(way);
        self.reshape(self.shape(self.value), self.shape(self.value))?;
        self.members.push(op.id());
        self.take([Role::Norm, Role::SecondNorm][self.settings.norms], scales);
        self.settings.norms += 1;
        Some(op.result())
    }

    fn pruning(&self, value: Value) -> Option<[OpRef<'g>; 2]> {
        let takes = |op: OpRef<'_>| op.operands()[0] == value;
        let (prune, rate) = self.user(value, |op| Some(op.get::<Prune>().filter(|_| takes(op))?.rate))?;
        let is_own = |op: OpRef<'g>| {
            op.get() == Some(&PruneHistory { rate }) && op.operands() == &prune.operands()[..2]
        };
        self.user(value, |op| is_own(op).then_some(())).map(|(history, ())| [prune, history])
    }

    /// What ops outside need: each batch norm's result, and the value before those, pruned or whole or both.
    fn branches(&self, normed: &[Value]) -> Vec<Branch<'g>> {
        let of = |value: Value| {
            let pruning = self.pruning(value);
            let is_pruning = |op: OpRef<'_>| pruning.iter().flatten().any(|own| own.id() == op.id());
            let whole = self
                .user(value, |op| (!is_pruning(op)).then_some(()))
                .map(|_| Branch { value, pruning: None });
            (pruning.map(|_| Branch { value, pruning }), whole)
        };
        let one = |(pruned, whole): (Option<_>, Option<_>)| whole.or(pruned);
        let mut branches: Vec<Branch<'g>> = normed.iter().filter_map(|&value| one(of(value))).collect();
        match of(self.value) {
            (pruned, whole) if normed.is_empty() => branches.extend(pruned.into_iter().chain(whole)),
            both => branches.extend(one(both)),
        }
        branches
    }

    fn give_branch(&mut self, number: usize, Branch { value, pruning }: Branch<'g>) -> Option<()> {
        let role = [Role::InputGradient, Role::SecondGradient][number];
        let Some([prune, history]) = pruning else {
            self.results.push((role, value));
            return Some(());
        };
        let (&Prune { rate, stream }, operands) = (prune.get()?, prune.operands());
        // Two outputs share one seed and one step.
        let earlier = self.members.iter().map(|&op| self.module.op(op)).find(|op| op.is::<Prune>());
        earlier.is_none_or(|op| op.operands()[2..] == operands[2..]).then_some(())?;
        *[&mut self.settings.prune, &mut self.settings.prune_second][number] = Some(Pruning { rate, stream });
        [Role::History(number), Role::Seed, Role::Step]
            .into_iter()
            .zip(&operands[1..])
            .for_each(|(role, &x)| self.take(role, x));
        self.give(role, prune);
        self.give(Role::NextHistory(number), history);
        Some(())
    }
}
