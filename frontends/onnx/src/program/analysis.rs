//! What can be said of a program before any shape is bound.

use std::collections::BTreeSet;

use dnnc_ir::Diagnostic;

use super::{NodeDef, NodeId, Program, Source, ValueId};
use crate::table::{Need, OperatorTable};

impl Program {
    /// The values from which `roots` are reached, where `uses` gives those that a node leads back to.
    fn reach(&self, roots: Vec<ValueId>, uses: impl Fn(&NodeDef) -> Vec<ValueId>) -> BTreeSet<ValueId> {
        let (mut reached, mut pending) = (BTreeSet::new(), roots);
        while let Some(value) = pending.pop() {
            if let (true, Some(node)) = (reached.insert(value), self.producer(value)) {
                pending.extend(uses(&self.nodes[node]));
            }
        }
        reached
    }

    /// The nodes that `roots` need, with or without those in branches.
    pub fn needed(&self, roots: &[ValueId], branches: bool) -> impl Iterator<Item = &NodeDef> {
        let values = self.reach(roots.to_vec(), |node| {
            node.operands
                .iter()
                .flatten()
                .copied()
                .chain(node.branch_outputs().filter(|_| branches))
                .collect()
        });
        let nodes: BTreeSet<NodeId> = values.into_iter().filter_map(|value| self.producer(value)).collect();
        nodes.into_iter().map(|node| &self.nodes[node])
    }

    /// The values whose elements, and not only whose shapes, those of `roots` depend on.
    fn data_sources(&self, roots: Vec<ValueId>, table: &OperatorTable) -> BTreeSet<ValueId> {
        self.reach(roots, |node| {
            operands(node, table, |need| need != Need::Type)
                .into_iter()
                .chain(node.branch_outputs())
                .collect()
        })
    }

    /// The values that must be known when compiling `roots`.
    pub fn deciding(&self, roots: &[ValueId], table: &OperatorTable) -> BTreeSet<ValueId> {
        let known =
            self.needed(roots, true).flat_map(|node| operands(node, table, |need| need == Need::Known));
        self.data_sources(known.collect(), table)
    }

    /// The first node that uses a value, or else the one that defines it.
    pub fn node_at(&self, value: ValueId) -> Option<&NodeDef> {
        let user = self.nodes.iter().find(|node| node.operands.contains(&Some(value)));
        user.or_else(|| Some(&self.nodes[self.producer(value)?]))
    }

    /// Each node that `roots` need and that cannot be compiled, with the reason.
    pub fn refusals(&self, roots: &[ValueId], table: &OperatorTable, branches: bool) -> Vec<Diagnostic> {
        let refusal = |node: &NodeDef| self.refusal(node, table).map(|reason| node.error(reason));
        self.needed(roots, branches).filter_map(refusal).collect()
    }

    pub fn refusal(&self, node: &NodeDef, table: &OperatorTable) -> Option<String> {
        if let Err(reason) = table.rule(node) {
            return Some(reason);
        }
        for value in node.operands.iter().flatten().map(|&operand| &self.values[operand]) {
            if let Source::Initializer(Err(reason)) = &value.source {
                return Some(format!("it uses the initializer '{}', but {reason}", value.name));
            }
        }
        let sources = self.data_sources(operands(node, table, |need| need == Need::Constant), table);
        let input = sources
            .into_iter()
            .map(|value| &self.values[value])
            .find(|value| matches!(value.source, Source::Input))?;
        Some(format!("the shape of its result depends on the data in the input '{}'", input.name))
    }
}

/// The operands of which the node's rule needs what `wanted` accepts.
fn operands(node: &NodeDef, table: &OperatorTable, wanted: fn(Need) -> bool) -> Vec<ValueId> {
    let rule = table.rule(node).ok();
    let need = |position| rule.map_or(Need::Data, |rule| rule.need(position));
    let given = node.operands.iter().enumerate().filter(|&(position, _)| wanted(need(position)));
    given.filter_map(|(_, operand)| *operand).collect()
}
