//! Reads the entry function: where each buffer lies, and which phases run on which buffers.

use std::collections::HashMap;

use dnnc_dialects::loops::{Alloc, Arena, Constant, Launch, Parallel, Store, ToBuffer, ToTensor, View};
use dnnc_dialects::scalar::Check;
use dnnc_ir::func::{self, Return};
use dnnc_ir::{Definition, Module, OpRef, Result, Value};
use dnnc_runtime::host::{Argument, Kernel, Phase, Program, Space};

/// The alignment of each buffer in a thread's scratch memory.
const SCRATCH_ALIGNMENT: usize = 64;

/// A program that lacks only its code, and the functions that the code must define.
#[derive(Default)]
pub(crate) struct Plan<'m> {
    pub(crate) program: Program,
    pub(crate) functions: Vec<PhaseFunction<'m>>,
}

/// A `loop.parallel`, which becomes a function that runs one task.
pub(crate) struct PhaseFunction<'m> {
    pub(crate) symbol: String,
    pub(crate) parallel: OpRef<'m>,
    pub(crate) tasks: usize,
    /// The buffers that it allocates, each with its offset in the thread's scratch memory.
    pub(crate) scratch: Vec<(Value, usize)>,
}

/// What all launches of a function share.
struct Callee {
    phases: Vec<Phase>,
    /// The positions of the arguments that it stores to.
    written: Vec<usize>,
}

struct Planner<'m> {
    module: &'m Module,
    plan: Plan<'m>,
    places: HashMap<Value, Argument>,
    callees: HashMap<&'m str, Callee>,
}

impl<'m> Plan<'m> {
    /// Plans a verified module.
    pub(crate) fn new(module: &'m Module) -> Result<Self> {
        let (entry, _) = func::entry(module)?;
        let mut planner =
            Planner { module, plan: Plan::default(), places: HashMap::new(), callees: HashMap::new() };
        planner.plan.program.signature = dnnc_backend::signature(module)?;
        let outputs = output_buffers(entry)?;
        let mut has_arena = false;
        for op in module.ops(entry.body()) {
            if let Some(launch) = op.get::<Launch>() {
                planner.launch(op, launch)?;
            } else if op.is::<Arena>() && std::mem::replace(&mut has_arena, true) {
                return Err(op.error("is the function's second, but there is only one arena"));
            } else if !op.is::<ToTensor>() && !op.is::<Return>() {
                let place = planner.place(op, &outputs)?;
                planner.places.insert(op.result(), place);
            }
        }
        Ok(planner.plan)
    }
}

impl<'m> Planner<'m> {
    /// Where the buffer that an op gives lies.
    fn place(&mut self, op: OpRef<'m>, outputs: &[Value]) -> Result<Argument> {
        let program = &mut self.plan.program;
        let (space, offset) = if let Some(view) = op.get::<View>() {
            let whole = self.places[&op.operands()[0]];
            (whole.space, whole.offset + view.offset)
        } else if let Some(constant) = op.get::<Constant>() {
            program.constants.push(constant.value.0.clone());
            (Space::Constant(program.constants.len() - 1), 0)
        } else if let Some(arena) = op.get::<Arena>() {
            program.arena_bytes = arena.bytes;
            (Space::Arena, 0)
        } else if op.is::<ToBuffer>() {
            let Definition::Argument(_, input) = self.module.definition(op.operands()[0]) else {
                return Err(op.error("must take an argument of the function"));
            };
            (Space::Input(input), 0)
        } else if op.is::<Alloc>() {
            let output = outputs.iter().position(|&output| output == op.result());
            let unplanned = || op.error("is not an output's storage; plan memory to place it in the arena");
            (Space::Output(output.ok_or_else(unplanned)?), 0)
        } else {
            return Err(not_lowered(op));
        };
        Ok(Argument { space, offset, bytes: buffer_bytes(op)? })
    }

    fn launch(&mut self, op: OpRef<'m>, launch: &'m Launch) -> Result {
        if !self.callees.contains_key(launch.callee.as_str()) {
            let callee = self.callee(&launch.callee)?;
            self.callees.insert(&launch.callee, callee);
        }
        let callee = &self.callees[launch.callee.as_str()];
        let arguments: Vec<Argument> = op.operands().iter().map(|buffer| self.places[buffer]).collect();
        for &position in &callee.written {
            check_writable(&arguments, position)
                .map_err(|cause| op.error(format!("writes to operand {position}, which {cause}")))?;
        }
        self.plan.program.kernels.push(Kernel {
            name: launch.info.name.clone(),
            nodes: op.location().nodes().map(String::from).collect(),
            arguments,
            phases: callee.phases.clone(),
        });
        Ok(())
    }

    fn callee(&mut self, name: &str) -> Result<Callee> {
        let module = self.module;
        let body = func::lookup(module, name).expect("a verified launch names a function").body();
        let mut callee = Callee { phases: Vec::new(), written: Vec::new() };
        for op in module.walk(body) {
            let messages = &mut self.plan.program.messages;
            if let Some(parallel) = op.get::<Parallel>() {
                callee.phases.push(self.phase(name, op, parallel.tasks)?);
            } else if let Some(check) = op.get::<Check>().filter(|check| !messages.contains(&check.message)) {
                messages.push(check.message.clone());
            } else if op.is::<Store>() {
                let root = viewed(module, op.operands()[0]);
                callee.written.extend(module.arguments(body).iter().position(|&argument| argument == root));
            }
        }
        callee.written.sort_unstable();
        callee.written.dedup();
        Ok(callee)
    }

    fn phase(&mut self, name: &str, parallel: OpRef<'m>, tasks: usize) -> Result<Phase> {
        if u32::try_from(tasks).is_err() {
            return Err(parallel.error(format!("has {tasks} tasks, but the limit is 2^32 - 1")));
        }
        let (mut scratch, mut end) = (Vec::new(), 0usize);
        for alloc in self.module.ops(parallel.body()).filter(|op| op.is::<Alloc>()) {
            scratch.push((alloc.result(), end));
            end = (end.checked_add(buffer_bytes(alloc)?))
                .and_then(|end| end.checked_next_multiple_of(SCRATCH_ALIGNMENT))
                .ok_or_else(|| too_large(alloc))?;
        }
        let Plan { program, functions } = &mut self.plan;
        program.scratch_bytes = program.scratch_bytes.max(end);

        // The prefix keeps a kernel from taking an import's name, and the number from taking another's.
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let symbol = format!("dnnc_{name}_{}", functions.len());
        functions.push(PhaseFunction { symbol: symbol.clone(), parallel, tasks, scratch });
        Ok(Phase { symbol, tasks })
    }
}

/// The `loop.alloc` behind each result of the function.
fn output_buffers(entry: OpRef<'_>) -> Result<Vec<Value>> {
    let module = entry.module();
    let terminator = module.last_op(entry.body()).expect("a verified function ends with a return");
    let mut buffers = Vec::new();
    for (position, &result) in terminator.operands().iter().enumerate() {
        let buffer = match module.producer(result) {
            Some(op) if !op.is::<ToTensor>() => return Err(not_lowered(op)),
            producer => producer.map(|op| op.operands()[0]),
        };
        let own = |buffer: &Value| {
            module.producer(*buffer).is_some_and(OpRef::is::<Alloc>) && !buffers.contains(buffer)
        };
        buffers.push(buffer.filter(own).ok_or_else(|| {
            terminator.error(format!("gives result {position}, which has no 'loop.alloc' of its own"))
        })?);
    }
    Ok(buffers)
}

/// Kernels are compiled on the promise that nothing else reaches the memory that they write.
fn check_writable(arguments: &[Argument], position: usize) -> Result<(), String> {
    let written = arguments[position];
    let overlaps = |other: &Argument| {
        let end = (other.offset + other.bytes).min(written.offset + written.bytes);
        other.space == written.space && other.offset.max(written.offset) < end
    };
    match (
        written.space,
        (0..arguments.len()).find(|&other| other != position && overlaps(&arguments[other])),
    ) {
        (Space::Input(_), _) => Err("is an input".into()),
        (Space::Constant(_), _) => Err("is a constant".into()),
        (_, Some(other)) => Err(format!("overlaps operand {other}")),
        (_, None) => Ok(()),
    }
}

/// The buffer that a chain of views starts from.
fn viewed(module: &Module, mut buffer: Value) -> Value {
    while let Some(view) = module.producer(buffer).filter(|op| op.is::<View>()) {
        buffer = view.operands()[0];
    }
    buffer
}

fn buffer_bytes(op: OpRef<'_>) -> Result<usize> {
    let buffer = op.module().ty(op.result()).buffer().map_err(|cause| op.error(cause))?;
    buffer.len.checked_mul(buffer.dtype.size()).ok_or_else(|| too_large(op))
}

fn too_large(op: OpRef<'_>) -> dnnc_ir::Diagnostic {
    op.error("needs more memory than can be addressed")
}

fn not_lowered(op: OpRef<'_>) -> dnnc_ir::Diagnostic {
    op.error("cannot be compiled in the entry function, which must be lowered to buffers and launches")
}
