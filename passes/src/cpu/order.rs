//! Chooses a nest's tile and the order of the loops around it, and which of them run in parallel.

use dnnc_dialects::tensor::{Loop, LoopKind, Schedule};

use super::space::Space;
use super::tile::{self, Tile};
use super::traffic::{self, Residence};
use super::{CpuTarget, PHASE_CYCLES};
use crate::stage::Buffer;

/// How many of the tiles that issue fastest are tried with every loop order.
const TILES_TRIED: usize = 2;
/// Each thread should have about this many tasks, so that a slow one can be helped.
const TASKS_PER_THREAD: usize = 12;
/// A task should take at least this long, or waking a thread and moving its data cost more than it saves.
const MIN_TASK_CYCLES: f64 = 5000.0;
/// The cycles that storing an accumulator and loading it again take.
const RESUME_CYCLES: f64 = 3.0;
/// A reduction loop this short is unrolled.
const MAX_UNROLLED: usize = 4;

/// Small panels of weights are prefetched at least this far ahead.
const AHEAD_BYTES: f64 = 2048.0;
/// Smaller weights than this are not worth the instructions that prefetch them.
const MIN_PREFETCHED_BYTES: usize = 32 << 10;

/// A loop, as an axis and a step.
pub(super) type Step = (usize, usize);

/// The loops of a nest, all of them serial, and one thread's time in them.
pub(super) struct Order {
    tile: Option<Tile>,
    outer: Vec<Step>,
    /// The loop that prefetches, and how many iterations ahead.
    pub prefetch: Option<(Step, usize)>,
    pub cycles: f64,
}

/// The schedule of a nest that runs by itself, and its time.
pub(super) fn schedule(cpu: &CpuTarget, space: &Space<'_>) -> (Schedule, f64) {
    let extents: Vec<usize> = space.axes.iter().map(|axis| axis.extent).collect();
    let order = best(cpu, space, &extents, cpu.threads, &Residence::usual);
    let wanted =
        ((order.cycles * cpu.threads as f64 / MIN_TASK_CYCLES) as usize).min(cpu.threads * TASKS_PER_THREAD);
    let divisible = divisible(space, &order.outer);
    let (parallel, mut outer) = split_tasks(&extents, divisible, if cpu.threads > 1 { wanted } else { 1 });
    outer.extend(&order.outer[divisible.len()..]);
    let tasks = parallel.into_iter().map(|step| to_loop(space, LoopKind::Parallel, step)).collect();
    (Order { outer, ..order }.schedule(space, &extents, tasks), PHASE_CYCLES + order.cycles)
}

/// The best loops over these extents of the axes, when `threads` divide the outermost among them.
pub(super) fn best(
    cpu: &CpuTarget,
    space: &Space<'_>,
    extents: &[usize],
    threads: usize,
    residence: &dyn Fn(&Buffer) -> Residence,
) -> Order {
    let plain = || Order {
        tile: None,
        outer: space.positions(false).map(|axis| (axis, 1)).collect(),
        prefetch: None,
        cycles: 1.0,
    };
    if extents.contains(&0) {
        return plain();
    }
    let mut best: Option<Order> = None;
    for (tile, issue) in tile::ranked(cpu, space, extents).into_iter().take(TILES_TRIED) {
        let depth = reduction_chunk(cpu, space, extents, tile);
        for outer in outer_orders(space, extents, tile, depth) {
            let passes = depth
                .filter(|depth| outer.contains(depth))
                .map_or(1, |(axis, step)| extents[axis].div_ceil(step));
            let points: usize = space.positions(false).map(|axis| extents[axis]).product();
            let issue = issue + ((passes - 1) * points / tile.lanes) as f64 * RESUME_CYCLES;
            let (own, share) = one_thread(extents, divisible(space, &outer), threads);
            let loops = [&outer[..], &reduction_loops(space, extents, Some(tile))].concat();
            let prefetch = prefetching(cpu, space, extents, &loops, residence);
            let cycles = traffic::misses(cpu, space, &own, &loops, residence)
                .overlapped(issue * share, prefetch.is_some());
            if best.as_ref().is_none_or(|best| cycles < 0.999 * best.cycles) {
                best = Some(Order { tile: Some(tile), outer, prefetch, cycles });
            }
        }
    }
    best.unwrap_or_else(plain)
}

/// The orders worth trying for the loops over parallel axes.
///
/// In a matrix product, either a few rows stay near while all the columns pass, or a few columns stay
/// while the rows pass. Either way, what passes may be cut into chunks that fit a cache. So may the
/// reduction, by `depth`.
fn outer_orders(space: &Space<'_>, extents: &[usize], tile: Tile, depth: Option<Step>) -> Vec<Vec<Step>> {
    let is_row = |axis: usize| tile.rows.is_some_and(|(rows, _)| rows == axis);
    let others = space.positions(false).filter(|&axis| axis != tile.axis && !is_row(axis));
    let rows: Vec<Step> = others.map(|axis| (axis, 1)).chain(tile.rows).collect();
    if space.axes[tile.axis].reduced {
        return vec![rows];
    }
    let columns = (tile.axis, tile.width());
    let chunks = |(axis, step): Step| {
        let counts = std::iter::successors(Some(2usize), |count| Some(count * 2));
        let sizes = counts
            .map(move |count| extents[axis].div_ceil(step).div_ceil(count))
            .take_while(|&steps| steps > 1);
        sizes.filter(|_| space.nest.reduction.is_some()).map(move |steps| (axis, steps * step))
    };
    let mut orders = vec![[&rows[..], &[columns]].concat()];
    // Along an axis that every operand of a product follows, nothing is reused, so it goes outermost.
    let factors = || space.streams.iter().filter(|stream| stream.in_term);
    let is_batch =
        |&&(axis, _): &&Step| factors().count() > 1 && factors().all(|stream| stream.axes & 1 << axis != 0);
    for (position, &row) in rows.iter().enumerate().skip(rows.iter().take_while(is_batch).count()) {
        let (outside, inside) = rows.split_at(position);
        orders.push([outside, &[columns], inside].concat());
        orders.extend(chunks(row).map(|chunk| [outside, &[chunk, columns], inside].concat()));
        orders.extend(chunks(columns).map(|chunk| [outside, &[chunk], inside, &[columns]].concat()));
        if let Some(depth) = depth {
            let wholes = [(row.0, extents[row.0])].into_iter().chain(chunks(row));
            for rows in wholes {
                let groups = [(tile.axis, extents[tile.axis])].into_iter().chain(chunks(columns).take(3));
                orders.extend(groups.map(|group| [outside, &[rows, group, depth, columns], inside].concat()));
            }
        }
    }
    orders
}

/// A chunk of the reduction, if the whole is so deep that one tile's operands would crowd the second-level cache.
fn reduction_chunk(cpu: &CpuTarget, space: &Space<'_>, extents: &[usize], tile: Tile) -> Option<Step> {
    let (reduction, (_, rows)) = (space.nest.reduction.as_ref()?, tile.rows?);
    let depth: usize = space.positions(true).map(|axis| extents[axis]).product();
    let crowding =
        ((tile.width() + rows) * depth * reduction.dtype.size()) as f64 / (cpu.l2_capacity() / 4.0);
    // Partial results wait in the result itself.
    let can_resume =
        space.streams.iter().all(|stream| !stream.is_write || stream.buffer.dtype == reduction.dtype);
    let axis =
        space.positions(true).max_by_key(|&axis| extents[axis]).filter(|_| crowding > 1.0 && can_resume)?;
    let chunks = (2.0 * crowding).ceil() as usize;
    let step = extents[axis]
        .div_ceil(chunks.next_power_of_two())
        .next_multiple_of(space.axes[axis].period.unwrap_or(16));
    (step < extents[axis]).then_some((axis, step))
}

/// The loops over reduced axes. A blocked axis is walked block by block, as it is stored.
fn reduction_loops(space: &Space<'_>, extents: &[usize], tile: Option<Tile>) -> Vec<Step> {
    let lanes = tile.filter(|tile| space.axes[tile.axis].reduced).map(|tile| (tile.axis, tile.width()));
    let scalar = || space.positions(true).filter(|&axis| lanes.is_none_or(|(vector, _)| vector != axis));
    let blocks = scalar()
        .filter_map(|axis| Some((axis, space.axes[axis].period.filter(|&period| period < extents[axis])?)));
    blocks.chain(scalar().map(|axis| (axis, 1))).chain(lanes).collect()
}

/// The loop that should prefetch the weights, and how many iterations ahead: the one whose iterations each
/// reuse a panel of them. Weights that are read only once are a plain stream, which the hardware follows better.
fn prefetching(
    cpu: &CpuTarget,
    space: &Space<'_>,
    extents: &[usize],
    loops: &[Step],
    residence: &dyn Fn(&Buffer) -> Residence,
) -> Option<(Step, usize)> {
    let weights = space.streams.iter().find(|stream| stream.packed && stream.in_term)?;
    let (element, walks) = (weights.buffer.dtype.size(), |axis: usize| weights.axes & 1 << axis != 0);
    if residence(weights.buffer) == Residence::L2
        || weights.buffer.stored_len() * element < MIN_PREFETCHED_BYTES
    {
        return None;
    }
    let mut pieces = extents.to_vec();
    let (mut innermost, mut reused) = (None, None);
    for &(axis, step) in loops {
        let trips = pieces[axis].div_ceil(step);
        pieces[axis] = pieces[axis].min(step);
        if trips > 1 && !walks(axis) {
            reused = innermost;
        } else if trips > 1 {
            let panel: usize =
                (0..pieces.len()).filter(|&axis| walks(axis)).map(|axis| pieces[axis]).product();
            innermost = Some(((axis, step), (panel * element) as f64));
        }
    }
    let (step, panel) = reused?;
    (2.0 * panel <= cpu.l2_capacity()).then_some((step, (AHEAD_BYTES / panel).ceil() as usize))
}

/// The outer loops that could run in parallel: those outside every part of the reduction.
fn divisible<'s>(space: &Space<'_>, outer: &'s [Step]) -> &'s [Step] {
    &outer[..outer.iter().position(|&(axis, _)| space.axes[axis].reduced).unwrap_or(outer.len())]
}

/// The extents that the busiest thread walks, and its share of the work.
pub(super) fn one_thread(extents: &[usize], outer: &[Step], threads: usize) -> (Vec<f64>, f64) {
    let mut own: Vec<f64> = extents.iter().map(|&extent| extent as f64).collect();
    let mut pieces = extents.to_vec();
    let (mut left, mut tasks, mut full_tasks) = (threads as f64, 1, 1.0);
    for &(axis, step) in outer {
        let trips = pieces[axis].div_ceil(step).max(1);
        own[axis] /= left.min(trips as f64);
        left /= left.min(trips as f64);
        tasks = trips.saturating_mul(tasks);
        full_tasks *= (pieces[axis] as f64 / step as f64).max(1.0);
        pieces[axis] = pieces[axis].min(step);
    }
    // Among many tasks the short ones even out. Among few, the busiest thread has only whole ones.
    let even =
        (1.0 + 0.5 * (threads - 1) as f64 / tasks.min(threads * TASKS_PER_THREAD) as f64) / threads as f64;
    (own, if tasks >= 4 * threads { even } else { (tasks.div_ceil(threads) as f64 / full_tasks).min(1.0) })
}

/// Divides the outer loops into parallel ones that make about `wanted` tasks, and the rest.
fn split_tasks(extents: &[usize], outer: &[Step], wanted: usize) -> (Vec<Step>, Vec<Step>) {
    let mut pieces = extents.to_vec();
    let mut tasks = 1;
    for (position, &(axis, step)) in outer.iter().enumerate() {
        let (trips, missing) = (pieces[axis].div_ceil(step), wanted.div_ceil(tasks.max(1)));
        if 2 * tasks > wanted {
            return (outer[..position].to_vec(), outer[position..].to_vec());
        }
        if trips >= 2 * missing {
            // A count that divides spares the code for a short last task.
            let most = trips / missing;
            let group =
                (most.div_ceil(3)..=most).rev().find(|group| trips.is_multiple_of(*group)).unwrap_or(most);
            return ([&outer[..position], &[(axis, step * group)]].concat(), outer[position..].to_vec());
        }
        (pieces[axis], tasks) = (pieces[axis].min(step), tasks * trips);
    }
    (outer.to_vec(), Vec::new())
}

pub(super) fn to_loop(space: &Space<'_>, kind: LoopKind, (axis, step): Step) -> Loop {
    Loop::new(kind, space.axes[axis].iterators.clone(), step)
}

impl Order {
    /// The whole schedule: `loops`, which make the tasks, and then these down to the lanes.
    pub fn schedule(&self, space: &Space<'_>, extents: &[usize], mut loops: Vec<Loop>) -> Schedule {
        let reduction = reduction_loops(space, extents, self.tile);
        // An axis that the tasks walk a position at a time needs no further loop.
        let is_open = |&&(axis, _): &&Step| {
            extents[axis] > 1
                || !loops.iter().any(|level| level.axis == space.axes[axis].iterators && level.step == 1)
        };
        let serial: Vec<Step> = self.outer.iter().chain(&reduction).filter(is_open).copied().collect();
        loops.extend(serial.into_iter().map(|step| to_loop(space, LoopKind::Serial, step)));
        if let Some(((axis, step), distance)) = self.prefetch
            && let Some(level) =
                loops.iter_mut().rfind(|level| level.axis == space.axes[axis].iterators && level.step == step)
        {
            level.prefetch = distance;
        }
        if let Some(&(axis, 1)) =
            reduction.last().filter(|(axis, _)| extents[*axis] <= MAX_UNROLLED && !space.axes[*axis].guarded)
        {
            loops.pop();
            loops.push(to_loop(space, LoopKind::Unroll, (axis, 1)));
        }
        if let Some(tile) = self.tile {
            loops.extend(tile.rows.map(|(axis, _)| to_loop(space, LoopKind::Unroll, (axis, 1))));
            loops.push(to_loop(space, LoopKind::Vector, (tile.axis, tile.lanes)));
        }
        Schedule { loops }
    }
}
