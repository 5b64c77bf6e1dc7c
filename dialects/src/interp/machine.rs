//! Runs regions. Each is resolved once into a list of steps on numbered slots, so that running an op
//! looks nothing up.

use std::collections::{HashMap, HashSet};

use dnnc_ir::func::{self, Call, Part};
use dnnc_ir::{Effect, OpRef, RegionId, Registry, Result, Tensor, Type, Value, attach};

use super::{Application, Datum, Evaluate, Frame, Outcome, Slot};

/// How deep calls may nest, since each takes some of the native stack.
const MAX_CALL_DEPTH: usize = 64;

/// What running one op does.
pub type Step<'m> = Box<dyn Fn(&mut Frame) -> Result + 'm>;

/// The meaning of any op.
pub trait Interpret {
    /// Resolves `op` into the step that runs it.
    fn plan<'m>(&'m self, op: OpRef<'m>, planner: &mut Planner<'m>) -> Result<Step<'m>>;
}

/// A region that is ready to run.
pub struct Block<'m> {
    arguments: Vec<Slot>,
    /// Each op's step, and the tensors and buffers that nothing after it uses.
    steps: Vec<(Step<'m>, Vec<Slot>)>,
    yielded: Vec<Slot>,
    /// The region's own tensors and buffers among those that it yields.
    leaving: Vec<Slot>,
}

impl Block<'_> {
    /// Runs the region. `values` holds its arguments before, and what it yields after.
    pub fn run(&self, frame: &mut Frame, values: &mut Vec<Datum>) -> Result {
        frame.set_all(&self.arguments, values.drain(..));
        for (step, dead) in &self.steps {
            step(frame)?;
            dead.iter().for_each(|&slot| frame.set(slot, Datum::Absent));
        }
        values.extend(self.yielded.iter().map(|&slot| frame.get(slot).clone()));
        self.leaving.iter().for_each(|&slot| frame.set(slot, Datum::Absent));
        Ok(())
    }
}

/// Gives values their slots, and resolves regions into blocks.
pub struct Planner<'m> {
    registry: &'m Registry,
    slots: HashMap<Value, Slot>,
}

impl<'m> Planner<'m> {
    fn new(registry: &'m Registry) -> Self {
        Self { registry, slots: HashMap::new() }
    }

    /// The slot of a value.
    pub fn slot(&mut self, value: Value) -> Slot {
        let next = Slot(self.slots.len());
        *self.slots.entry(value).or_insert(next)
    }

    /// The slots of several values.
    pub fn slots(&mut self, values: &[Value]) -> Vec<Slot> {
        values.iter().map(|&value| self.slot(value)).collect()
    }

    /// The step of an op whose one result is computed from the slots of its operands.
    pub fn computed(
        &mut self,
        op: OpRef<'m>,
        compute: impl Fn(&Frame, &[Slot]) -> Outcome<Datum> + 'm,
    ) -> Result<Step<'m>> {
        let (operands, result) = (self.slots(op.operands()), self.slot(op.result()));
        Ok(Box::new(move |frame| {
            let value = compute(frame, &operands).map_err(|cause| op.error(cause))?;
            frame.set(result, value);
            Ok(())
        }))
    }

    /// Resolves one of the regions of `owner`.
    pub fn block(&mut self, owner: OpRef<'m>, region: RegionId) -> Result<Block<'m>> {
        let module = owner.module();
        let ops: Vec<_> =
            module.ops(region).filter(|op| op.operator().effect() != Effect::Terminator).collect();
        let defined = ops.iter().flat_map(|op| op.results()).chain(module.arguments(region)).copied();
        let mut large: HashSet<Value> =
            defined.filter(|&value| matches!(module.ty(value), Type::Tensor(_) | Type::Buffer(_))).collect();
        // Going backwards, the first mention of a value is its last use.
        let mut last_uses = |values: &[Value]| -> Vec<Value> {
            values.iter().copied().filter(|value| large.remove(value)).collect()
        };
        let leaving = self.slots(&last_uses(module.yielded(region)));
        let dead: Vec<_> = ops.iter().rev().map(|&op| self.slots(&last_uses(&mentioned(op)))).collect();
        let steps = ops.iter().zip(dead.into_iter().rev()).map(|(&op, dead)| Ok((self.step(op)?, dead)));
        Ok(Block {
            steps: steps.collect::<Result<_>>()?,
            arguments: self.slots(module.arguments(region)),
            yielded: self.slots(module.yielded(region)),
            leaving,
        })
    }

    pub(super) fn step(&mut self, op: OpRef<'m>) -> Result<Step<'m>> {
        if let Some(meaning) = self.registry.interface::<dyn Interpret>(op.operator()) {
            return meaning.plan(op, self);
        }
        let meaning = self.registry.interface::<dyn Evaluate>(op.operator());
        let meaning = meaning.ok_or_else(|| op.error("has no meaning that the interpreter knows"))?;
        let (types, result) = (op.module().types(op.operands()), op.module().tensor_type(op.result()));
        self.computed(op, move |frame, operands| {
            let on = Application { operands: &frame.tensors(operands), types: &types, result };
            on.evaluate(meaning).map(Datum::Tensor)
        })
    }

    /// A frame with every slot that has been given out.
    fn frame(&self) -> Frame {
        Frame::new(self.slots.len())
    }

    /// What runs the function `name` on some arguments, on behalf of `caller`.
    pub(super) fn callee(
        &self,
        caller: OpRef<'m>,
        name: &str,
    ) -> impl Fn(&mut Frame, Vec<Datum>) -> Result<Vec<Datum>> + use<'m> {
        let (registry, function) = (self.registry, func::lookup(caller.module(), name));
        let function = function.expect("a verified call has a callee");
        move |outer, mut values| {
            if outer.depth == MAX_CALL_DEPTH {
                return Err(caller.error(format!("is nested in more than {MAX_CALL_DEPTH} calls")));
            }
            let mut planner = Planner::new(registry);
            let body = planner.block(function, function.body())?;
            let mut frame = planner.frame();
            (frame.depth, frame.clock) = (outer.depth + 1, outer.clock);
            body.run(&mut frame, &mut values)?;
            outer.clock = frame.clock;
            Ok(values)
        }
    }
}

/// The results of an op, and the values that it or the ops in its regions use.
fn mentioned(op: OpRef<'_>) -> Vec<Value> {
    let inner = op.regions().iter().flat_map(|&region| op.module().walk(region));
    inner.chain([op]).flat_map(OpRef::operands).chain(op.results()).copied().collect()
}

pub(super) fn run_function(
    registry: &Registry,
    function: OpRef<'_>,
    inputs: &[Tensor],
) -> Result<Vec<Tensor>> {
    let mut planner = Planner::new(registry);
    let body = planner.block(function, function.body())?;
    let mut values = inputs.iter().cloned().map(Datum::Tensor).collect();
    body.run(&mut planner.frame(), &mut values)?;
    Ok(values.iter().map(|value| value.tensor().clone()).collect())
}

pub(super) fn run_op(registry: &Registry, op: OpRef<'_>, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let module = op.module();
    let inner = || op.regions().iter().flat_map(|&region| module.walk(region));
    let arguments = inner().chain([op]).flat_map(OpRef::regions).flat_map(|&region| module.arguments(region));
    let known: HashSet<_> = inner().flat_map(OpRef::results).chain(arguments).chain(op.operands()).collect();
    if inner().flat_map(OpRef::operands).any(|value| !known.contains(value)) {
        return Err(op.error("uses values besides its operands, so it cannot be run on its own"));
    }
    let mut planner = Planner::new(registry);
    let (inputs, results) = (planner.slots(op.operands()), planner.slots(op.results()));
    let step = planner.step(op)?;
    let mut frame = planner.frame();
    frame.set_all(&inputs, operands.iter().cloned().map(Datum::Tensor));
    step(&mut frame)?;
    Ok(frame.tensors(&results))
}

pub(super) fn register(registry: &mut Registry) {
    attach!(registry, dyn Interpret: Call, Part);
}

impl Interpret for Call {
    fn plan<'m>(&'m self, op: OpRef<'m>, planner: &mut Planner<'m>) -> Result<Step<'m>> {
        let (operands, results) = (planner.slots(op.operands()), planner.slots(op.results()));
        let callee = planner.callee(op, &self.callee);
        Ok(Box::new(move |frame| {
            let values = callee(frame, frame.get_all(&operands))?;
            frame.set_all(&results, values);
            Ok(())
        }))
    }
}

impl Interpret for Part {
    fn plan<'m>(&'m self, op: OpRef<'m>, planner: &mut Planner<'m>) -> Result<Step<'m>> {
        let (operands, results) = (planner.slots(op.operands()), planner.slots(op.results()));
        let (registry, module) = (planner.registry, Part::module(op));
        Ok(Box::new(move |frame| {
            let values = super::run(registry, &module, &frame.tensors(&operands))?;
            frame.set_all(&results, values.into_iter().map(Datum::Tensor));
            Ok(())
        }))
    }
}
