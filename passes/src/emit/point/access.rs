//! A point's loads and stores. How an address moves along the lanes decides what each becomes.

use dnnc_dialects::loops;
use dnnc_ir::{AffineExpr, Interval, Scalar, Value};

use super::Point;
use crate::emit::code::Code;
use crate::emit::storage::Storage;
use crate::emit::transpose::Strided;
use crate::stage::{BufferId, Guard, Load, Subscript, Write};

/// An access to memory, in the variables of the code being emitted.
struct Access<'a> {
    storage: &'a Storage<'a>,
    address: AffineExpr,
    guards: Vec<Guard>,
}

/// Whether a load may take the value of an equal, earlier one. A nest writes none of the buffers that it reads.
#[derive(Clone, Copy, PartialEq)]
enum Reuse {
    Allowed,
    Forbidden,
}

impl<'a> Point<'a> {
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

    pub(super) fn load(&mut self, code: &mut Code<'_>, load: &Load) -> Value {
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
}
