//! Prices a nest's schedule on a GPU, in the cycles of one compute unit.
//!
//! A unit runs items in *warps* of 32. Four things can limit it: issuing instructions; the first-level cache and local
//! memory, which give one line a cycle; the traffic behind them; and, where it holds too few warps to hide it, latency.
//! The rates are those of an NVIDIA H100's unit, and other GPUs' are in much the same proportions.

use dnnc_dialects::tensor::{LoopKind, Schedule};

use super::{GpuTarget, ROW_PADDING, VECTOR_LANES, WARP};
use crate::space::{AxisSet, Space, Stream};

/// The warps that issue an instruction in one cycle.
const ISSUE_WIDTH: f64 = 4.0;
/// What a unit holds at one time.
const RESIDENT_ITEMS: f64 = 2048.0;
const RESIDENT_GROUPS: f64 = 32.0;
const REGISTERS: f64 = 65536.0;
/// The most registers that an item gets, and those that it needs besides its accumulators and its loads.
const ITEM_REGISTERS: f64 = 255.0;
const BASE_REGISTERS: f64 = 24.0;
/// The first-level cache gives lines, and memory behind it sectors.
const LINE_BYTES: f64 = 128.0;
const SECTOR_BYTES: f64 = 32.0;
/// Bytes a cycle: from the second-level cache to a unit that has it alone, and each unit's share of it and of memory.
const LINK_RATE: f64 = 64.0;
const CACHE_RATE: f64 = 22.0;
const MEMORY_RATE: f64 = 11.0;
/// The cycles of a load from global memory, of a barrier, and of starting a group.
const LATENCY: f64 = 450.0;
const BARRIER_CYCLES: f64 = 40.0;
const GROUP_CYCLES: f64 = 30.0;
/// How many loads of a sparse product's panel an item waits for together.
const LOADS_IN_FLIGHT: f64 = 6.0;
/// The instructions that find an item's place, that make one turn of a loop, and that copy a vector to local memory.
const SETUP_INSTRUCTIONS: f64 = 30.0;
const LOOP_INSTRUCTIONS: f64 = 6.0;
const COPY_INSTRUCTIONS: f64 = 14.0;

/// What a schedule takes.
pub(super) struct Price {
    pub cycles: f64,
    pub items: usize,
    /// No less than the local memory that the nest itself allocates.
    pub local_bytes: usize,
}

/// How a schedule shares out one axis.
#[derive(Clone, Copy)]
struct Share {
    items: f64,
    /// How many of those items are in one warp, and the distance from one to the next.
    in_warp: f64,
    pitch: usize,
    /// The turns that an item's loops make along it, and the points of each turn.
    turns: f64,
    copies: f64,
    /// How many of those points are neighbours.
    run: usize,
    /// What a tile in local memory covers of it.
    staged: f64,
    /// The depth of its last loop.
    depth: usize,
}

/// What one warp does, in all.
#[derive(Default)]
struct Effort {
    instructions: f64,
    /// The cycles of the first-level cache and of local memory.
    lines: f64,
    /// The bytes that its whole group moves to and from the second-level cache.
    traffic: f64,
    registers: f64,
    local_bytes: f64,
}

pub(super) struct Model<'a> {
    gpu: &'a GpuTarget,
    space: &'a Space<'a>,
    /// For each stream, whether each factor reads it.
    factors: Vec<[bool; 2]>,
    reduced: AxisSet,
}

/// A schedule, axis by axis.
struct Shape {
    shares: Vec<Share>,
    groups: f64,
    items: f64,
    /// Which factors are in local memory, how often it is filled, and whether that is done ahead.
    local: [bool; 2],
    fills: f64,
    prefetches: bool,
}

impl Shape {
    fn product(&self, axes: AxisSet, of: impl Fn(&Share) -> f64) -> f64 {
        self.shares
            .iter()
            .enumerate()
            .filter(|(axis, _)| axes >> axis & 1 == 1)
            .map(|(_, share)| of(share))
            .product()
    }

    fn warps(&self) -> f64 {
        (self.items / WARP as f64).ceil()
    }

    /// How often an item evaluates what depends on `axes`, inside the loops over `scope`.
    fn count(&self, scope: AxisSet, axes: AxisSet) -> f64 {
        self.product(scope, |share| share.turns) * self.product(scope & axes, |share| share.copies)
    }
}

impl<'a> Model<'a> {
    pub fn new(gpu: &'a GpuTarget, space: &'a Space<'a>) -> Self {
        let nest = space.nest;
        let needed: Vec<Vec<bool>> =
            nest.term_factors().into_iter().map(|factor| nest.needed_for([factor])).collect();
        let reads = |stream: &Stream<'_>, factor: usize| {
            let mut loads =
                nest.accesses().filter(|access| access.buffer == stream.id).filter_map(|access| access.load);
            stream.in_term && needed.get(factor).is_some_and(|needed| loads.any(|load| needed[load]))
        };
        let factors = space.streams.iter().map(|stream| [0, 1].map(|factor| reads(stream, factor))).collect();
        Self { gpu, space, factors, reduced: space.positions(true).fold(0, |set, axis| set | 1 << axis) }
    }

    fn shape(&self, schedule: &Schedule) -> Shape {
        let Space { nest, axes, ragged, .. } = self.space;
        let one = Share {
            items: 1.0,
            in_warp: 1.0,
            pitch: 0,
            turns: 1.0,
            copies: 1.0,
            run: 1,
            staged: 1.0,
            depth: 0,
        };
        let mut shape = Shape {
            shares: vec![one; axes.len()],
            groups: 1.0,
            items: 1.0,
            local: [false; 2],
            fills: 1.0,
            prefetches: false,
        };
        let staged = schedule.loops.iter().position(|level| level.is_staged());
        let trips = schedule.trips(nest.parallel, &nest.extents);
        for (depth, (level, trips)) in schedule.loops.iter().zip(trips).enumerate().rev() {
            let axis = axes
                .iter()
                .position(|axis| axis.iterators == level.axis)
                .expect("the space has the schedule's axes");
            let count = ragged
                .filter(|ragged| ragged.axis == axis)
                .map_or(trips as f64, |ragged| ragged.mean)
                .max(1.0);
            let lanes = if level.kind == LoopKind::Vector { level.step } else { 1 };
            let share = &mut shape.shares[axis];
            match level.kind {
                LoopKind::Shared | LoopKind::Parallel => shape.groups *= count,
                LoopKind::Serial => share.turns *= count,
                LoopKind::Unroll | LoopKind::Vector => share.copies *= count * lanes as f64,
                LoopKind::Item => {
                    share.in_warp *= count.min(WARP as f64 / shape.items).max(1.0);
                    share.pitch = if share.pitch == 0 { level.step } else { share.pitch };
                    (share.items, shape.items) = (share.items * count, shape.items * count);
                }
            }
            if share.depth == 0 {
                share.depth = depth + 1;
                share.run =
                    if matches!(level.kind, LoopKind::Unroll | LoopKind::Vector) { trips * lanes } else { 1 };
            }
            match staged {
                Some(staged) if depth > staged => share.staged *= count * lanes as f64,
                Some(_) if level.kind == LoopKind::Serial => shape.fills *= count,
                _ => {}
            }
            if level.is_staged() {
                (shape.local, shape.prefetches) = (level.local, level.prefetch > 0);
            }
        }
        shape
    }

    pub fn price(&self, schedule: &Schedule) -> Price {
        let (shape, space) = (self.shape(schedule), self.space);
        let (parallel, bytes) = (!self.reduced, space.element_bytes() as f64);
        let turns = shape.product(AxisSet::MAX, |share| share.turns);
        let (cells, team) =
            (shape.product(parallel, |share| share.copies), shape.product(self.reduced, |share| share.items));
        let mut effort = Effort {
            instructions: SETUP_INSTRUCTIONS + LOOP_INSTRUCTIONS * turns,
            registers: BASE_REGISTERS + cells * bytes / 4.0,
            ..Effort::default()
        };
        for work in &space.work {
            let scope = if work.in_term { AxisSet::MAX } else { parallel };
            effort.instructions += (work.cost + work.lane_cost) * shape.count(scope, work.axes);
        }
        // How often an item must wait for global memory.
        let mut waits = 0.0f64;
        for (stream, factors) in space.streams.iter().zip(&self.factors) {
            if factors.iter().zip(shape.local).any(|(&reads, is_local)| reads && is_local) {
                self.add_staged(&shape, stream, &mut effort);
            } else {
                self.add_direct(&shape, stream, &mut effort);
                waits = waits.max(
                    if stream.in_term { turns } else { 1.0 } * if stream.indirect == 0 { 1.0 } else { 1.5 },
                );
            }
        }
        if space.ragged.is_some() {
            // A few loads are in flight at a time, be they a part of one turn's or those of several short turns.
            waits *= (shape.product(self.reduced, |share| share.copies) / LOADS_IN_FLIGHT).max(0.25);
        }
        let mut chain = effort.instructions * if cells < 4.0 { 3.0 } else { 1.5 } + waits * LATENCY;
        if shape.local.contains(&true) {
            let fetching = shape.fills * LATENCY;
            chain = if shape.prefetches { chain.max(fetching) + LATENCY } else { chain + fetching };
            chain += 2.0 * shape.fills * BARRIER_CYCLES;
        }
        if team > 1.0 {
            effort.instructions += 3.0 * cells;
            effort.lines += 2.0 * cells;
            effort.local_bytes += shape.items * cells * bytes;
            chain += 2.0 * BARRIER_CYCLES + 4.0 * cells * team.min(32.0);
        }
        let cycles = self.cycles(&shape, &effort, chain);
        Price { cycles, items: shape.items as usize, local_bytes: effort.local_bytes as usize }
    }

    /// The time of all groups, where one alone would take `chain`.
    fn cycles(&self, shape: &Shape, effort: &Effort, chain: f64) -> f64 {
        let (units, threads) = (self.gpu.units as f64, shape.warps() * WARP as f64);
        let registers = effort.registers.min(ITEM_REGISTERS).min(REGISTERS / threads);
        let by_local = 4.0 * self.gpu.local_bytes as f64 / effort.local_bytes.max(1.0);
        let resident = (REGISTERS / registers / threads)
            .min(RESIDENT_ITEMS / threads)
            .min(RESIDENT_GROUPS)
            .min(by_local);
        let (per_unit, spills) = ((shape.groups / units).ceil(), (effort.registers / registers).powi(2));
        let buffers =
            self.space.streams.iter().map(|stream| stream.buffer.stored_len() * stream.buffer.dtype.size());
        // The run ends with a row that is longer than the mean, by about three standard deviations.
        let longest_row = self.space.ragged.map_or(0.0, |ragged| 3.0 / ragged.mean.max(1.0).sqrt());
        let limits = [
            per_unit * (GROUP_CYCLES + spills * shape.warps() * effort.instructions / ISSUE_WIDTH),
            per_unit * spills * shape.warps() * effort.lines,
            effort.traffic * (per_unit / LINK_RATE).max(shape.groups / units / CACHE_RATE),
            buffers.map(|bytes| bytes as f64).sum::<f64>().min(effort.traffic * shape.groups)
                / units
                / MEMORY_RATE,
            ((per_unit / resident.floor().max(1.0)).ceil() + longest_row) * chain,
        ];
        // They overlap, but never wholly.
        limits.iter().map(|limit| limit.powi(2)).sum::<f64>().sqrt()
    }

    /// The axes that a stream depends on. Stored blocks differ from one row to the next.
    fn axes(&self, stream: &Stream<'_>) -> AxisSet {
        let ragged = self.space.ragged.filter(|ragged| stream.axes >> ragged.axis & 1 == 1);
        stream.axes | ragged.map_or(0, |ragged| ragged.rows)
    }

    /// The axis along which a stream's address moves least, and by how many elements.
    fn fastest(&self, shape: &Shape, stream: &Stream<'_>) -> Option<(usize, f64)> {
        let axes = (0..shape.shares.len()).filter(|&axis| stream.axes >> axis & 1 == 1);
        if stream.packed {
            return axes.max_by_key(|&axis| shape.shares[axis].depth).map(|axis| (axis, 1.0));
        }
        let steps = axes.map(|axis| (axis, self.space.step(stream, axis))).filter(|&(_, step)| step > 0);
        steps.min_by_key(|&(_, step)| step).map(|(axis, step)| (axis, step as f64))
    }

    /// Whether a stream can be moved a vector at a time along an axis that it is contiguous in.
    fn is_aligned(&self, stream: &Stream<'_>, axis: usize) -> bool {
        let iterators = self.space.axes[axis].iterators.iter().rev();
        let mut row = 1;
        for &iterator in iterators {
            if !stream.packed && stream.steps[iterator] != row {
                break;
            }
            row *= self.space.nest.extents[iterator] as u64;
        }
        [row, stream.address.offset().unsigned_abs()]
            .iter()
            .all(|count| count.is_multiple_of(VECTOR_LANES as u64))
    }

    /// The bytes that a group reads of a stream, if it reads `span` neighbours along the fastest axis at a time.
    fn footprint(&self, shape: &Shape, stream: &Stream<'_>, scope: AxisSet, span: f64) -> f64 {
        let (axes, size) = (self.axes(stream) & scope, stream.buffer.dtype.size() as f64);
        let covered = |axes| shape.product(axes, |share| share.items * share.turns * share.copies);
        // Rows that pick the same column find it in the cache.
        let picking = self
            .space
            .ragged
            .filter(|_| stream.indirect != 0)
            .map_or(0, |ragged| ragged.rows | 1 << ragged.axis);
        let (picks, choices) = (covered(axes & picking), stream.choices as f64);
        let distinct = if picking == 0 { 1.0 } else { choices * (1.0 - (-picks / choices).exp()) };
        let step = self.fastest(shape, stream).map_or(1.0, |(_, step)| step);
        let waste = (SECTOR_BYTES / size).min(step.max(SECTOR_BYTES / size / span));
        covered(axes & !picking) * distinct * size * waste
    }

    fn add_direct(&self, shape: &Shape, stream: &Stream<'_>, effort: &mut Effort) {
        let scope = if stream.in_term { AxisSet::MAX } else { !self.reduced };
        let (axes, size) = (self.axes(stream), stream.buffer.dtype.size() as f64);
        let (mut lanes, mut adjacent, mut apart, mut span) = (1.0, 1.0, 1.0, 1.0);
        if let Some((axis, step)) = self.fastest(shape, stream) {
            let share = &shape.shares[axis];
            if step == 1.0 && share.run.is_multiple_of(VECTOR_LANES) && self.is_aligned(stream, axis) {
                lanes = VECTOR_LANES as f64;
            }
            (adjacent, apart) = (share.in_warp, step * (share.pitch as f64).max(lanes));
            span = share.items * share.turns * share.copies;
        }
        // How many blocks of that size one access of a warp touches.
        let touched = |block: f64| {
            let along = (adjacent * apart * size / block).ceil().min(adjacent);
            along * shape.product(axes, |share| share.in_warp) / adjacent
        };
        let accesses = stream.count as f64 * shape.count(scope, axes) / lanes;
        effort.instructions +=
            accesses * if self.space.axes.iter().any(|axis| axis.guarded) { 4.0 } else { 1.5 };
        effort.lines += accesses * touched(LINE_BYTES).max(lanes / 2.0);
        effort.traffic += match stream.is_write {
            true => {
                accesses * touched(SECTOR_BYTES) * SECTOR_BYTES * shape.warps()
                    / shape.product(self.reduced, |share| share.items)
            }
            false => self.footprint(shape, stream, scope, span) * (stream.count as f64).sqrt(),
        };
        if !stream.is_write {
            effort.registers +=
                (stream.count as f64 * shape.product(axes & scope, |share| share.copies)).min(32.0);
        }
    }

    fn add_staged(&self, shape: &Shape, stream: &Stream<'_>, effort: &mut Effort) {
        let size = self.space.element_bytes() as f64;
        let own = (0..shape.shares.len()).filter(|&axis| stream.axes >> axis & 1 == 1);
        let Some(inner) = own.max_by_key(|&axis| shape.shares[axis].depth) else { return };
        let (source, step) = self.fastest(shape, stream).unwrap_or((inner, 1.0));
        let vector = |applies: bool| if applies { VECTOR_LANES as f64 } else { 1.0 };

        let (elements, span) =
            (shape.product(stream.axes, |share| share.staged), shape.shares[source].staged);
        let lanes = vector(step == 1.0 && self.is_aligned(stream, source));
        let copies = (elements / lanes / shape.items).ceil();
        let stores = if source == inner { 1.0 } else { 2.0 };
        let lines = WARP as f64 * lanes / (LINE_BYTES / size / step).min(span).max(1.0);
        effort.instructions += shape.fills * copies * COPY_INSTRUCTIONS;
        effort.lines += shape.fills * copies * (lines + lanes * stores);
        effort.traffic += self.footprint(shape, stream, AxisSet::MAX, span);
        effort.registers += copies * lanes + shape.product(stream.axes & !self.reduced, |share| share.copies);
        effort.local_bytes += elements * size * (1.0 + ROW_PADDING as f64 / shape.shares[inner].staged);

        let lanes = vector(shape.shares[inner].run.is_multiple_of(VECTOR_LANES));
        let reads = shape.count(AxisSet::MAX, stream.axes) / lanes;
        effort.instructions += reads;
        effort.lines += reads
            * (shape.product(stream.axes, |share| share.in_warp) * lanes * size / LINE_BYTES)
                .max(lanes / 2.0)
                .ceil();
    }
}
