//! Translates the `accel` dialect to the device's commands. It has no loops, so each step is written out.

use dnnc::extend::backend::Entry;
use dnnc::extend::dialects::accel::{Alloc, For, Pop, Push, Task, Work};
use dnnc::extend::ir::{Module, OpRef, Result, Value};
use dnnc::extend::passes::accel::Accelerator;

use super::simulate::{Address, Command, Kernel, Memory, Program};

pub fn encode(module: &Module, device: &Accelerator) -> Result<Program> {
    let entry = Entry::of(module)?;
    let mut kernels = Vec::new();
    for call in &entry.calls {
        let body = entry.functions[call.function].op.body();
        let address = |buffer: Value| match module.producer(buffer).and_then(OpRef::get) {
            Some(Alloc { memory, address, .. }) => Ok(Address(
                Memory::Chip(device.memory(memory)?),
                address.ok_or("has a buffer with no address")?,
            )),
            None => {
                let position = module.arguments(body).iter().position(|&argument| argument == buffer);
                let argument = call.arguments[position.ok_or("has a buffer that is no argument")?];
                Ok::<_, String>(Address(Memory::Host(argument.space), argument.offset))
            }
        };
        let mut kernel = Kernel {
            name: call.name.clone(),
            nodes: call.nodes.clone(),
            arguments: call.arguments.clone(),
            ..Kernel::default()
        };
        for (task, Task { macs, .. }) in module.ops(body).filter_map(|op| Some((op, op.get()?))) {
            kernel.macs += macs.unsigned_abs();
            for (op, step) in in_order(task) {
                kernel.commands.extend(command(op, step, address).map_err(|cause| op.error(cause))?);
            }
        }
        kernels.push(kernel);
    }
    let Entry { signature, constants, arena_bytes, .. } = entry;
    let memories = device.memories.iter().map(|memory| memory.bytes).collect();
    Ok(Program { signature, constants, arena_bytes, memories, kernels })
}

/// Each op of a task at each step of its loop.
fn in_order(task: OpRef<'_>) -> impl Iterator<Item = (OpRef<'_>, usize)> {
    task.module().ops(task.body()).flat_map(|outer| {
        let steps = outer.get::<For>().map_or(1, |own| own.steps);
        (0..steps).flat_map(move |step| outer.walk().map(move |op| (op, step)))
    })
}

fn command(
    op: OpRef<'_>,
    step: usize,
    address: impl Fn(Value) -> Result<Address, String>,
) -> Result<Option<Command>, String> {
    if let Some(Push { from, to, when }) = op.get() {
        return Ok(when.holds(step).then(|| Command::Push([from.clone(), to.clone()])));
    }
    if let Some(Pop { from, to, when }) = op.get() {
        return Ok(when.holds(step).then(|| Command::Pop([from.clone(), to.clone()])));
    }
    let Some(work) = op.get::<Work>().filter(|work| work.when.holds(step)) else { return Ok(None) };
    let mut starts = Vec::new();
    for (&buffer, offset) in op.operands().iter().zip(&work.offsets.0) {
        starts.push(address(buffer)?.plus(offset.evaluate(&[step as i64])));
    }
    Ok(Some(Command::Work(work.clone(), starts)))
}
