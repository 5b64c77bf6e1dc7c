//! Runs a module on a simulator.

use std::time::Instant;

use dnnc_runtime::{CompiledModule, Device, Executable, KernelRun, Probe, RunError, RunReport};
use dnnc_runtime::{Signature, Simulator};
use dnnc_tensor::Tensor;

use crate::sim::{Memory, Operands, Timing, execute};
use crate::{Plan, Program, ProgramError};

/// A [`Program`] that is ready to run. Each run has a device of its own.
pub struct SparseTrainExecutable {
    program: Program,
    plans: Vec<Plan>,
    simulator: Simulator,
}

impl SparseTrainExecutable {
    /// Decodes and checks a module.
    pub fn load(module: &CompiledModule, simulator: Simulator) -> Result<Self, ProgramError> {
        let program = Program::try_from(module)?;
        Ok(Self { plans: program.check()?, program, simulator })
    }

    fn name(&self) -> String {
        format!("sparse-train, simulated by {}", self.simulator)
    }
}

impl Executable for SparseTrainExecutable {
    fn signature(&self) -> &Signature {
        &self.program.signature
    }

    fn device(&self) -> Device {
        Device::Simulator { name: self.name() }
    }

    fn run_with(
        &self,
        inputs: &[&Tensor],
        outputs: &mut [Tensor],
        mut probe: Probe<'_>,
    ) -> Result<RunReport, RunError> {
        let program = &self.program;
        program.signature.prepare(inputs, outputs)?;
        let mut memory = Memory::new(program, inputs)?;
        let mut timing = (self.simulator == Simulator::Cycle).then(|| Timing::new(&program.hardware));
        for (index, (instruction, plan)) in program.instructions.iter().zip(&self.plans).enumerate() {
            let (start, mut operands) = (Instant::now(), Operands::new(&mut memory, instruction));
            execute(&instruction.operation, plan, &mut operands).map_err(|problem| RunError::Fault {
                kernel: instruction.name.clone(),
                nodes: instruction.nodes.clone(),
                message: format!("instruction {index} {problem}"),
            })?;
            if let Some(timing) = &mut timing {
                timing.count(instruction, plan, &operands);
            }
            if let Some(observer) = &mut probe.observer {
                let argument = &|position: usize| Some(memory.bytes(*instruction.operands.get(position)?));
                observer(KernelRun::new(index, &instruction.name, start.elapsed(), argument));
            }
        }
        program.outputs.iter().zip(outputs).for_each(|(&index, output)| memory.unload(index, output));
        let report = timing.map(|timing| timing.finish(probe.timeline)).unwrap_or_default();
        Ok(report.on_device(self.name()))
    }
}
