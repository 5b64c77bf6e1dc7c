//! Removes guards from the inner loops, by cutting and clipping the loops around them.
//!
//! Padding is never stored. Along an axis of the register tile, the few iterations at the borders get
//! code of their own, in which each guard is decided when compiling. Along other axes, the reduction
//! loop's bounds leave out the taps in the padding. Whatever remains is masked, which is slow but right.
//! A group masks everything: its items must all run the same code, and a GPU masks cheaply.

use dnnc_ir::{AffineExpr, Interval};

use super::code::Code;
use super::nest::{NestEmitter, Place};
use crate::stage::Guard;

/// The most iterations of one loop that get code of their own.
const MAX_PEELED: i64 = 8;

/// Consecutive iterations of a loop that share their code.
pub(super) struct Segment {
    first: i64,
    end: i64,
    /// How much of the axis each covers.
    pub len: usize,
}

impl Segment {
    pub fn range(&self) -> Interval {
        Interval { low: self.first, high: self.end - 1 }
    }
}

/// A bound on a loop's counter that makes a guard hold.
pub(super) struct Clip {
    pub guard: Guard,
    /// The least value if `is_lower`, and else one past the greatest.
    pub bound: AffineExpr,
    pub is_lower: bool,
}

impl Clip {
    /// Solves a guard for a counter in which it is linear.
    fn solve(guard: Guard, counter: usize) -> Option<Self> {
        let stride = guard.stride(counter).filter(|&stride| stride != 0)?;
        let quotient = (guard.clone() - AffineExpr::dim(counter) * stride).floor_div(stride.abs());
        Some(Self { guard, bound: if stride > 0 { -quotient } else { quotient + 1 }, is_lower: stride > 0 })
    }
}

impl NestEmitter<'_> {
    /// Divides a loop into border iterations, an interior, and a last iteration that is short.
    pub(super) fn segments(&self, code: &mut Code<'_>, depth: usize, place: &Place<'_>) -> Vec<Segment> {
        let level = &self.levels[depth];
        let (len, step) = (place.pieces[level.axis].len, level.step);
        let whole = (len / step) as i64;
        let (first, end) = self.interior(code, depth, place, whole);
        let (first, end) = if first + (whole - end) > MAX_PEELED { (0, whole) } else { (first, end) };
        let single = |at: i64| Segment { first: at, end: at + 1, len: step };
        let interior = Some(Segment { first, end, len: step }).filter(|_| first < end);
        let short = Some(Segment { len: len % step, ..single(whole) }).filter(|short| short.len > 0);
        (0..first).map(single).chain(interior).chain((end..whole).map(single)).chain(short).collect()
    }

    /// Of a loop's first `count` iterations, those in which no guard on the tile can fail.
    fn interior(&self, code: &mut Code<'_>, depth: usize, place: &Place<'_>, count: i64) -> (i64, i64) {
        let tiled = |iterator: &usize| {
            self.levels[self.tile..].iter().any(|level| self.axes[level.axis].contains(iterator))
        };
        let mut guards = self.nest.guards().filter(|guard| guard.dims().iter().any(tiled)).peekable();
        if count < 2 || self.is_grouped || guards.peek().is_none() {
            return (0, count);
        }
        let counter = code.symbol(Interval::below(count as usize));
        let inner = place.within(&self.levels[depth], AffineExpr::dim(counter), self.levels[depth].step);
        let (mut first, mut end) = (0, count);
        for Clip { guard, bound, is_lower } in self.solve(code, guards, &inner, counter) {
            // With another loop's counter in it, a guard would stay undecided in the peeled code too.
            if guard.dims().iter().all(|&variable| !code.has_value(variable)) {
                let Interval { low, high } = code.range(&bound);
                (first, end) = if is_lower { (first.max(high), end) } else { (first, end.min(low)) };
            }
        }
        if first < end { (first, end) } else { (count, count) }
    }

    /// The bounds on a reduction loop that leave out points which the reduction's guards would.
    pub(super) fn clips(&self, code: &mut Code<'_>, inner: &Place<'_>, counter: usize) -> Vec<Clip> {
        let guards = self.nest.reduction.iter().flat_map(|reduction| &reduction.guards);
        let mut clips = self.solve(code, guards, inner, counter);
        clips.retain(|clip| clip.bound.dims().iter().all(|&variable| code.has_value(variable)));
        clips
    }

    /// Solves for `counter` those guards that are undecided over all the points inside `inner`.
    fn solve<'g>(
        &self,
        code: &mut Code<'_>,
        guards: impl Iterator<Item = &'g Guard>,
        inner: &Place<'_>,
        counter: usize,
    ) -> Vec<Clip> {
        let anywhere = |piece: &super::nest::Piece| {
            AffineExpr::dim(code.symbol(Interval::below(piece.len))) + &piece.origin
        };
        let positions: Vec<AffineExpr> = inner.pieces.iter().map(anywhere).collect();
        let iterators = self.iterators(code, positions);
        let guards = guards.map(|guard| code.simplify(&guard.compose(&iterators)));
        guards
            .filter(|guard| code.decide(guard) != Some(true))
            .filter_map(|guard| Clip::solve(guard, counter))
            .collect()
    }
}
