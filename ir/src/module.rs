//! The storage of a module, and the ways to read it. [`edit`] has the ways to change it.

mod edit;

use std::collections::HashMap;
use std::fmt;

use slotmap::{SlotMap, new_key_type};
use smallvec::SmallVec;

pub use self::edit::InsertionPoint;
pub(crate) use self::edit::NewOp;
use crate::{Diagnostic, Effect, Location, Op, Operator, Type};

new_key_type! {
    /// An op in a [`Module`].
    pub struct OpId;
    /// An op's result or a region's argument.
    pub struct Value;
    /// A list of ops with arguments: a region of one block.
    pub struct RegionId;
}

/// What defines a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Definition {
    /// A result of an op, by position.
    Result(OpId, usize),
    /// An argument of a region, by position.
    Argument(RegionId, usize),
}

/// One use of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Use {
    /// The op that uses it.
    pub op: OpId,
    /// The operand's position.
    pub operand: usize,
}

#[derive(Clone)]
struct OpData {
    operator: Operator,
    operands: SmallVec<[Value; 3]>,
    results: SmallVec<[Value; 1]>,
    regions: SmallVec<[RegionId; 1]>,
    location: Location,
    parent: RegionId,
    previous: Option<OpId>,
    next: Option<OpId>,
}

#[derive(Clone)]
struct ValueData {
    ty: Type,
    definition: Definition,
    uses: SmallVec<[Use; 1]>,
}

#[derive(Clone, Default)]
struct RegionData {
    arguments: Vec<Value>,
    owner: Option<OpId>,
    first: Option<OpId>,
    last: Option<OpId>,
}

/// A tree of ops. Ids are generational: using one after its op was erased panics.
#[derive(Clone)]
pub struct Module {
    ops: SlotMap<OpId, OpData>,
    values: SlotMap<Value, ValueData>,
    regions: SlotMap<RegionId, RegionData>,
    body: RegionId,
    /// The ops that define each name, oldest first. In a verified module there is one.
    symbols: HashMap<String, SmallVec<[OpId; 1]>>,
}

impl Default for Module {
    fn default() -> Self {
        let mut regions = SlotMap::with_key();
        let body = regions.insert(RegionData::default());
        Self { ops: SlotMap::with_key(), values: SlotMap::with_key(), regions, body, symbols: HashMap::new() }
    }
}

impl Module {
    /// The top-level region, which holds functions and has no terminator.
    pub fn body(&self) -> RegionId {
        self.body
    }

    /// An op.
    pub fn op(&self, id: OpId) -> OpRef<'_> {
        OpRef { module: self, id, data: &self.ops[id] }
    }

    /// Whether an op has not been erased.
    pub fn contains(&self, id: OpId) -> bool {
        self.ops.contains_key(id)
    }

    /// The top-level op that defines a name, found in constant time.
    pub fn symbol(&self, name: &str) -> Option<OpRef<'_>> {
        self.symbols.get(name)?.iter().map(|&id| self.op(id)).find(|op| op.parent_region() == self.body)
    }

    /// The ops of a region, in order.
    pub fn ops(&self, region: RegionId) -> impl Iterator<Item = OpRef<'_>> {
        let first = self.regions[region].first.map(|id| self.op(id));
        std::iter::successors(first, |op| op.next())
    }

    /// The ids of a region's ops, for loops that change the module.
    pub fn op_ids(&self, region: RegionId) -> Vec<OpId> {
        self.ops(region).map(OpRef::id).collect()
    }

    /// The ops of a region and of all regions in it, each before those that it holds.
    pub fn walk(&self, region: RegionId) -> impl Iterator<Item = OpRef<'_>> {
        let mut pending: Vec<OpId> = self.regions[region].first.into_iter().collect();
        std::iter::from_fn(move || {
            let op = self.op(pending.pop()?);
            pending.extend(op.data.next);
            pending.extend(op.regions().iter().rev().filter_map(|&inner| self.regions[inner].first));
            Some(op)
        })
    }

    /// A region's last op, which in a verified op's region is its terminator.
    pub fn last_op(&self, region: RegionId) -> Option<OpRef<'_>> {
        self.regions[region].last.map(|id| self.op(id))
    }

    /// The operands of a region's terminator.
    pub fn yielded(&self, region: RegionId) -> &[Value] {
        self.last_op(region).map_or(&[], OpRef::operands)
    }

    /// A region's arguments.
    pub fn arguments(&self, region: RegionId) -> &[Value] {
        &self.regions[region].arguments
    }

    /// The op that holds a region.
    pub fn owner(&self, region: RegionId) -> Option<OpRef<'_>> {
        self.regions[region].owner.map(|id| self.op(id))
    }

    /// A value's type.
    pub fn ty(&self, value: Value) -> &Type {
        &self.values[value].ty
    }

    /// The types of several values.
    pub fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }

    /// The type of a value that a verified op has already shown to be a tensor.
    pub fn tensor_type(&self, value: Value) -> &crate::TensorType {
        self.ty(value).tensor().expect("the value is known to be a tensor")
    }

    /// What defines a value.
    pub fn definition(&self, value: Value) -> Definition {
        self.values[value].definition
    }

    /// The op whose result a value is.
    pub fn producer(&self, value: Value) -> Option<OpRef<'_>> {
        match self.definition(value) {
            Definition::Result(op, _) => Some(self.op(op)),
            Definition::Argument(..) => None,
        }
    }

    /// A value's uses, in no particular order.
    pub fn uses(&self, value: Value) -> &[Use] {
        &self.values[value].uses
    }

    /// The ops that use a value, once for each use.
    pub fn users(&self, value: Value) -> impl Iterator<Item = OpRef<'_>> {
        self.uses(value).iter().map(|usage| self.op(usage.op))
    }
}

/// Which value of a copy stands for which of the original.
pub type ValueMap = HashMap<Value, Value>;

/// An op, with the module that it is in.
#[derive(Clone, Copy)]
pub struct OpRef<'m> {
    module: &'m Module,
    id: OpId,
    data: &'m OpData,
}

impl<'m> OpRef<'m> {
    /// The module that the op is in.
    pub fn module(self) -> &'m Module {
        self.module
    }

    /// The op's id.
    pub fn id(self) -> OpId {
        self.id
    }

    /// What the op does.
    pub fn operator(self) -> &'m Operator {
        &self.data.operator
    }

    /// The op's name, such as `graph.conv`.
    pub fn name(self) -> &'static str {
        self.data.operator.name()
    }

    /// The typed view of its attributes, if the op is a `T`.
    pub fn get<T: Op>(self) -> Option<&'m T> {
        self.data.operator.get()
    }

    /// Whether the op is a `T`.
    pub fn is<T: Op>(self) -> bool {
        self.data.operator.is::<T>()
    }

    /// The values that it uses.
    pub fn operands(self) -> &'m [Value] {
        &self.data.operands
    }

    /// The values that it defines.
    pub fn results(self) -> &'m [Value] {
        &self.data.results
    }

    /// The result of an op that has exactly one.
    pub fn result(self) -> Value {
        let [result] = self.results() else { panic!("'{}' does not have exactly one result", self.name()) };
        *result
    }

    /// The regions that it holds.
    pub fn regions(self) -> &'m [RegionId] {
        &self.data.regions
    }

    /// The first region of an op that has one.
    pub fn body(self) -> RegionId {
        self.data.regions[0]
    }

    /// Where it came from.
    pub fn location(self) -> &'m Location {
        &self.data.location
    }

    /// The region that it is in.
    pub fn parent_region(self) -> RegionId {
        self.data.parent
    }

    /// The op whose region it is in.
    pub fn parent(self) -> Option<OpRef<'m>> {
        self.module.owner(self.data.parent)
    }

    /// The ops around it, innermost first.
    pub fn ancestors(self) -> impl Iterator<Item = OpRef<'m>> {
        std::iter::successors(self.parent(), |op| op.parent())
    }

    /// The op after it in its region.
    pub fn next(self) -> Option<OpRef<'m>> {
        self.data.next.map(|id| self.module.op(id))
    }

    /// The op before it in its region.
    pub fn previous(self) -> Option<OpRef<'m>> {
        self.data.previous.map(|id| self.module.op(id))
    }

    /// The op and then all that it holds, each before those that it holds in turn.
    pub fn walk(self) -> impl Iterator<Item = OpRef<'m>> {
        std::iter::once(self).chain(self.regions().iter().flat_map(move |&region| self.module.walk(region)))
    }

    /// The strongest effect of the op and of those that it holds, apart from their terminators.
    pub fn effect(self) -> Effect {
        let mut strongest = self.operator().effect();
        for inner in self.walk() {
            match inner.operator().effect() {
                Effect::Write => return Effect::Write,
                Effect::Read => strongest = Effect::Read,
                Effect::None | Effect::Terminator => {}
            }
        }
        strongest
    }

    /// Whether erasing the op changes nothing.
    pub fn is_dead(self) -> bool {
        self.results().iter().all(|&result| self.module.uses(result).is_empty())
            && matches!(self.effect(), Effect::None | Effect::Read)
    }

    /// An error at this op, with the op's name before the message.
    pub fn error(self, message: impl fmt::Display) -> Diagnostic {
        Diagnostic::new(self.location(), format!("'{}' {message}", self.name()))
    }
}
