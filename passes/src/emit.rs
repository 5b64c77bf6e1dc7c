//! Turns a kernel's scheduled [`Stages`] into a function of the `loop` dialect.
//!
//! There is one generator. It knows nothing of convolutions or layouts: it walks a schedule, and asks
//! of each address how it moves along the vector's lanes. A matmul's register tile, a padded
//! convolution's borders and an element-wise op's vectors all come out of that.

mod borders;
mod code;
mod group;
mod nest;
mod point;
mod prefetch;
mod ragged;
mod sequential;
mod staging;
mod storage;
mod tile;
mod transpose;

use dnnc_dialects::tensor::{LoopKind, Schedule};
use dnnc_ir::func::{self, Func};
use dnnc_ir::{BufferType, Builder, Module, Type, Value, Verdict};

use self::code::Code;
pub(crate) use self::group::doubt_weights;
use self::nest::NestEmitter;
use self::storage::Storage;
use crate::stage::{BufferId, BufferKind, Nest, Stage, Stages};

/// Stages that run as one parallel loop: nests with the same shared loops, or any one stage.
struct Phase<'k> {
    stages: &'k [Stage],
    /// The temporaries of which each task keeps only its own piece.
    private: Vec<BufferId>,
}

/// Adds the function `name`, which takes the kernel's operands, its result, and then the temporaries returned.
pub(crate) fn emit_kernel(module: &mut Module, name: &str, kernel: &Stages) -> Verdict<Vec<BufferType>> {
    let phases = phases(kernel)?;
    let is_argument = |id: &BufferId| !phases.iter().any(|phase| phase.private.contains(id));
    let passed: Vec<BufferId> = (0..kernel.buffers.len()).filter(is_argument).collect();
    let ty =
        |id: BufferId| BufferType { dtype: kernel.buffers[id].dtype, len: kernel.buffers[id].stored_len() };
    let types: Vec<Type> = passed.iter().map(|&id| ty(id).into()).collect();

    let body = module.new_region(&types);
    let mut memory: Vec<Option<Value>> = vec![None; kernel.buffers.len()];
    passed.iter().zip(module.arguments(body)).for_each(|(&id, &argument)| memory[id] = Some(argument));
    let mut code = Code::new(Builder::at_end(module, body));
    phases.iter().try_for_each(|phase| phase.emit(&mut code, kernel, memory.clone()))?;
    code.effect(func::Return, &[]);
    let top = module.body();
    Builder::at_end(module, top).declared(Func::new(name, types, Vec::new()), &[], &[], &[body]);
    Ok(passed.into_iter().filter(|&id| kernel.buffers[id].kind == BufferKind::Temporary).map(ty).collect())
}

/// The iterators and the step of each of a nest's shared loops.
fn shared_loops(nest: &Nest) -> Vec<(&[usize], usize)> {
    let loops = nest.schedule.iter().flat_map(|Schedule { loops }| loops);
    loops.filter(|level| level.kind == LoopKind::Shared).map(|level| (&level.axis[..], level.step)).collect()
}

fn phases(kernel: &Stages) -> Verdict<Vec<Phase<'_>>> {
    let outline = |stage: &Stage| {
        let loops = stage.as_nest().map(shared_loops).filter(|loops| !loops.is_empty())?;
        Some(loops.into_iter().map(|(axis, step)| (axis.len(), step)).collect::<Vec<_>>())
    };
    let touches = |stage: &Stage, buffer: BufferId| match stage {
        Stage::Nest(nest) => nest.output() == buffer || nest.reads(buffer),
        Stage::Sequential(_, buffers) => buffers.contains(&buffer),
    };
    let users = |stages: &[Stage], buffer| stages.iter().filter(|stage| touches(stage, buffer)).count();
    let phase = |stages| {
        let nests: Vec<&Nest> = <[Stage]>::iter(stages).filter_map(Stage::as_nest).collect();
        let shared: Vec<Vec<usize>> = nests
            .iter()
            .map(|nest| shared_loops(nest).into_iter().flat_map(|(axis, _)| axis).copied().collect())
            .collect();
        for position in 0..shared.first().map_or(0, Vec::len) {
            let iterators: Vec<usize> = shared.iter().map(|own| own[position]).collect();
            if !Nest::can_share(&nests, &iterators) {
                return Err(format!(
                    "cannot share the loop over d{}: a later op needs other pieces of it",
                    iterators[0]
                ));
            }
        }
        let stays_inside = |&buffer: &BufferId| {
            kernel.buffers[buffer].kind == BufferKind::Temporary
                && nests.iter().any(|nest| nest.reads(buffer))
                && users(stages, buffer) == users(&kernel.stages, buffer)
        };
        Ok(Phase { stages, private: (0..kernel.buffers.len()).filter(stays_inside).collect() })
    };
    kernel.stages.chunk_by(|a, b| outline(a).is_some() && outline(a) == outline(b)).map(phase).collect()
}

impl Phase<'_> {
    fn emit(&self, code: &mut Code<'_>, kernel: &Stages, mut memory: Vec<Option<Value>>) -> Verdict {
        if let [Stage::Sequential(op, buffers)] = self.stages {
            let storage =
                |&id: &BufferId| Storage::whole(&kernel.buffers[id], memory[id].expect("it is an argument"));
            sequential::emit(code, op, &buffers.iter().map(storage).collect::<Vec<_>>());
            return Ok(());
        }
        let masked: Vec<_> = self
            .stages
            .iter()
            .filter_map(Stage::as_nest)
            .map(|nest| group::masked(nest, &kernel.buffers))
            .collect();
        let nests = masked.iter().map(|nest| NestEmitter::new(nest, &kernel.buffers));
        let nests: Vec<NestEmitter<'_>> = nests.collect::<Verdict<_>>()?;
        let items = group::size(&nests)?;
        code.groups(&nests[0].task_counts(), items, |code, task| {
            for (position, nest) in nests.iter().enumerate() {
                let storage = |id: BufferId| {
                    let buffer = &kernel.buffers[id];
                    if !self.private.contains(&id) {
                        return memory[id].map(|memory| Storage::whole(buffer, memory));
                    }
                    let windows = nest.windows(id)?;
                    let ty = Storage::piece_type(buffer, &windows);
                    Some(Storage {
                        buffer,
                        windows,
                        memory: *memory[id]
                            .get_or_insert_with(|| if items > 1 { code.local(ty) } else { code.alloc(ty) }),
                    })
                };
                let storages: Vec<_> = (0..kernel.buffers.len()).map(storage).collect();
                if items > 1 && position > 0 {
                    code.barrier();
                }
                code.first_items(nest.items(), items, |code| nest.emit(code, &storages, task));
            }
        });
        Ok(())
    }
}
