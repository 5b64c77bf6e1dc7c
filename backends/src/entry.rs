//! Reads an entry function that has been lowered to `loop`: where each buffer lies, and which kernels run on which.

use std::collections::HashMap;

use dnnc_dialects::loops::{Alloc, Arena, Constant, Launch, Reuse, Store, ToBuffer, ToTensor, View};
use dnnc_dialects::scalar::Check;
use dnnc_ir::func::{self, Return};
use dnnc_ir::{Definition, Diagnostic, Module, Op, OpRef, Result, Tensor, Value};
use dnnc_runtime::host::{Argument, Space};
use dnnc_runtime::{Signature, State};

/// The alignment of each buffer in a task's scratch memory.
const SCRATCH_ALIGNMENT: usize = 64;

/// What a model's function does, apart from the code of its kernels.
#[derive(Default)]
#[non_exhaustive]
pub struct Entry<'m> {
    /// The inputs and outputs.
    pub signature: Signature,
    /// The weights and tables.
    pub constants: Vec<Tensor>,
    /// The size of the arena.
    pub arena_bytes: usize,
    /// The outputs that may lie where an input does.
    pub in_place: Vec<State>,
    /// The functions that are launched, each once, in the order of their first launches.
    pub functions: Vec<Function<'m>>,
    /// The launches, in order.
    pub calls: Vec<Call>,
}

/// A function that holds a kernel's loops.
#[non_exhaustive]
pub struct Function<'m> {
    /// Its name in the IR.
    pub name: &'m str,
    /// Its op.
    pub op: OpRef<'m>,
    /// The positions of the arguments that it stores to. No other argument overlaps one of these, unless both are
    /// `aliased`.
    pub written: Vec<usize>,
    /// The positions of the arguments that in some launch may be the very same memory.
    pub aliased: Vec<usize>,
}

/// One launch.
#[non_exhaustive]
pub struct Call {
    /// The kernel's name in reports.
    pub name: String,
    /// The nodes of the source model that it computes.
    pub nodes: Vec<String>,
    /// A position in [`Entry::functions`].
    pub function: usize,
    /// Where its buffers lie.
    pub arguments: Vec<Argument>,
}

impl<'m> Entry<'m> {
    /// Reads a verified module.
    pub fn of(module: &'m Module) -> Result<Self> {
        let (function, _) = func::entry(module)?;
        let mut entry = Self { signature: crate::signature(module)?, ..Self::default() };
        let outputs = output_buffers(function)?;
        let (mut places, mut known, mut has_arena) = (HashMap::new(), HashMap::new(), false);
        for op in module.ops(function.body()) {
            if let Some(Launch { callee, info }) = op.get() {
                let function = *known.entry(callee).or_insert_with(|| {
                    entry.functions.push(Function::named(module, callee));
                    entry.functions.len() - 1
                });
                let arguments: Vec<Argument> = op.operands().iter().map(|buffer| places[buffer]).collect();
                let Function { written, aliased, .. } = &mut entry.functions[function];
                for &position in &*written {
                    let reuse = module.producer(op.operands()[position]).filter(|op| op.is::<Reuse>());
                    let donor = reuse.map(|reuse| places[&reuse.operands()[0]]);
                    aliased.extend(donor.map(|_| position));
                    aliased.extend((0..arguments.len()).filter(|&at| Some(arguments[at]) == donor));
                    check_writable(&arguments, position, donor)
                        .map_err(|cause| op.error(format!("writes to operand {position}, which {cause}")))?;
                }
                let nodes = op.location().nodes().map(String::from).collect();
                entry.calls.push(Call { name: info.name.clone(), nodes, function, arguments });
            } else if op.is::<Arena>() && std::mem::replace(&mut has_arena, true) {
                return Err(op.error("is the function's second, but there is only one arena"));
            } else if !op.is::<ToTensor>() && !op.is::<Return>() {
                let place = entry.place(op, &places, &outputs)?;
                places.insert(op.result(), place);
            }
        }
        Ok(entry)
    }

    /// The distinct messages of the kernels' checks.
    pub fn messages(&self) -> Vec<String> {
        let mut messages = Vec::new();
        for Check { message } in
            self.functions.iter().flat_map(|function| function.op.walk()).filter_map(OpRef::get)
        {
            if !messages.contains(message) {
                messages.push(message.clone());
            }
        }
        messages
    }

    /// Where the buffer that an op gives lies.
    fn place(
        &mut self,
        op: OpRef<'m>,
        places: &HashMap<Value, Argument>,
        outputs: &[Value],
    ) -> Result<Argument> {
        let (space, offset) = if let Some(view) = op.get::<View>() {
            let whole = places[&op.operands()[0]];
            (whole.space, whole.offset + view.offset)
        } else if let Some(constant) = op.get::<Constant>() {
            self.constants.push(constant.value.0.clone());
            (Space::Constant(self.constants.len() - 1), 0)
        } else if let Some(arena) = op.get::<Arena>() {
            self.arena_bytes = arena.bytes;
            (Space::Arena, 0)
        } else if op.is::<ToBuffer>() {
            let Definition::Argument(_, input) = op.module().definition(op.operands()[0]) else {
                return Err(op.error("must take an argument of the function"));
            };
            (Space::Input(input), 0)
        } else if op.is::<Reuse>() {
            let donor = places[&op.operands()[0]];
            match (outputs.iter().position(|&output| output == op.result()), donor.space) {
                (Some(output), Space::Input(input))
                    if op.module().producer(op.operands()[0]).is_some_and(OpRef::is::<ToBuffer>) =>
                {
                    self.in_place.push(State { input, output });
                    (Space::Output(output), 0)
                }
                (None, Space::Arena) => (Space::Arena, donor.offset),
                _ => return Err(op.error("must put a temporary in the arena, or an output in a whole input")),
            }
        } else if op.is::<Alloc>() {
            let output = outputs.iter().position(|&output| output == op.result());
            let unplanned = || op.error("is not an output's storage; plan memory to place it in the arena");
            (Space::Output(output.ok_or_else(unplanned)?), 0)
        } else {
            return Err(not_lowered(op));
        };
        Ok(Argument { space, offset, bytes: buffer_bytes(op)? })
    }
}

impl<'m> Function<'m> {
    fn named(module: &'m Module, name: &'m str) -> Self {
        let op = func::lookup(module, name).expect("a verified launch names a function");
        let stores = module.walk(op.body()).filter(|op| op.is::<Store>());
        let roots: Vec<Value> = stores.map(|store| viewed(module, store.operands()[0])).collect();
        let arguments = module.arguments(op.body());
        Self {
            name,
            op,
            aliased: Vec::new(),
            written: (0..arguments.len()).filter(|&at| roots.contains(&arguments[at])).collect(),
        }
    }

    /// Its phases in order, each of which must be a `T`, such as `loop.parallel`, to run on that target.
    pub fn phases<T: Op>(&self, target: &str) -> Result<Vec<(OpRef<'m>, &'m T)>> {
        let phase = |op: OpRef<'m>| {
            let foreign =
                || op.error(format!("is for another kind of hardware, and cannot run on target '{target}'"));
            Ok((op, op.get().ok_or_else(foreign)?))
        };
        self.op.module().ops(self.op.body()).filter(|op| !op.is::<Return>()).map(phase).collect()
    }

    /// A C identifier for a phase. The prefix keeps it from being a library's name, and the number from being
    /// another phase's.
    pub fn symbol(&self, number: usize) -> String {
        format!("dnnc_{}_{number}", self.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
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
            module.producer(*buffer).is_some_and(|op| op.is::<Alloc>() || op.is::<Reuse>())
                && !buffers.contains(buffer)
        };
        buffers.push(buffer.filter(own).ok_or_else(|| {
            terminator.error(format!("gives result {position}, which has no 'loop.alloc' of its own"))
        })?);
    }
    Ok(buffers)
}

/// Kernels are compiled on the promise that nothing else reaches the memory that they write, but for its donor.
fn check_writable(arguments: &[Argument], position: usize, donor: Option<Argument>) -> Result<(), String> {
    let written = arguments[position];
    let overlaps = |other: &Argument| {
        let end = (other.offset + other.bytes).min(written.offset + written.bytes);
        Some(*other) != donor && other.space == written.space && other.offset.max(written.offset) < end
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

/// The size of the buffer that an op gives.
fn buffer_bytes(op: OpRef<'_>) -> Result<usize> {
    let buffer = op.module().ty(op.result()).buffer().map_err(|cause| op.error(cause))?;
    buffer.len.checked_mul(buffer.dtype.size()).ok_or_else(|| too_large(op))
}

/// The offset of each `loop.alloc` of a parallel loop in a task's scratch memory, and the size of that.
pub fn scratch(parallel: OpRef<'_>) -> Result<(Vec<(Value, usize)>, usize)> {
    let (mut offsets, mut end) = (Vec::new(), 0usize);
    for alloc in parallel.module().ops(parallel.body()).filter(|op| op.is::<Alloc>()) {
        offsets.push((alloc.result(), end));
        end = (end.checked_add(buffer_bytes(alloc)?))
            .and_then(|end| end.checked_next_multiple_of(SCRATCH_ALIGNMENT))
            .ok_or_else(|| too_large(alloc))?;
    }
    Ok((offsets, end))
}

fn too_large(op: OpRef<'_>) -> Diagnostic {
    op.error("needs more memory than can be addressed")
}

fn not_lowered(op: OpRef<'_>) -> Diagnostic {
    op.error("cannot be compiled in the entry function, which must be lowered to buffers and launches")
}
