//! The register tile: start an accumulator for each of its points, run the reduction, and write the results.

use dnnc_dialects::loops;
use dnnc_dialects::scalar::{Combiner, Function};
use dnnc_dialects::tensor::LoopKind;
use dnnc_ir::{AffineExpr, Interval, Value};

use super::code::Code;
use super::nest::{Level, NestEmitter, Place};
use super::point::{Lanes, Point};
use super::transpose::{self, Strided};
use crate::stage::{Expr, Reduction};

impl NestEmitter<'_> {
    pub(super) fn emit_tile(&self, code: &mut Code<'_>, place: &Place<'_>) {
        let cells = self.cells(place);
        let Some(reduction) = &self.nest.reduction else {
            return self.store(code, &cells, |code, _, point, later| point.write_all(code, later));
        };
        let (write, identity) = (&self.nest.writes[0], reduction.combiner.identity(reduction.dtype));
        // Reduction loops outside the run give this tile only a part of the reduction to do.
        let parts = || {
            self.levels
                .iter()
                .filter(|level| level.reduces)
                .map(|level| (level.axis, &place.pieces[level.axis]))
        };
        let resumes = parts().fold(AffineExpr::from(-1), |done, (_, piece)| done + &piece.origin);
        let finishes = parts().fold(AffineExpr::default(), |slack, (axis, piece)| {
            slack + &piece.origin + (piece.len as i64 - self.longest_piece(axis, 0) as i64)
        });

        let (slots, slot_lanes) = self.slots(place);
        let mut accumulators = Vec::new();
        let mut earlier = Vec::new();
        for cell in &cells {
            let start =
                self.point(code, cell, self.parallel_axis()).partial_result(code, write, &resumes, identity);
            match self.reduced_lanes() {
                None => accumulators.push(start),
                Some(_) => accumulators.extend(vec![code.constant(identity, Some(slot_lanes)); slots]),
            }
            earlier.push(start);
        }
        let mut results = self.run_loops(code, self.run, place, accumulators, reduction);
        if self.reduced_lanes().is_some() {
            let gather =
                |(slots, earlier): (&[Value], Value)| across_lanes(code, reduction.combiner, slots, earlier);
            results = results.chunks(slots).zip(earlier).map(gather).collect();
        }

        self.across_items(code, place.group, (reduction.combiner, &results), |code, results| {
            let finish = |code: &mut Code<'_>| {
                self.store(code, &cells, |code, cell, point, later| {
                    point.reduced = Some(results[cell]);
                    point.write_all(code, later);
                })
            };
            code.branch(&[finishes], finish, |code| {
                self.store(code, &cells, |code, cell, point, later| {
                    point.store(code, write, results[cell], later)
                })
            });
        });
    }

    /// Lets `write` store at each cell, given its number, and then makes the stores that were left for later.
    fn store(
        &self,
        code: &mut Code<'_>,
        cells: &[Place<'_>],
        write: impl Fn(&mut Code<'_>, usize, &mut Point<'_>, &mut Vec<Strided>),
    ) {
        let mut later = Vec::new();
        for (number, cell) in cells.iter().enumerate() {
            let mut point = self.point(code, cell, self.parallel_axis());
            write(code, number, &mut point, &mut later);
        }
        transpose::store_all(code, later);
    }

    pub(super) fn vector_level(&self) -> Option<&Level> {
        self.levels.last().filter(|level| level.kind == LoopKind::Vector)
    }

    /// The vector loop, if it walks a parallel axis.
    pub(super) fn parallel_lanes(&self) -> Option<&Level> {
        self.vector_level().filter(|level| !level.reduces)
    }

    fn parallel_axis(&self) -> Option<usize> {
        self.parallel_lanes().map(|level| level.axis)
    }

    /// The vector loop, if it walks a reduced axis. Each of its vectors then has an accumulator, a *slot*.
    fn reduced_lanes(&self) -> Option<&Level> {
        self.vector_level().filter(|level| level.reduces)
    }

    /// How many slots a cell has, and how many lanes each.
    fn slots(&self, place: &Place<'_>) -> (usize, usize) {
        self.reduced_lanes().map_or((1, 1), |level| {
            let len = self.longest_piece(level.axis, self.levels.len() - 1).min(place.pieces[level.axis].len);
            (len.div_ceil(level.step), len.min(level.step))
        })
    }

    /// The iterations of the tile's loops over parallel axes.
    fn cells<'a>(&self, place: &Place<'a>) -> Vec<Place<'a>> {
        let levels = self.levels[self.tile..].iter().filter(|level| !level.reduces);
        levels.fold(vec![place.clone()], |cells, level| {
            cells.iter().flat_map(|cell| unrolled(level, cell)).collect()
        })
    }

    /// The point at the start of a place, with a lane for each position that is left of the axis `vector`.
    pub(super) fn point<'a>(
        &'a self,
        code: &mut Code<'_>,
        place: &'a Place<'a>,
        vector: Option<usize>,
    ) -> Point<'a> {
        let mut positions: Vec<AffineExpr> = place.pieces.iter().map(|piece| piece.origin.clone()).collect();
        let lanes = vector.filter(|&axis| place.pieces[axis].len > 1).map(|axis| {
            let count = place.pieces[axis].len;
            let symbol = code.symbol(Interval::below(count));
            positions[axis] = AffineExpr::dim(symbol) + &positions[axis];
            Lanes { symbol, count }
        });
        Point {
            nest: self.nest,
            storages: place.storages,
            origins: &place.origins,
            iterators: self.iterators(code, positions),
            lanes,
            live: Vec::new(),
            reduced: None,
            values: vec![None; self.nest.exprs.len()],
        }
    }

    pub(super) fn run_loops(
        &self,
        code: &mut Code<'_>,
        depth: usize,
        place: &Place<'_>,
        mut accumulators: Vec<Value>,
        reduction: &Reduction,
    ) -> Vec<Value> {
        if depth < self.tile && self.levels[depth].local.contains(&true) {
            return self.staged_loop(code, depth, place, accumulators, reduction);
        } else if depth < self.tile {
            return self.iterate(code, depth, place, accumulators, &|code, place, accumulators| {
                self.run_loops(code, depth + 1, place, accumulators, reduction)
            });
        }
        self.prefetch(code, place);
        let mut factors = self.nest.term_factors();
        factors.retain(|&factor| place.group.tiles.iter().all(|tile| tile.factor != factor));
        let (cells, needed) = (self.cells(place), self.nest.needed_for(factors));
        let slots = accumulators.len() / cells.len();
        for (cell, accumulators) in cells.iter().zip(accumulators.chunks_mut(slots)) {
            let vectors =
                self.reduced_lanes().map_or_else(|| vec![cell.clone()], |level| unrolled(level, cell));
            for (vector, accumulator) in vectors.iter().zip(accumulators) {
                let mut point = self.point(code, vector, self.vector_level().map(|level| level.axis));
                self.read_tiles(code, vector, &mut point);
                *accumulator = accumulate(code, &mut point, reduction, &needed, *accumulator);
            }
        }
        accumulators
    }
}

/// Every iteration of a loop.
fn unrolled<'a>(level: &Level, place: &Place<'a>) -> Vec<Place<'a>> {
    if level.kind == LoopKind::Item {
        return vec![place.of_item(level)];
    }
    let len = place.pieces[level.axis].len;
    let iteration =
        |at: usize| place.within(level, (at as i64).into(), level.step.min(len - at * level.step));
    (0..len.div_ceil(level.step)).map(iteration).collect()
}

/// Joins the reduction's term at a point to an accumulator.
fn accumulate(
    code: &mut Code<'_>,
    point: &mut Point<'_>,
    reduction: &Reduction,
    needed: &[bool],
    sum: Value,
) -> Value {
    let Some(live) = point.undecided(code, &reduction.guards) else { return sum };
    point.live = live;
    let (lanes, sum_lanes) = (point.lane_count(), code.ty(sum).lanes());
    let mask = point.mask(code, &point.live);
    if let Expr::Apply(Function::Mul, factors) = &point.nest.exprs[reduction.term]
        && reduction.combiner == Combiner::Add
        && lanes == sum_lanes
    {
        point.compute(code, needed, factors[0].max(factors[1]));
        let operands = [point.value(code, factors[0]), point.value(code, factors[1]), sum];
        let next = code.apply(Function::Fma, &operands);
        return mask.map_or(next, |mask| code.apply(Function::Select, &[mask, next, sum]));
    }
    point.compute(code, needed, reduction.term);
    let mut term = point.value(code, reduction.term);
    let identity = reduction.combiner.identity(reduction.dtype);
    if let Some(mask) = mask {
        let nothing = code.constant(identity, None);
        term = code.apply(Function::Select, &[mask, term, nothing]);
    }
    if let Some(width) = sum_lanes.filter(|_| lanes != sum_lanes) {
        // The last vector of a reduced axis may be short. The lanes that it lacks get the identity.
        let count = lanes.unwrap_or(1);
        let halves = [code.spread(term, Some(count)), code.constant(identity, Some(count))];
        term = code.op(loops::Shuffle { picks: (0..width).map(|lane| lane.min(count)).collect() }, &halves);
    }
    code.apply(reduction.combiner.function(), &[sum, term])
}

/// Combines every lane of the slots, and `earlier`.
fn across_lanes(code: &mut Code<'_>, combiner: Combiner, slots: &[Value], earlier: Value) -> Value {
    let joined =
        slots[1..].iter().fold(slots[0], |joined, &slot| code.apply(combiner.function(), &[joined, slot]));
    let total = code.op(loops::Reduce { combiner }, &[joined]);
    code.apply(combiner.function(), &[earlier, total])
}
