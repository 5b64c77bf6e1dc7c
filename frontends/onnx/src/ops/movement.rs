//! Operators that cut, join and pad.

use dnnc_dialects::graph::Slice;
use dnnc_dialects::graph::build::Expr;
use dnnc_ir::{DType, Result, Scalar};

use crate::{Node, Rule};

pub(super) fn rules() -> Vec<Rule> {
    vec![
        Rule::new("Concat", 4, "inputs*", concat).attributes("axis"),
        Rule::multiple("Split", 2, "input split?", split).known("split").attributes("axis num_outputs split"),
        Rule::new("Slice", 1, "data starts? ends? axes? steps?", slice)
            .known("starts ends axes steps")
            .attributes("starts ends axes"),
        Rule::new("Pad", 2, "data pads? constant_value? axes?", pad)
            .known("pads axes")
            .attributes("mode pads value"),
        Rule::new("CenterCropPad", 18, "input_data shape", center_crop_pad).known("shape").attributes("axes"),
        Rule::new("Trilu", 14, "input k?", trilu).attributes("upper"),
        Rule::new("ReverseSequence", 10, "input sequence_lens", reverse_sequence)
            .attributes("batch_axis time_axis"),
    ]
}

fn concat<'g>(node: &Node<'g>) -> Result<Expr<'g>> {
    let axis = node.to_axis(node.required("axis", Node::optional_int)?, node.operand(0)?.rank())?;
    node.graph().concat(axis, &node.operands()?)
}

fn split<'g>(node: &Node<'g>) -> Result<Vec<Expr<'g>>> {
    let (x, parts) = (node.operand(0)?, node.result_count());
    let axis = node.axis(0, x.rank())?;
    let size = x.size(axis)?;
    let sizes = match node.ints_at(1)?.filter(|sizes| !sizes.is_empty()) {
        Some(sizes) => node.to_sizes("split", &sizes)?,
        None if node.opset() < 18 => vec![size / parts; parts],
        None => {
            node.require(
                node.count("num_outputs")?.unwrap_or(parts) == parts,
                "'num_outputs' is not the number of results",
            )?;
            let each = size.div_ceil(parts);
            (0..parts).map(|part| each.min(size.saturating_sub(part * each))).collect()
        }
    };
    node.require(
        sizes.len() == parts && sizes.iter().sum::<usize>() == size,
        format_args!("cannot split an axis of size {size} into {parts} parts of sizes {sizes:?}"),
    )?;
    let mut end = 0;
    let part = |size| {
        end += size;
        x.slice(axis, end - size..end)
    };
    sizes.into_iter().map(part).collect()
}

/// The axes that an operand names, or else the first `count`.
fn axes_or_first(node: &Node<'_>, axes: Option<Vec<i64>>, count: usize) -> Result<Vec<usize>> {
    node.to_axes(&axes.unwrap_or_else(|| (0..count as i64).collect()), node.operand(0)?.rank())
}

fn slice<'g>(node: &Node<'g>) -> Result<Expr<'g>> {
    let x = node.operand(0)?;
    let (starts, ends) =
        node.ints_at(1)?.zip(node.ints_at(2)?).ok_or_else(|| node.error("'starts' or 'ends' is missing"))?;
    let axes = axes_or_first(node, node.ints_at(3)?, starts.len())?;
    let steps = node.ints_at(4)?.unwrap_or_else(|| vec![1; starts.len()]);
    node.require(
        [ends.len(), axes.len(), steps.len()] == [starts.len(); 3],
        "'starts', 'ends', 'axes' and 'steps' differ in length",
    )?;
    node.require(!steps.contains(&0), "a step is 0")?;

    let whole = Slice { starts: vec![0; x.rank()], sizes: x.shape(), steps: vec![1; x.rank()] };
    let mut slice = whole.clone();
    for (entry, &axis) in axes.iter().enumerate() {
        let (extent, step) = (whole.sizes[axis] as i64, steps[entry]);
        let counted = |at: i64| if at < 0 { at + extent } else { at };
        let (start, end) = (counted(starts[entry]), counted(ends[entry]));
        let (start, distance) = match step {
            _ if extent == 0 => (0, 0),
            1.. => (start.clamp(0, extent), end.clamp(0, extent) - start.clamp(0, extent)),
            _ => (start.clamp(0, extent - 1), start.clamp(0, extent - 1) - end.clamp(-1, extent - 1)),
        };
        let size = (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
        slice.sizes[axis] = size;
        slice.starts[axis] = if size > 0 { start as usize } else { 0 };
        slice.steps[axis] = if size > 1 { step } else { 1 };
    }
    if slice == whole { Ok(x) } else { x.apply(slice) }
}

/// Which position of an axis of `size` the padding at `at` repeats.
type Repeat = fn(i64, i64) -> i64;

fn pad<'g>(node: &Node<'g>) -> Result<Expr<'g>> {
    let mut x = node.operand(0)?;
    let pads = node.ints_at(1)?.ok_or_else(|| node.error("'pads' is missing"))?;
    let axes = axes_or_first(node, node.ints_at(3)?, x.rank())?;
    node.require(
        pads.len() == 2 * axes.len(),
        format_args!("'pads' must have {} entries, but has {}", 2 * axes.len(), pads.len()),
    )?;
    let repeat = node.choice::<Option<Repeat>>(
        "mode",
        &[
            ("constant", None),
            ("edge", Some(|at, size| at.clamp(0, size - 1))),
            ("wrap", Some(i64::rem_euclid)),
            (
                "reflect",
                Some(|at, size| size - 1 - (at.rem_euclid((2 * size - 2).max(1)) - (size - 1)).abs()),
            ),
        ],
    )?;

    let (mut low, mut high) = (vec![0; x.rank()], vec![0; x.rank()]);
    for (entry, &axis) in axes.iter().enumerate() {
        let (before, after, size) = (pads[entry], pads[axes.len() + entry], x.size(axis)? as i64);
        let padded = node.to_size("the padded size", size.saturating_add(before).saturating_add(after))?;
        // Negative padding crops, and does so first.
        let (start, end) =
            (before.saturating_neg().clamp(0, size), size.saturating_add(after).clamp(0, size));
        x = x.slice(axis, start as usize..end as usize)?;
        low[axis] = (before.max(0) as usize).min(padded);
        high[axis] = padded - low[axis] - x.size(axis)?;
    }
    let Some(repeat) = repeat else { return pad_constant(node, x, &low, &high) };
    for axis in (0..x.rank()).filter(|&axis| low[axis] + high[axis] > 0) {
        let size = x.size(axis)?;
        node.require(size > 0, format_args!("axis {axis} has no elements to repeat"))?;
        let source = |at| repeat(at as i64 - low[axis] as i64, size as i64);
        x = x.gather(axis, node.graph().tabulate(DType::I64, &[low[axis] + size + high[axis]], source)?)?;
    }
    Ok(x)
}

fn pad_constant<'g>(node: &Node<'g>, x: Expr<'g>, low: &[usize], high: &[usize]) -> Result<Expr<'g>> {
    if node.optional(2).is_none_or(|value| value.count() == 0) {
        return x.pad(low, high, Scalar::from_f64(x.dtype(), node.float("value", 0.0)?));
    }
    let value = node.scalar(2)?;
    if let Some(value) = node.constant(value) {
        return x.pad(low, high, value.get(0));
    }
    let inside = node.graph().splat(&x.shape(), true.into())?.pad(low, high, false.into())?;
    inside.select(x.pad(low, high, Scalar::zero(x.dtype()))?, value)
}

fn center_crop_pad<'g>(node: &Node<'g>) -> Result<Expr<'g>> {
    let mut x = node.operand(0)?;
    let axes = axes_or_first(node, node.ints("axes")?.map(<[i64]>::to_vec), x.rank())?;
    node.shaped(1, &[axes.len()])?;
    for (axis, wanted) in axes.into_iter().zip(node.to_sizes("shape", &node.known_ints(1)?)?) {
        let size = x.size(axis)?;
        let change = wanted.abs_diff(size);
        x = if wanted < size {
            x.strided(axis, change / 2, wanted, 1)?
        } else {
            x.pad_axis(axis, change / 2, change.div_ceil(2), Scalar::zero(x.dtype()))?
        };
    }
    Ok(x)
}

/// For each element of a matrix, its column less its row.
pub(super) fn diagonals<'g>(node: &Node<'g>, rows: usize, columns: usize) -> Result<Expr<'g>> {
    node.graph().iota(columns)? - node.graph().iota(rows)?.unsqueeze(1)?
}

fn trilu<'g>(node: &Node<'g>) -> Result<Expr<'g>> {
    let x = node.operand(0)?;
    let last = x.rank().max(2) - 1;
    let diagonals = diagonals(node, x.size(last - 1)?, x.size(last)?)?;
    let k = if node.optional(1).is_some() { node.scalar(1)? } else { diagonals.like(0)? };
    if node.int("upper", 1)? != 0 { diagonals.ge(k)? } else { diagonals.le(k)? }.select(x, 0)
}

fn reverse_sequence<'g>(node: &Node<'g>) -> Result<Expr<'g>> {
    let (x, graph) = (node.operand(0)?, node.graph());
    let axes = node.to_axes(&[node.int("time_axis", 0)?, node.int("batch_axis", 1)?], x.rank().min(2))?;
    let (steps, batch) = (x.size(axes[0])?, x.size(axes[1])?);
    let (time, lengths) =
        (graph.iota(steps)?.unsqueeze(1)?, check_range(node.shaped(1, &[batch])?, steps + 1)?);
    let source = time.lt(lengths)?.select(((lengths - 1)? - time)?, time)?;
    let rows = ((source * batch)? + graph.iota(batch)?)?;
    x.move_axis(axes[0], 0)?.merge(0..2)?.gather(0, rows)?.move_axis(0, axes[0])
}

/// Checks when running that integers are from 0 to `limit - 1`, and gives them as `i64`.
pub(super) fn check_range(numbers: Expr<'_>, limit: usize) -> Result<Expr<'_>> {
    let numbers = numbers.cast(DType::I64)?;
    // A negative index would count from the end, so it is moved out of range.
    numbers.lt(0)?.select(i64::MIN, numbers)?.wrap_index(limit)
}
