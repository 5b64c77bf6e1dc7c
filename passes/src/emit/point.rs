//! Evaluates a nest's expressions at one point, or at one vector's worth of points.
//!
//! A value is a scalar as long as it is the same in every lane.

use dnnc_dialects::loops;
use dnnc_dialects::scalar::{Check, Function};
use dnnc_ir::{AffineExpr, Interval, Scalar, Value};

use super::code::Code;
use super::storage::Storage;
use super::transpose::Strided;
use crate::stage::{BufferId, Expr, ExprId, Guard, Load, Nest, Subscript, Write};

/// The lanes of a vector of points.
#[derive(Clone, Copy)]
pub(super) struct Lanes {
    /// The symbol that stands for the lane's number.
    pub symbol: usize,
    pub count: usize,
}

impl Lanes {
    fn pick(self, expr: &AffineExpr, lane: usize) -> AffineExpr {
        expr.substitute(&|other| {
            if other == self.symbol { (lane as i64).into() } else { AffineExpr::dim(other) }
        })
    }
}

/// A point of a nest, and the values that have been computed at it.
pub(super) struct Point<'a> {
    pub nest: &'a Nest,
    /// For each buffer that the nest uses, its storage.
    pub storages: &'a [Option<Storage<'a>>],
    /// Where the task's pieces of the shared axes start.
    pub origins: &'a [AffineExpr],
    /// The value of each of the nest's iterators.
    pub iterators: Vec<AffineExpr>,
    pub lanes: Option<Lanes>,
    /// Where one of these fails the point's value is not used, so it must raise no error.
    pub live: Vec<Guard>,
    /// The result of the reduction.
    pub reduced: Option<Value>,
    pub values: Vec<Option<Value>>,
}

/// An access to memory, in the variables of the code being emitted.
struct Access<'a> {
    storage: &'a Storage<'a>,
    address: AffineExpr,
    guards: Vec<Guard>,
}

impl<'a> Point<'a> {
    pub fn lane_count(&self) -> Option<usize> {
        self.lanes.map(|lanes| lanes.count)
    }

    /// Those of the nest's guards that may or may not hold here, or `None` if one surely fails.
    pub fn undecided(&self, code: &Code<'_>, guards: &[Guard]) -> Option<Vec<Guard>> {
        let open = code.undecided(guards.iter().map(|guard| guard.compose(&self.iterators)))?;
        // A guard keeps its sign when it is divided, and may thereby turn out to be the same in every lane.
        let whole = |guard: Guard| match self.lanes.filter(|_| self.varies(&guard)) {
            Some(lanes) => Some(code.simplify(&guard.floor_div(lanes.count as i64)))
                .filter(|whole| !self.varies(whole))
                .unwrap_or(guard),
            None => guard,
        };
        Some(open.into_iter().map(whole).collect())
    }

    /// Whether all of the guards hold, if there are any.
    pub fn mask(&self, code: &mut Code<'_>, guards: &[Guard]) -> Option<Value> {
        let holds = |guard: &Guard| {
            if !self.varies(guard) {
                return code.holds(guard);
            }
            let sides = [code.constant(0i64, None), self.integer(code, guard)];
            code.apply(Function::Le, &sides)
        };
        let conditions = guards.iter().map(holds).collect();
        code.all(conditions)
    }

    fn varies(&self, expr: &AffineExpr) -> bool {
        self.lanes.is_some_and(|lanes| expr.uses(lanes.symbol))
    }

    /// The value of a simplified expression, as an `i64` or a vector of them.
    fn integer(&self, code: &mut Code<'_>, expr: &AffineExpr) -> Value {
        let Some(lanes) = self.lanes.filter(|_| self.varies(expr)) else { return code.integer(expr) };
        let first = lanes.pick(expr, 0);
        let steps: Vec<Value> =
            (0..lanes.count).map(|lane| code.integer(&(lanes.pick(expr, lane) - &first))).collect();
        let terms = [code.integer(&first), code.op(loops::Vector, &steps)];
        code.apply(Function::Add, &terms)
    }

    /// Computes, in order, the `needed` expressions up to `last`. Loads wait for their first use.
    pub fn compute(&mut self, code: &mut Code<'_>, needed: &[bool], last: ExprId) {
        for id in (0..=last)
            .filter(|&id| needed[id] && matches!(self.nest.exprs[id], Expr::Apply(..) | Expr::Check { .. }))
        {
            self.value(code, id);
        }
    }

    /// The value of an expression. [`Point::compute`] keeps the recursion shallow.
    pub fn value(&mut self, code: &mut Code<'_>, id: ExprId) -> Value {
        if let Some(value) = self.values[id] {
            return value;
        }
        let value = match &self.nest.exprs[id] {
            Expr::Constant(value) => code.constant(*value, None),
            Expr::Index(expr) => self.integer(code, &code.simplify(&expr.compose(&self.iterators))),
            Expr::Load(load) => self.load(code, load),
            Expr::Apply(function, operands) => {
                let operands: Vec<Value> =
                    operands.iter().map(|&operand| self.value(code, operand)).collect();
                code.apply(*function, &operands)
            }
            Expr::Check { value, condition, message } => {
                let [value, condition] = [*value, *condition].map(|operand| self.value(code, operand));
                self.check(code, value, condition, message)
            }
            Expr::Reduced => self.reduced.expect("only writes use the reduction's result"),
        };
        *self.values[id].insert(value)
    }

    /// Where the point is not live the check passes and gives zero, which is safe as a subscript.
    fn check(&self, code: &mut Code<'_>, mut value: Value, mut condition: Value, message: &str) -> Value {
        if let Some(live) = self.mask(code, &self.live) {
            let dtype = code.ty(value).dtype().expect("a checked value is a scalar or a vector");
            let (zero, passes) = (code.constant(Scalar::zero(dtype), None), code.constant(true, None));
            value = code.apply(Function::Select, &[live, value, zero]);
            condition = code.apply(Function::Select, &[live, condition, passes]);
        }
        code.op(Check { message: message.into() }, &[value, condition])
    }

    fn access(
        &self,
        code: &Code<'_>,
        buffer: BufferId,
        index: Vec<AffineExpr>,
        guards: Vec<Guard>,
    ) -> Access<'a> {
        let storage = self.storages[buffer].as_ref().expect("a buffer that a nest uses has storage");
        Access { storage, address: storage.address(code, index, self.origins), guards }
    }

    fn load(&mut self, code: &mut Code<'_>, load: &Load) -> Value {
        let Some(guards) = self.undecided(code, &load.guards) else { return code.constant(load.fill, None) };
        let mut varies = false;
        for subscript in &load.index {
            if let Subscript::Computed(id) = subscript {
                let position = self.value(code, *id);
                varies |= code.ty(position).lanes().is_some();
            }
        }
        let access = |code: &mut Code<'_>, lane: usize| {
            let shape =
                &self.storages[load.buffer].as_ref().expect("a loaded buffer has storage").buffer.shape;
            let subscript = |(subscript, &size): (&Subscript, &usize)| match subscript {
                Subscript::Affine(expr) => expr.compose(&self.iterators),
                Subscript::Computed(id) => {
                    let position = code.lane(self.values[*id].expect("it was computed above"), lane);
                    code.variable(position, Interval::below(size))
                }
            };
            let index = load.index.iter().zip(shape).map(subscript).collect();
            self.access(code, load.buffer, index, guards.clone())
        };
        match self.lanes.filter(|_| varies) {
            Some(lanes) => {
                let element = |lane| {
                    let access = access(code, lane);
                    self.read_lane(code, &access, lane, load.fill, Reuse::Allowed)
                };
                let elements: Vec<Value> = (0..lanes.count).map(element).collect();
                code.op(loops::Vector, &elements)
            }
            None => {
                let access = access(code, 0);
                self.read(code, &access, load.fill, Reuse::Allowed)
            }
        }
    }

    /// Reads a scalar if the address is the same in every lane, a vector if it is consecutive, and else lane by lane.
    fn read(&self, code: &mut Code<'_>, access: &Access<'_>, fill: Scalar, reuse: Reuse) -> Value {
        let varies = self.varies(&access.address) || access.guards.iter().any(|guard| self.varies(guard));
        let lanes = self.lanes.filter(|_| varies);
        if let Some(lanes) = lanes.filter(|lanes| access.address.stride(lanes.symbol) != Some(1)) {
            let elements: Vec<Value> =
                (0..lanes.count).map(|lane| self.read_lane(code, access, lane, fill, reuse)).collect();
            return code.op(loops::Vector, &elements);
        }
        let first = lanes.map_or_else(|| access.address.clone(), |lanes| lanes.pick(&access.address, 0));
        let (mut operands, offset) = access.storage.place(code, &first);
        operands.extend(self.mask(code, &access.guards));
        let fill = Some(fill).filter(|fill| !access.guards.is_empty() && fill.bits() != 0);
        let op = loops::Load { offset, lanes: lanes.map(|lanes| lanes.count), fill };
        if reuse == Reuse::Allowed { code.op(op, &operands) } else { code.fresh(op, &operands) }
    }

    fn read_lane(
        &self,
        code: &mut Code<'_>,
        access: &Access<'_>,
        lane: usize,
        fill: Scalar,
        reuse: Reuse,
    ) -> Value {
        match self.in_lane(code, access, lane) {
            Some(access) => self.read(code, &access, fill, reuse),
            None => code.constant(fill, None),
        }
    }

    /// One lane's part of an access, unless that surely is outside the buffer.
    fn in_lane<'s>(&self, code: &Code<'_>, access: &Access<'s>, lane: usize) -> Option<Access<'s>> {
        let lanes = self.lanes.expect("the point has lanes");
        let guards = code.undecided(access.guards.iter().map(|guard| lanes.pick(guard, lane)))?;
        Some(Access {
            storage: access.storage,
            address: code.simplify(&lanes.pick(&access.address, lane)),
            guards,
        })
    }

    fn destination(&self, code: &Code<'_>, write: &Write) -> Option<Access<'a>> {
        let guards = self.undecided(code, &write.guards)?;
        Some(self.access(
            code,
            write.buffer,
            write.index.iter().map(|at| at.compose(&self.iterators)).collect(),
            guards,
        ))
    }

    /// What an earlier pass of the reduction left where `write` goes, if `resumes` holds, and else `identity`.
    pub fn partial_result(
        &self,
        code: &mut Code<'_>,
        write: &Write,
        resumes: &Guard,
        identity: Scalar,
    ) -> Value {
        let value = match (self.destination(code, write), code.undecided([resumes.clone()])) {
            (Some(mut access), Some(open)) => {
                access.guards.extend(open);
                self.read(code, &access, identity, Reuse::Forbidden)
            }
            _ => code.constant(identity, None),
        };
        code.spread(value, self.lane_count())
    }

    /// Stores `value` where `write` goes, or leaves that to `later` if its lanes lie apart.
    pub fn store(&self, code: &mut Code<'_>, write: &Write, value: Value, later: &mut Vec<Strided>) {
        let Some(access) = self.destination(code, write) else { return };
        let put = |code: &mut Code<'_>, access: &Access<'_>, value: Value| {
            let (mut operands, offset) = access.storage.place(code, &access.address);
            operands.push(value);
            operands.extend(self.mask(code, &access.guards));
            code.effect(loops::Store { offset }, &operands);
        };
        match self.lanes {
            None => put(code, &access, value),
            Some(lanes) if access.address.stride(lanes.symbol) == Some(1) => {
                let vector = code.spread(value, Some(lanes.count));
                put(code, &Access { address: lanes.pick(&access.address, 0), ..access }, vector);
            }
            Some(lanes)
                if !access.guards.iter().any(|guard| self.varies(guard))
                    && let Some(stride) = access.address.stride(lanes.symbol) =>
            {
                let (first, vector) = (lanes.pick(&access.address, 0), code.spread(value, Some(lanes.count)));
                later.push(Strided {
                    memory: access.storage.memory,
                    mask: self.mask(code, &access.guards),
                    first,
                    stride,
                    lanes: lanes.count,
                    vector,
                });
            }
            Some(lanes) => {
                for lane in 0..lanes.count {
                    if let Some(access) = self.in_lane(code, &access, lane) {
                        let element = code.lane(value, lane);
                        put(code, &access, element);
                    }
                }
            }
        }
    }

    /// Computes and stores the values of all of the nest's writes.
    pub fn write_all(&mut self, code: &mut Code<'_>, later: &mut Vec<Strided>) {
        let nest = self.nest;
        let live: Vec<_> = nest
            .writes
            .iter()
            .filter_map(|write| Some((write, self.undecided(code, &write.guards)?)))
            .collect();
        // Source order keeps the fewest values alive. But a check must know which write it is made for.
        let checks = nest.exprs.iter().any(|expr| matches!(expr, Expr::Check { .. }));
        let mut needed = nest.needed_for(live.iter().map(|(write, _)| write.value));
        for (write, guards) in live {
            if checks {
                (needed, self.live) = (nest.needed_for([write.value]), guards);
                self.values.fill(None);
            }
            self.compute(code, &needed, write.value);
            let value = self.value(code, write.value);
            self.store(code, write, value, later);
        }
    }
}

/// Whether a load may take the value of an equal, earlier one. A nest writes none of the buffers that it reads.
#[derive(Clone, Copy, PartialEq)]
enum Reuse {
    Allowed,
    Forbidden,
}
