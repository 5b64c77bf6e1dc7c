//! The loops of a reduction whose bounds are data, as those over a sparse matrix's rows are.

use dnnc_dialects::scalar::Function;
use dnnc_dialects::tensor::LoopKind;
use dnnc_ir::{AffineExpr, DType, Interval, Value};

use super::code::Code;
use super::nest::{NestEmitter, Place};
use crate::stage::ExprId;

/// Bounds on the counter of the next loop along an axis, known only at run time.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub axis: usize,
    pub bounds: [Value; 2],
}

impl NestEmitter<'_> {
    /// The bounds that data gives a loop, if it has any. They need not lie within its extent.
    pub(super) fn limits(&self, code: &mut Code<'_>, depth: usize, place: &Place<'_>) -> Option<[Value; 2]> {
        let axis = self.levels[depth].axis;
        match self.nest.reduction.as_ref().and_then(|reduction| reduction.bounds) {
            Some(bounds) if self.axes[axis][..] == [self.nest.parallel] => {
                Some(bounds.map(|bound| self.bound(code, bound, place)))
            }
            _ => place.limits.filter(|limits| limits.axis == axis).map(|limits| limits.bounds),
        }
    }

    fn bound(&self, code: &mut Code<'_>, bound: ExprId, place: &Place<'_>) -> Value {
        let value = self.point(code, place, None).value(code, bound);
        let value = code.apply(Function::Cast(DType::I64), &[value]);
        code.as_index(value)
    }

    /// The place of a task, if its loop cuts the rows of a ragged reduction. The pieces then have equal work
    /// rather than equal length: each task finds its own by bisection, counting a row as one more step.
    pub(super) fn balanced<'a>(
        &self,
        code: &mut Code<'_>,
        depth: usize,
        place: &Place<'a>,
        task: &AffineExpr,
    ) -> Option<Place<'a>> {
        let (level, ragged) = (&self.levels[depth], self.nest.ragged()?);
        let loops = self.levels.iter().filter(|other| other.axis == level.axis);
        let kinds: Vec<LoopKind> = loops.map(|level| level.kind).collect();
        if self.is_grouped
            || *self.axes[level.axis] != ragged.rows
            || kinds != [LoopKind::Parallel, LoopKind::Serial]
        {
            return None;
        }
        let (rows, steps) = (place.pieces[level.axis].len, self.nest.extents[ragged.iterator]);
        let start = self.nest.reduction.as_ref()?.bounds?[0];
        let work_before = |code: &mut Code<'_>, row: Value| {
            let mut at = place.clone();
            at.pieces[level.axis].origin = code.variable(row, Interval::below(rows));
            let (start, ends) =
                (self.bound(code, start, &at), [0, steps as i64].map(|end| code.index(&end.into())));
            let start = code.apply(Function::Max, &[start, ends[0]]);
            let start = code.apply(Function::Min, &[start, ends[1]]);
            code.apply(Function::Add, &[start, row])
        };
        // Whatever the data, the row found never falls as the task's number rises, so each row is in one piece.
        let first_row = |task: AffineExpr| {
            let wanted = code.index(&(task * (steps + rows) as i64).floor_div(level.trips as i64));
            let [none, one, all] = [0, 1, rows as i64].map(|count| code.index(&count.into()));
            (0..=rows.ilog2()).rev().fold(none, |found, bit| {
                let stride = code.index(&(1 << bit).into());
                let further = code.apply(Function::Add, &[found, stride]);
                let further = code.apply(Function::Min, &[further, all]);
                let last = code.apply(Function::Sub, &[further, one]);
                let work = work_before(code, last);
                let is_short = code.apply(Function::Lt, &[work, wanted]);
                code.apply(Function::Select, &[is_short, further, found])
            })
        };
        let bounds = [task.clone(), task.clone() + 1].map(first_row);
        Some(Place { limits: Some(Limits { axis: level.axis, bounds }), ..place.clone() })
    }
}
