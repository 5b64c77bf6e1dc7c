//! A model compiled for a CPU, as plain data.

use std::fmt;

use dnnc_tensor::Tensor;
use serde::{Deserialize, Serialize};

use super::LoadError;
use crate::{Signature, State, TensorSpec};

/// Everything needed to run a model on a CPU.
#[derive(Clone, Debug, Default)]
pub struct Program {
    /// The inputs and outputs.
    pub signature: Signature,
    /// Position-independent ELF relocatable objects. They hold no writable data, and refer neither to each
    /// other nor to anything but `memset`, `memcpy`, `memmove`, C's math functions and half conversions.
    pub objects: Vec<Vec<u8>>,
    /// Weights and tables, which kernels read in place.
    pub constants: Vec<Tensor>,
    /// The size of the arena, which holds intermediate values. A run starts with arbitrary bytes in it.
    pub arena_bytes: usize,
    /// The size of each thread's scratch memory. A task starts with arbitrary bytes in it.
    pub scratch_bytes: usize,
    /// The outputs that a run may put in the very memory of an input.
    pub in_place: Vec<State>,
    /// The CPU features that the code uses, by LLVM's names, such as `avx2`.
    pub cpu_features: Vec<String>,
    /// The texts of run-time faults.
    pub messages: Vec<String>,
    /// The kernels, in the order in which they run.
    pub kernels: Vec<Kernel>,
}

/// One step of a program.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    /// The name in reports and profiles.
    pub name: String,
    /// The nodes of the source model that it computes.
    pub nodes: Vec<String>,
    /// The buffers whose addresses every phase receives.
    pub arguments: Vec<Argument>,
    /// The phases in order. Each starts when all tasks of the one before have finished.
    pub phases: Vec<Phase>,
}

/// A buffer that a kernel reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Argument {
    /// The memory that holds it.
    pub space: Space,
    /// Its distance from the start of that memory, in bytes.
    pub offset: usize,
    /// Its length.
    pub bytes: usize,
}

/// A block of memory, aligned to 64 bytes unless it is an input. Kernels write only to outputs and to the arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Space {
    /// An input, by its position in the signature.
    Input(usize),
    /// An output, by its position in the signature.
    Output(usize),
    /// A constant, by its position among those of the program.
    Constant(usize),
    /// The arena.
    Arena,
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(index) => write!(f, "input {index}"),
            Self::Output(index) => write!(f, "output {index}"),
            Self::Constant(index) => write!(f, "constant {index}"),
            Self::Arena => write!(f, "the arena"),
        }
    }
}

/// A parallel loop: a function that is called once for each task, in any order and on any thread.
///
/// ```c
/// int32_t symbol(void *const *arguments, int64_t task, void *scratch);
/// ```
///
/// `scratch` is aligned to 64 bytes and private to the thread. The function returns 0, or `n` for a fault
/// whose text is `messages[n - 1]`. A fault stops the run at the end of its phase, and that of the lowest
/// task is reported, so the error does not depend on the number of threads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Phase {
    /// A global function of one of the objects. Many phases may share one.
    pub symbol: String,
    /// The number of tasks, less than 2³².
    pub tasks: usize,
}

/// How a kernel disagrees with the rest of its program.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum KernelError {
    #[error("it refers to {0}, which does not exist")]
    NoSuchSpace(Space),
    #[error("it uses {} bytes at offset {} of {}, which has {size}", .argument.bytes, .argument.offset, .argument.space)]
    OutOfBounds { argument: Argument, size: usize },
    #[error("a phase has {0} tasks, but the limit is 2^32 - 1")]
    TooManyTasks(usize),
    #[error("no object defines the function '{0}'")]
    UndefinedSymbol(String),
    #[error("several objects define the function '{0}'")]
    AmbiguousSymbol(String),
}

impl Kernel {
    pub(super) fn error(&self, cause: KernelError) -> LoadError {
        LoadError::Kernel { name: self.name.clone(), cause }
    }
}

impl Argument {
    /// Checks that it lies within its space, in a program with that signature, those constants and that arena.
    #[doc(hidden)]
    pub fn check(
        self,
        signature: &Signature,
        constants: &[Tensor],
        arena_bytes: usize,
    ) -> Result<(), KernelError> {
        // A tensor that is too large to have a size holds no argument.
        let bytes = |spec: &TensorSpec| spec.bytes().unwrap_or(0);
        let size = match self.space {
            Space::Input(index) => signature.inputs.get(index).map(bytes),
            Space::Output(index) => signature.outputs.get(index).map(bytes),
            Space::Constant(index) => constants.get(index).map(|constant| constant.bytes().len()),
            Space::Arena => Some(arena_bytes),
        };
        let size = size.ok_or(KernelError::NoSuchSpace(self.space))?;
        match self.offset.checked_add(self.bytes) {
            Some(end) if end <= size => Ok(()),
            _ => Err(KernelError::OutOfBounds { argument: self, size }),
        }
    }
}

impl Program {
    /// Checks that every argument lies within its space.
    pub(super) fn check_arguments(&self, kernel: &Kernel) -> Result<(), LoadError> {
        let check = |argument: &Argument| argument.check(&self.signature, &self.constants, self.arena_bytes);
        kernel.arguments.iter().try_for_each(check).map_err(|cause| kernel.error(cause))
    }
}
