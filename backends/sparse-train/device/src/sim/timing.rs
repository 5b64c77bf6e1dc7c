//! SC's model of time. An instruction takes the longest of its array, post-processor and memory times.

mod tiles;

use dnnc_runtime::trace::{Clock, Span, Timeline};
use dnnc_runtime::{Counter, Layer, RunReport, Simulation};

use self::tiles::{Direction, Tiles, Work};
use super::{Operands, post};
use crate::{Hardware, Instruction, Operation, Plan, Role, Stage, TARGET};

/// The parts of the device that work side by side.
const UNITS: [&str; 3] = ["array", "post", "memory"];

pub(crate) struct Timing<'h> {
    hardware: &'h Hardware,
    simulation: Simulation,
    spans: Vec<Span>,
}

impl<'h> Timing<'h> {
    pub fn new(hardware: &'h Hardware) -> Self {
        let mut simulation = Simulation::new(hardware.elements() as u64);
        simulation.dense_cycles = Some(0);
        Self { hardware, simulation, spans: Vec::new() }
    }

    /// Counts an instruction that has just run.
    pub fn count(&mut self, instruction: &Instruction, plan: &Plan, operands: &Operands<'_, '_>) {
        let operation = &instruction.operation;
        let [array, dense_array] = self.array(operation, plan, operands);
        let (post, [bytes, dense_bytes]) =
            (self.post(operation, plan, operands), traffic(operation, operands));
        let moved = |bytes: u64| bytes.div_ceil(self.hardware.memory_bytes_per_cycle.into());
        let times = [array.cycles, post, moved(bytes)];
        let cycles = times.into_iter().fold(0, u64::max);
        let dense_cycles = dense_array.cycles.max(post).max(moved(dense_bytes));

        let mut counters = vec![("dense_cycles", Counter::Count(dense_cycles))];
        if operation.stage != Stage::Update {
            let operand = if operation.stage == Stage::Forward { Role::Input } else { Role::OutputGradient };
            let (part, whole) = (nonzeros(operands, operand), operands.entry(operand).len() as u64);
            counters.push(("density", Counter::Share { part, whole }));
        }
        let counts =
            [("dense_macs", dense_array.macs), ("memory_bytes", bytes), ("dense_memory_bytes", dense_bytes)];
        counters.extend(counts.map(|(name, count)| (name, Counter::Count(count))));

        let (start, name) = (self.simulation.cycles, instruction.name.as_str());
        let details = vec![("chain", operation.chain()), ("nodes", instruction.nodes.join(", "))];
        self.spans.push(Span { details, ..Span::new("instructions", name, start, cycles) });
        let busy = UNITS.into_iter().zip(times).filter(|&(_, time)| time > 0);
        self.spans.extend(busy.map(|(unit, time)| Span::new(unit, name, start, time)));

        let total = &mut self.simulation;
        total.dense_cycles = total.dense_cycles.map(|so_far| so_far + dense_cycles);
        total.push(Layer::new(name, &instruction.nodes, cycles, array.macs).with_counters(counters));
    }

    pub fn finish(self, timeline: bool) -> RunReport {
        let timeline =
            timeline.then(|| Timeline { name: TARGET.into(), clock: Clock::Cycles, spans: self.spans });
        RunReport::simulated(self.simulation, timeline)
    }

    /// The array's work as it is, and with nothing skipped.
    fn array(&self, operation: &Operation, plan: &Plan, operands: &Operands<'_, '_>) -> [Work; 2] {
        let (direction, operand, open) = match operation.stage {
            Stage::Forward => (Direction::Forward, Role::Input, None),
            Stage::Backward => {
                (Direction::Backward, Role::OutputGradient, unmasked(operation, plan, operands))
            }
            Stage::WeightGradient => {
                let open =
                    operands.floats(Role::OutputGradient).into_iter().map(|value| u8::from(value != 0.0));
                (Direction::Forward, Role::Input, Some(open.collect()))
            }
            Stage::Update => return Default::default(),
        };
        let tiles = Tiles::new(self.hardware, &plan.layer, direction);
        [tiles.sparse(&operands.floats(operand), open.as_deref()), tiles.dense()]
    }

    /// Each post-processor takes the elements of its own column's filters.
    fn post(&self, operation: &Operation, plan: &Plan, operands: &Operands<'_, '_>) -> u64 {
        let (layer, len) = (&plan.layer, |role| operands.entry(role).len());
        let (elements, filters) = match operation.stage {
            Stage::Forward => (layer.batch * layer.filters * layer.sweep.outputs(), layer.filters),
            Stage::Backward => (len(Role::InputGradient), layer.channels),
            Stage::WeightGradient => (len(Role::WeightGradient), layer.filters),
            Stage::Update => {
                let elements = len(Role::Weight) + if operation.bias { len(Role::Bias) } else { 0 };
                (elements, elements)
            }
        };
        let passes = 1 + usize::from(unpredicted(operation, operands).next().is_some());
        let each = filters.div_ceil(self.hardware.filters()) * elements.div_ceil(filters);
        (passes * each).div_ceil(self.hardware.post_elements_per_cycle as usize) as u64
    }
}

fn nonzeros(operands: &Operands<'_, '_>, role: Role) -> u64 {
    operands.floats(role).into_iter().filter(|&value| value != 0.0).count() as u64
}

/// For each of the array's sums in a backward instruction, whether the masks let it through.
fn unmasked(operation: &Operation, plan: &Plan, operands: &Operands<'_, '_>) -> Option<Vec<u8>> {
    let relu = operation.relu.then(|| operands.codes(Role::ReluMask)).map(|mask| match &plan.pool {
        None => mask,
        Some(sweep) => {
            let origins = post::origins(&operands.codes(Role::Positions), sweep);
            origins.into_iter().map(|origin| origin.map_or(0, |origin| mask[origin])).collect()
        }
    });
    let dropout = operation.dropout.map(|_| operands.codes(Role::DropoutMask));
    relu.into_iter().chain(dropout).reduce(|a, b| a.iter().zip(b).map(|(a, b)| a & b).collect())
}

/// The pruned outputs that had no history. Each is stored whole to find its threshold, and read again.
fn unpredicted(operation: &Operation, operands: &Operands<'_, '_>) -> impl Iterator<Item = Role> {
    let outputs = [Role::InputGradient, Role::SecondGradient].into_iter().enumerate();
    outputs.filter_map(|(number, role)| {
        operation.pruning[number]?;
        post::predicted_threshold(&operands.floats(Role::History(number))).is_none().then_some(role)
    })
}

/// The bytes that an instruction moves, with compression and without.
fn traffic(operation: &Operation, operands: &Operands<'_, '_>) -> [u64; 2] {
    use Role::*;
    let whole = |role| operands.entry(role).range().len() as u64;
    let mut bytes = [unpredicted(operation, operands).map(|role| 2 * whole(role)).sum(); 2];
    for role in operation.roles() {
        let (entry, trips) =
            (operands.entry(role), u64::from(operation.reads(role)) + u64::from(operation.writes(role)));
        let packed = match role {
            Input | Output | Residual | OutputGradient | InputGradient | SecondGradient | LossGradient => {
                (entry.len().div_ceil(8) + entry.format.bytes(nonzeros(operands, role) as usize)) as u64
            }
            _ => whole(role),
        };
        bytes = [bytes[0] + trips * packed.min(whole(role)), bytes[1] + trips * whole(role)];
    }
    bytes
}
