//! Passes the factors of a reduction's term through local memory.
//!
//! At each iteration of the loop that asks for it, the items of a group evaluate a factor once at every point that
//! the iteration needs of it, whatever that takes: a window with padding, a conversion, a prologue. The loops
//! further in read the values back.

use dnnc_dialects::loops;
use dnnc_dialects::scalar::Function;
use dnnc_ir::{AffineExpr, BufferType, Value};

use super::code::Code;
use super::nest::{NestEmitter, Piece, Place};
use super::point::Point;
use crate::gpu::{ROW_PADDING, VECTOR_LANES};
use crate::stage::{ExprId, Reduction, steps};

/// What one iteration needs of a factor, in local memory.
pub(super) struct Tile {
    pub factor: ExprId,
    memory: Value,
    /// The axes that the factor depends on, outermost in its own memory first, each with its stride in the tile.
    axes: Vec<(usize, usize)>,
    /// How many neighbours along the last of them an item takes at once.
    lanes: usize,
}

/// One element or vector of a tile that an item copies.
struct Share {
    /// Its position along each of [`Tile::axes`], from the tile's start.
    offsets: Vec<AffineExpr>,
    lanes: usize,
    /// Its number, subtracted from the last: an item for which that is negative has nothing to copy.
    spare: AffineExpr,
}

impl NestEmitter<'_> {
    /// Allocates the tiles.
    pub(super) fn tiles(&self, code: &mut Code<'_>) -> Vec<Tile> {
        let staged = self.levels.iter().enumerate().find(|(_, level)| level.local.contains(&true));
        let Some((depth, level)) = staged else { return Vec::new() };
        let factors = self.nest.term_factors().into_iter().zip(level.local).filter(|&(_, is_local)| is_local);
        factors.map(|(factor, _)| self.tile_of(code, factor, depth)).collect()
    }

    fn tile_of(&self, code: &mut Code<'_>, factor: ExprId, depth: usize) -> Tile {
        let nest = self.nest;
        // A check must know whether its point is left out.
        let guards =
            nest.reduction.iter().filter(|_| !nest.checks_for(factor).is_empty()).flat_map(|sum| &sum.guards);
        let matters =
            |&at: &usize| nest.depends_on([factor], at) || guards.clone().any(|guard| guard.uses(at));
        let mut axes: Vec<usize> =
            (0..self.axes.len()).filter(|&axis| self.axes[axis].iter().any(matters)).collect();
        // The tile is in the order in which it is read.
        axes.sort_by_key(|&axis| self.levels.iter().rposition(|level| level.axis == axis));

        let needed = nest.needed_for([factor]);
        let loads = nest.accesses().filter(|access| access.load.is_some_and(|load| needed[load]));
        let buffer = |id: usize| &self.buffers[id];
        let main = loads.max_by_key(|access| buffer(access.buffer).stored_len());
        let address = main.map(|access| access.address(buffer(access.buffer), nest)).unwrap_or_default();
        let (steps, last) =
            (steps(&address, nest.extents.len()), |axis: usize| self.axes[axis][self.axes[axis].len() - 1]);
        let mut source = axes.clone();
        let len = |axis: usize| self.longest_piece(axis, depth + 1);
        source.sort_by_key(|&axis| {
            (len(axis) > 1 && steps[last(axis)] > 0, std::cmp::Reverse(steps[last(axis)]))
        });
        let is_aligned = |&axis: &usize| {
            let rest = (address.clone() - AffineExpr::dim(last(axis))).modulo(VECTOR_LANES as i64);
            nest.extents[last(axis)].is_multiple_of(VECTOR_LANES)
                && rest.simplify(&nest.ranges()).as_constant() == Some(0)
        };
        let lanes = if source.last().is_some_and(is_aligned) { VECTOR_LANES } else { 1 };

        let (mut strides, mut size) = (vec![0; self.axes.len()], 1);
        for (position, &axis) in axes.iter().rev().enumerate() {
            strides[axis] = size;
            // Items that write down a column would otherwise all meet in one bank.
            size *= len(axis) + if position == 0 && source.last() != Some(&axis) { ROW_PADDING } else { 0 };
        }

        let dtype = nest.reduction.as_ref().expect("only a reduction has factors").dtype;
        let memory = code.local(BufferType { dtype, len: size });
        Tile { factor, memory, axes: source.into_iter().map(|axis| (axis, strides[axis])).collect(), lanes }
    }

    /// Emits the loop at `depth`, which fills the tiles at each iteration. If it prefetches, it carries the next
    /// iteration's values in registers, so that they arrive while this one computes.
    pub(super) fn staged_loop(
        &self,
        code: &mut Code<'_>,
        depth: usize,
        place: &Place<'_>,
        mut accumulators: Vec<Value>,
        reduction: &Reduction,
    ) -> Vec<Value> {
        let (level, limits, count) =
            (&self.levels[depth], self.limits(code, depth, place), accumulators.len());
        // A row that is empty has no iteration to fetch, so fetching must be harmless.
        let is_harmless = place.group.tiles.iter().all(|tile| self.nest.checks_for(tile.factor).is_empty());
        for segment in self.segments(code, depth, place) {
            let range = segment.range();
            let ahead = level.prefetch > 0 && is_harmless && range.low < range.high;
            let fetch_at = |code: &mut Code<'_>, iteration: Value, last: Value| {
                if !ahead {
                    return Vec::new();
                }
                let iteration = code.apply(Function::Min, &[iteration, last]);
                let iteration = code.variable(iteration, range);
                self.fetch(code, &place.within(level, iteration, segment.len), reduction)
            };
            let (bounds, last) = (code.bounds(range, limits), code.index(&range.high.into()));
            accumulators.extend(fetch_at(code, bounds[0], last));
            let counter = code.symbol(range);
            accumulators = code.for_loop(counter, bounds, &accumulators, |code, carried| {
                let mut inner = place.within(level, AffineExpr::dim(counter), segment.len);
                let (sums, fetched) = carried.split_at(count);
                let fetched = if ahead { fetched.to_vec() } else { self.fetch(code, &inner, reduction) };
                fill(code, &inner, &fetched);
                code.barrier();
                let following = code.index(&(AffineExpr::dim(counter) + 1));
                let next = fetch_at(code, following, last);
                inner.staged = inner.pieces.iter().map(|piece| piece.origin.clone()).collect();
                let sums = self.run_loops(code, depth + 1, &inner, sums.to_vec(), reduction);
                code.barrier();
                [sums, next].concat()
            });
            accumulators.truncate(count);
        }
        accumulators
    }

    /// Evaluates the running item's shares of all tiles.
    fn fetch(&self, code: &mut Code<'_>, place: &Place<'_>, reduction: &Reduction) -> Vec<Value> {
        let mut values = Vec::new();
        for tile in &place.group.tiles {
            let needed = self.nest.needed_for([tile.factor]);
            for share in tile.shares(code, place) {
                let mut at = place.clone();
                for (&(axis, _), offset) in tile.axes.iter().zip(share.offsets) {
                    at.pieces[axis] = Piece { origin: offset + &place.pieces[axis].origin, len: share.lanes };
                }
                let mut point = self.point(code, &at, tile.axes.last().map(|&(axis, _)| axis));
                let guards =
                    reduction.guards.iter().filter(|_| !self.nest.checks_for(tile.factor).is_empty());
                point.live = guards.map(|guard| code.simplify(&guard.compose(&point.iterators))).collect();
                point.compute(code, &needed, tile.factor);
                let value = point.value(code, tile.factor);
                values.push(code.spread(value, point.lane_count()));
            }
        }
        values
    }

    /// Gives a point the values of the factors that are in local memory.
    pub(super) fn read_tiles(&self, code: &mut Code<'_>, place: &Place<'_>, point: &mut Point<'_>) {
        let vector = self.vector_level().map(|level| level.axis);
        for tile in &place.group.tiles {
            let offsets =
                tile.axes.iter().map(|&(axis, _)| place.pieces[axis].origin.clone() - &place.staged[axis]);
            let (position, offset) = tile.place(code, offsets);
            let lanes =
                point.lane_count().filter(|_| tile.axes.iter().any(|&(axis, _)| Some(axis) == vector));
            let load = loops::Load { offset, lanes, fill: None };
            point.values[tile.factor] = Some(code.op(load, &[tile.memory, position]));
        }
    }
}

impl Tile {
    /// The position and the offset of an element, given its distance from the tile's start along each axis.
    fn place(&self, code: &mut Code<'_>, offsets: impl Iterator<Item = AffineExpr>) -> (Value, i64) {
        let terms = offsets.zip(&self.axes).map(|(offset, &(_, stride))| offset * stride as i64);
        let address = code.simplify(&terms.fold(AffineExpr::default(), |sum, term| sum + term));
        (code.index(&(address.clone() - address.offset())), address.offset())
    }

    /// What the running item copies. Neighbouring items take neighbouring elements of the source.
    fn shares(&self, code: &Code<'_>, place: &Place<'_>) -> Vec<Share> {
        let mut shape: Vec<usize> = self.axes.iter().map(|&(axis, _)| place.pieces[axis].len).collect();
        let lanes =
            if shape.last().is_some_and(|len| len.is_multiple_of(self.lanes)) { self.lanes } else { 1 };
        shape.last_mut().into_iter().for_each(|len| *len /= lanes);
        let count: usize = shape.iter().product();
        let share = |first: usize| {
            let number = place.group.item.clone() + first as i64;
            // An item with nothing to copy evaluates some other point, which is as safe as that one's own item finds it.
            let mut offsets = number.modulo(count as i64).delinearize(&shape);
            offsets.last_mut().into_iter().for_each(|offset| *offset = offset.clone() * lanes as i64);
            let offsets = offsets.iter().map(|offset| code.simplify(offset)).collect();
            Share { offsets, lanes, spare: -number + (count as i64 - 1) }
        };
        (0..count).step_by(place.group.size).map(share).collect()
    }
}

/// Stores what [`NestEmitter::fetch`] gave.
fn fill(code: &mut Code<'_>, place: &Place<'_>, values: &[Value]) {
    let mut values = values.iter().copied();
    for tile in &place.group.tiles {
        for (share, value) in tile.shares(code, place).into_iter().zip(&mut values) {
            let (position, offset) = tile.place(code, share.offsets.into_iter());
            let spare = code.undecided([share.spare]).expect("the first item has a share");
            let mask: Vec<Value> = spare.iter().map(|guard| code.holds(guard)).collect();
            let stride = tile.axes.last().map_or(1, |&(_, stride)| stride);
            for lane in 0..if stride == 1 { 1 } else { share.lanes } {
                let part = if stride == 1 { value } else { code.lane(value, lane) };
                let store = loops::Store { offset: offset + (lane * stride) as i64 };
                code.effect(store, &[&[tile.memory, position, part], &mask[..]].concat());
            }
        }
    }
}
