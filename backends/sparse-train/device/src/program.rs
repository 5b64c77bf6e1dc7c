//! A model or a training step that is compiled for the device, as plain data.

mod check;
mod file;
mod listing;
mod word;

use dnnc_runtime::{CompiledModule, Signature};
use dnnc_tensor::Tensor;

use crate::sim::store;
use crate::{Entry, Hardware, HardwareError, Operation, Role, TARGET};

/// Everything needed to run on the device.
#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    /// The design that it was made for.
    pub hardware: Hardware,
    /// What runs, in order.
    pub instructions: Vec<Instruction>,
    /// The tensors.
    pub table: Vec<Entry>,
    /// The tensors that hold something before the run, each with its bytes.
    pub data: Vec<(usize, Vec<u8>)>,
    /// What the host gives and takes.
    pub signature: Signature,
    /// For each input, the tensors that the host writes it to.
    pub inputs: Vec<Vec<usize>>,
    /// For each output, the tensor that the host reads it from.
    pub outputs: Vec<usize>,
}

/// An operation and its operands.
#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    /// What it does.
    pub operation: Operation,
    /// A position in the table for each of [`Operation::roles`].
    pub operands: Vec<usize>,
    /// Its name in reports.
    pub name: String,
    /// The nodes of the source model that it works for.
    pub nodes: Vec<String>,
}

/// Why a [`Program`] cannot be stored or loaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ProgramError {
    #[error("the module is for the target '{0}', not '{TARGET}'")]
    WrongTarget(String),
    #[error("the code is not a program of the sparse-training device")]
    NotAProgram,
    #[error("the program has format version {0}, but this build reads version {VERSION}", VERSION = file::VERSION)]
    Version(u64),
    #[error("the program is damaged: {0}")]
    Damaged(String),
    #[error("instruction {index} ('{name}') {problem}")]
    Instruction { index: usize, name: String, problem: String },
    #[error("tensor t{index} {problem}")]
    Tensor { index: usize, problem: String },
    #[error(
        "the model needs {needed} bytes of the device's memory ({:.1} MiB), but memory.bytes is {available} ({:.1} MiB)",
        mebibytes(*.needed),
        mebibytes(*.available)
    )]
    Memory { needed: usize, available: usize },
    #[error("the model needs {needed} {what}, but a program has at most {available}")]
    TooMany { what: &'static str, needed: usize, available: usize },
    #[error(transparent)]
    Hardware(#[from] HardwareError),
}

fn mebibytes(bytes: usize) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

impl Instruction {
    /// Each operand's role and position in the table.
    pub(crate) fn operands(&self) -> impl Iterator<Item = (Role, usize)> {
        self.operation.roles().into_iter().zip(self.operands.iter().copied())
    }

    pub(crate) fn operand(&self, role: Role) -> Option<usize> {
        self.operands().find(|&(other, _)| other == role).map(|(_, index)| index)
    }
}

impl Program {
    /// Makes a tensor of the table, which is not scaled, hold some values before the run.
    pub fn initialize(&mut self, index: usize, values: &Tensor) -> Result<(), ProgramError> {
        let entry = &self.table[index];
        let mut words = vec![0u64; entry.range().len().div_ceil(8)];
        let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..entry.range().len()];
        store(entry, 1.0, values, bytes).map_err(|problem| ProgramError::Tensor { index, problem })?;
        self.data.push((index, bytes.to_vec()));
        Ok(())
    }

    /// The memory that it needs.
    pub fn memory_bytes(&self) -> usize {
        self.table.iter().map(|entry| entry.range().end).max().unwrap_or(0)
    }

    /// The tensor that holds the loss scale.
    pub(crate) fn scale(&self) -> Option<usize> {
        self.instructions.iter().find_map(|instruction| instruction.operand(Role::Scale))
    }
}

impl TryFrom<Program> for CompiledModule {
    type Error = ProgramError;

    fn try_from(program: Program) -> Result<Self, ProgramError> {
        let code = vec![program.encode()?];
        Ok(Self::new(TARGET, program.signature, code, Vec::new()))
    }
}

impl TryFrom<&CompiledModule> for Program {
    type Error = ProgramError;

    fn try_from(module: &CompiledModule) -> Result<Self, ProgramError> {
        if module.target != TARGET {
            return Err(ProgramError::WrongTarget(module.target.clone()));
        }
        let [code] = &module.code[..] else { return Err(ProgramError::NotAProgram) };
        let program = Self::decode(code)?;
        if program.signature != module.signature {
            return Err(ProgramError::Damaged("its inputs and outputs are not those of its module".into()));
        }
        Ok(program)
    }
}
