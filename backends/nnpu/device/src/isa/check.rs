//! What can be known of a program without running it. The simulators rely on all of this.

use super::syntax::{Operand, Operation};
use super::*;
use crate::access::Footprint;
use crate::hardware::SCRATCHPAD_PITCH;
use crate::{ElementType, Hardware};

/// A place in a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Site {
    /// A scalar instruction, by its position.
    Instruction(usize),
    /// A uop, by its position in its micro-kernel.
    Uop { kernel: usize, index: usize },
}

/// An instruction or uop that the hardware cannot run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct ProgramError {
    /// Where it is.
    pub site: Site,
    place: String,
    pub(crate) problem: String,
}

type Verdict = Result<(), String>;

fn require(holds: bool, problem: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(problem()) }
}

impl Program {
    /// Checks that every operand is in range, and that each micro-kernel suits the hardware and its pipeline.
    pub fn check(&self, hardware: &Hardware) -> Result<(), ProgramError> {
        let at = |site| move |problem| ProgramError { site, place: self.describe(site), problem };
        for (kernel, uops) in self.kernels.iter().enumerate() {
            for (index, &uop) in uops.iter().enumerate() {
                require(index < MAX_UOPS, || format!("a micro-kernel has at most {MAX_UOPS} uops"))
                    .and_then(|()| self.check_operands(uop))
                    .and_then(|()| check_uop(uop, hardware))
                    .map_err(at(Site::Uop { kernel, index }))?;
            }
        }
        for (index, &instruction) in self.code.iter().enumerate() {
            require(index < MAX_INSTRUCTIONS, || {
                format!("a program has at most {MAX_INSTRUCTIONS} instructions")
            })
            .and_then(|()| self.check_operands(instruction))
            .and_then(|()| self.check_instruction(instruction))
            .map_err(at(Site::Instruction(index)))?;
        }
        Ok(())
    }

    /// Names a place for a message, with its text.
    pub(crate) fn describe(&self, site: Site) -> String {
        match site {
            Site::Instruction(index) => match self.code.get(index) {
                Some(instruction) => format!("instruction {index} `{instruction}`"),
                None => format!("instruction {index}"),
            },
            Site::Uop { kernel, index } => {
                format!("uop {index} of #{kernel} `{}`", self.kernels[kernel][index])
            }
        }
    }

    fn check_operands(&self, mut operation: impl Operation) -> Verdict {
        let exists =
            |what, index: usize, count| require(index < count, || format!("there is no {what}{index}"));
        operation.operands().into_iter().try_for_each(|operand| match operand {
            Operand::Register(register) | Operand::Indexed(_, register) => {
                exists("register r", register.0.into(), REGISTERS)
            }
            Operand::Pipeline(pipeline) => exists("pipeline ", pipeline.index(), Pipeline::COUNT),
            Operand::PipelineRegister(register) | Operand::Address(Address { register, .. }) => {
                exists("pipeline register ", (*register).into(), PIPELINE_REGISTERS)
            }
            Operand::Kernel(kernel) => exists("micro-kernel #", *kernel as usize, self.kernels.len()),
            Operand::Target(target) => exists("instruction ", *target as usize, self.code.len()),
            Operand::Count(count) => require(*count > 0, || "a count must be at least 1".into()),
            Operand::Integer(_) | Operand::Element(_) | Operand::Mode(_) | Operand::Flag(_) => Ok(()),
        })
    }

    fn check_instruction(&self, instruction: Instruction) -> Verdict {
        match instruction {
            Instruction::Immediate { op: ImmediateOp::ShiftLeft | ImmediateOp::ShiftRight, imm, .. } => {
                require((0..32).contains(&imm), || "a shift must be from 0 to 31".into())
            }
            Instruction::SetPipelineReg { pipeline: Pipeline::CORE, .. }
            | Instruction::Launch { pipeline: Pipeline::CORE, .. } => {
                Err("pipeline 0 is the scalar core, which runs no micro-kernels".into())
            }
            Instruction::SetPipelineReg { register: 0, .. } => {
                Err("pipeline register 0 is always zero".into())
            }
            Instruction::Launch { pipeline, kernel, .. } => {
                self.kernels[kernel as usize].iter().try_for_each(|uop| {
                    require(uop.runs_on(pipeline), || format!("{pipeline} cannot run {}", uop.mnemonic()))
                })
            }
            _ => Ok(()),
        }
    }
}

fn check_uop(mut uop: Uop, hardware: &Hardware) -> Verdict {
    let fits = |what, count, field, most| {
        require(count <= most, || format!("{what} is {count}, but {field} is {most}"))
    };
    match uop {
        Uop::Gemm { m, k, n, .. } => {
            fits("M", m, "matrix.m", hardware.matrix.m)?;
            fits("K", k, "matrix.k", hardware.matrix.k)?;
            fits("N", n, "matrix.n", hardware.matrix.n)?;
        }
        Uop::Vector { n, .. }
        | Uop::VectorImmediate { n, .. }
        | Uop::VectorScalar { n, .. }
        | Uop::Unary { n, .. }
        | Uop::Reduce { n, .. } => fits("the length", n, "vector.lanes", hardware.lanes)?,
        _ => {}
    }
    for access in Footprint::of(&uop, hardware).accesses() {
        let bytes = access.shape.total_bytes();
        require(bytes <= SCRATCHPAD_PITCH.into(), || {
            format!("an operand of {bytes} bytes fits in no memory")
        })?;
    }
    let has_float =
        uop.operands().iter().any(|operand| matches!(operand, Operand::Element(Immediate::Float(_))));
    require(!has_float || hardware.wide == ElementType::F32, || {
        format!("the constant is a float, but types.wide is {}", hardware.wide)
    })
}
