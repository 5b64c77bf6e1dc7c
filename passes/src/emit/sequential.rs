//! The loops of scans, scatters and sorts.

use dnnc_dialects::graph::shape::resized;
use dnnc_dialects::loops;
use dnnc_dialects::scalar::{Check, Function};
use dnnc_dialects::tensor::{ArgSort, Scan, Scatter};
use dnnc_ir::{AffineExpr, BufferType, DType, Interval, Value};

use super::code::Code;
use super::storage::Storage;
use crate::stage::{Sequential, out_of_range};

/// Emits an op, given the storage of its operands and then of its result.
pub(super) fn emit(code: &mut Code<'_>, op: &Sequential, storages: &[Storage<'_>]) {
    match (op, storages) {
        (Sequential::Scan(op), [input, output]) => scan(code, op, input, output),
        (Sequential::ArgSort(op), [input, output]) => sort(code, op, input, output),
        (Sequential::Scatter(op), [data, indices, updates, output]) => {
            scatter(code, op, [data, indices, updates], output)
        }
        _ => unreachable!("the op's inference has counted its operands"),
    }
}

fn replaced(index: &[AffineExpr], axis: usize, position: AffineExpr) -> Vec<AffineExpr> {
    [&index[..axis], &[position], &index[axis + 1..]].concat()
}

/// Visits every index of a shape, in order.
fn for_each(
    code: &mut Code<'_>,
    shape: &[usize],
    outer: &[AffineExpr],
    body: &dyn Fn(&mut Code<'_>, &[AffineExpr]),
) {
    let Some(&size) = shape.get(outer.len()) else { return body(code, outer) };
    code.repeat(size, &[], |code, position, _| {
        for_each(code, shape, &[outer, &[position]].concat(), body);
        Vec::new()
    });
}

fn scan(code: &mut Code<'_>, op: &Scan, input: &Storage<'_>, output: &Storage<'_>) {
    let (shape, dtype) = (&input.buffer.shape, input.buffer.dtype);
    code.parallel(&resized(shape, op.axis, 1), |code, line| {
        let identity = code.constant(op.combiner.identity(dtype.accumulator()), None);
        code.repeat(shape[op.axis], &[identity], |code, position, total| {
            let index = replaced(line, op.axis, position);
            let element = input.get(code, index.clone());
            let element = code.apply(Function::Cast(dtype.accumulator()), &[element]);
            let total = code.apply(op.combiner.function(), &[total[0], element]);
            let rounded = code.apply(Function::Cast(dtype), &[total]);
            output.set(code, index, rounded);
            vec![total]
        });
    });
}

/// One task, since updates to the same row must keep their order.
fn scatter(
    code: &mut Code<'_>,
    op: &Scatter,
    [data, indices, updates]: [&Storage<'_>; 3],
    output: &Storage<'_>,
) {
    let shape = &data.buffer.shape;
    code.parallel(&[], |code, _| {
        for_each(code, shape, &[], &|code, index| {
            let element = data.get(code, index.to_vec());
            output.set(code, index.to_vec(), element);
        });
        for_each(code, &indices.buffer.shape, &[], &|code, update| {
            let row = indices.get(code, update.to_vec());
            let [zero, end] = [0, shape[0] as i64].map(|bound| code.constant(bound, None));
            let sides = [code.apply(Function::Le, &[zero, row]), code.apply(Function::Lt, &[row, end])];
            let inside = code.apply(Function::And, &sides);
            let message = out_of_range(shape[0]);
            let row = code.op(Check { message }, &[row, inside]);
            let row = code.variable(row, Interval::below(shape[0].max(2)));
            for_each(code, &updates.buffer.shape, update, &|code, index| {
                let (mut element, target) =
                    (updates.get(code, index.to_vec()), replaced(index, 0, row.clone()));
                if let Some(combiner) = op.combiner {
                    let old = output.get(code, target.clone());
                    element = code.apply(combiner.function(), &[old, element]);
                }
                output.set(code, target, element);
            });
        });
    });
}

/// A bottom-up merge sort of positions, between the two halves of a scratch buffer.
fn sort(code: &mut Code<'_>, op: &ArgSort, input: &Storage<'_>, output: &Storage<'_>) {
    let len = input.buffer.shape[op.axis];
    code.parallel(&resized(&input.buffer.shape, op.axis, len.min(1)), |code, line| {
        let scratch = code.alloc(BufferType { dtype: DType::I64, len: 2 * len });
        let sorter = Sorter { op, input, line, scratch, len };
        code.repeat(len, &[], |code, at, _| {
            let position = code.integer(&at);
            sorter.put(code, 0, &at, position);
            Vec::new()
        });
        let passes = len.next_power_of_two().ilog2() as usize;
        (0..passes).for_each(|pass| sorter.merge_runs(code, pass));
        code.repeat(len, &[], |code, at, _| {
            let position = sorter.take(code, passes, &at);
            output.set(code, replaced(line, op.axis, at), position);
            Vec::new()
        });
    });
}

/// The sort of one line.
struct Sorter<'a> {
    op: &'a ArgSort,
    input: &'a Storage<'a>,
    line: &'a [AffineExpr],
    scratch: Value,
    len: usize,
}

impl Sorter<'_> {
    /// Where the positions that pass number `pass` reads begin.
    fn half(&self, pass: usize) -> i64 {
        (pass % 2 * self.len) as i64
    }

    fn take(&self, code: &mut Code<'_>, pass: usize, at: &AffineExpr) -> Value {
        let at = code.index(at);
        code.fresh(loops::Load { offset: self.half(pass), lanes: None, fill: None }, &[self.scratch, at])
    }

    fn put(&self, code: &mut Code<'_>, pass: usize, at: &AffineExpr, position: Value) {
        let at = code.index(at);
        code.effect(loops::Store { offset: self.half(pass) }, &[self.scratch, at, position]);
    }

    /// The position at a cursor, and its element. A cursor past the end gives the last, which is then not used.
    fn peek(&self, code: &mut Code<'_>, pass: usize, cursor: Value) -> [Value; 2] {
        let last = code.index(&(self.len as i64 - 1).into());
        let cursor = code.apply(Function::Min, &[cursor, last]);
        let cursor = code.variable(cursor, Interval::below(self.len));
        let position = self.take(code, pass, &cursor);
        let along = code.variable(position, Interval::below(self.len));
        [position, self.input.get(code, replaced(self.line, self.op.axis, along))]
    }

    /// Whether `a` sorts strictly before `b`, with NaN as the greatest.
    fn precedes(&self, code: &mut Code<'_>, a: Value, b: Value) -> Value {
        let (lesser, greater) = if self.op.descending { (b, a) } else { (a, b) };
        let only_nan =
            [code.apply(Function::Eq, &[lesser, lesser]), code.apply(Function::Ne, &[greater, greater])];
        let either = [code.apply(Function::Lt, &[lesser, greater]), code.apply(Function::And, &only_nan)];
        code.apply(Function::Or, &either)
    }

    /// Merges each pair of sorted runs of `2^pass` positions.
    fn merge_runs(&self, code: &mut Code<'_>, pass: usize) {
        let run = 1 << pass;
        code.repeat(self.len.div_ceil(2 * run), &[], |code, pair, _| {
            let [start, middle, end] = [0, 1, 2].map(|runs| {
                let bounds = [(pair.clone() * 2 + runs) * run as i64, (self.len as i64).into()]
                    .map(|bound| code.index(&bound));
                code.apply(Function::Min, &bounds)
            });
            let out = code.symbol(Interval::below(self.len));
            code.for_loop(out, [start, end], &[start, middle], |code, cursors| {
                let [[left, a], [right, b]] = [0, 1].map(|side| self.peek(code, pass, cursors[side]));
                let wins = [code.apply(Function::Lt, &[cursors[1], end]), self.precedes(code, b, a)];
                let reasons =
                    [code.apply(Function::Le, &[middle, cursors[0]]), code.apply(Function::And, &wins)];
                let from_right = code.apply(Function::Or, &reasons);
                let position = code.apply(Function::Select, &[from_right, right, left]);
                self.put(code, pass + 1, &AffineExpr::dim(out), position);
                let one = code.index(&1.into());
                let next = [0, 1].map(|side| code.apply(Function::Add, &[cursors[side], one]));
                [[cursors[0], next[0]], [next[1], cursors[1]]]
                    .map(|[then, otherwise]| code.apply(Function::Select, &[from_right, then, otherwise]))
                    .into()
            });
            Vec::new()
        });
    }
}
