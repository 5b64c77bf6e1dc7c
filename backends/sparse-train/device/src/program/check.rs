//! What can be known of a program without running it. The simulators rely on all of this.

use dnnc_runtime::TensorSpec;
use dnnc_tensor::element_count;

use super::word::MAX_INDICES;
use super::{Instruction, Program, ProgramError};
use crate::{Description, Entry, Format, Plan, Role, Slot};

impl Program {
    /// Checks the hardware, the table, each instruction against both, and the way in and out for the host.
    pub(crate) fn check(&self) -> Result<Vec<Plan>, ProgramError> {
        self.hardware.check()?;
        for (what, needed) in [("tensors", self.table.len()), ("instructions", self.instructions.len())] {
            if needed > MAX_INDICES {
                return Err(ProgramError::TooMany { what, needed, available: MAX_INDICES });
            }
        }
        let has_scale = self.scale().is_some();
        for (index, entry) in self.table.iter().enumerate() {
            check_entry(entry, has_scale).map_err(|problem| ProgramError::Tensor { index, problem })?;
        }
        let (needed, available) = (self.memory_bytes(), self.hardware.memory_bytes as usize);
        if needed > available {
            return Err(ProgramError::Memory { needed, available });
        }
        self.check_boundary().map_err(ProgramError::Damaged)?;
        let plan = |(index, instruction): (usize, &Instruction)| {
            let refuse =
                |problem| ProgramError::Instruction { index, name: instruction.name.clone(), problem };
            self.plan(instruction).map_err(refuse)
        };
        self.instructions.iter().enumerate().map(plan).collect()
    }

    fn check_boundary(&self) -> Result<(), String> {
        let Self { signature, inputs, outputs, .. } = self;
        if [inputs.len(), outputs.len()] != [signature.inputs.len(), signature.outputs.len()] {
            return Err("it does not say where each input and output lies".into());
        }
        let holds = |spec: &TensorSpec, index: usize| {
            let fits = |entry: &&Entry| match entry.format {
                Format::Raw => spec.bytes().ok() == Some(entry.len()),
                format => {
                    format.dtype() == spec.dtype && element_count(&spec.shape).ok() == Some(entry.len())
                }
            };
            let misfit = || format!("t{index} cannot hold '{}', which is {spec}", spec.name);
            self.table.get(index).filter(fits).map(drop).ok_or_else(misfit)
        };
        for (spec, indices) in signature.inputs.iter().zip(inputs) {
            indices.iter().try_for_each(|&index| holds(spec, index))?;
        }
        signature.outputs.iter().zip(outputs).try_for_each(|(spec, &index)| holds(spec, index))?;
        let fits = |(index, bytes): &&(usize, Vec<u8>)| {
            self.table.get(*index).is_some_and(|entry| entry.range().len() == bytes.len() && !entry.scaled)
        };
        self.data
            .iter()
            .find(|data| !fits(data))
            .map_or(Ok(()), |(index, _)| Err(format!("t{index} cannot hold its data")))
    }

    pub(super) fn plan(&self, instruction: &Instruction) -> Result<Plan, String> {
        let Instruction { operation, operands, .. } = instruction;
        if operands.len() != operation.roles().len() {
            return Err(format!("needs {} operands, but has {}", operation.roles().len(), operands.len()));
        }
        if let Some((role, index)) = instruction.operands().find(|&(_, index)| index >= self.table.len()) {
            return Err(format!(
                "has t{index} as its {role}, but the table has {} tensors",
                self.table.len()
            ));
        }
        let entry =
            |role| &self.table[instruction.operand(role).expect("a plan asks for operands that are there")];
        let plan = Plan::new(operation, |role| &entry(role).shape)?;
        plan.check(&self.hardware)?;
        for (Slot { role, kind, shape }, &index) in plan.slots.iter().zip(operands) {
            let (found, format) = (&self.table[index], Format::of(*kind, self.hardware.float));
            if found.format != format || found.shape != *shape {
                return Err(format!("needs {format}{shape:?} as its {role}, but t{index} is {found}"));
            }
            let overlaps = |other: Role| {
                let (own, theirs) = (found.range(), entry(other).range());
                other != *role && own.start < theirs.end && theirs.start < own.end
            };
            if let Some(other) =
                operation.roles().into_iter().find(|&other| operation.writes(*role) && overlaps(other))
            {
                return Err(format!("writes its {role}, which overlaps its {other}"));
            }
        }
        if instruction.operand(Role::Scale).is_some_and(|scale| Some(scale) != self.scale()) {
            return Err("takes another loss scale than the instructions before it".into());
        }
        Ok(plan)
    }
}

fn check_entry(entry: &Entry, has_scale: bool) -> Result<(), String> {
    element_count(&entry.shape).map_err(|cause| format!("is too large: {cause}"))?;
    if !entry.address.is_multiple_of(8) || entry.address > 1 << 56 {
        return Err(format!(
            "has the address {:#x}, which is out of range or no multiple of 8",
            entry.address
        ));
    }
    if entry.scaled && (entry.format != Format::F16 || !has_scale) {
        return Err("is scaled, which takes f16 and a loss scale".into());
    }
    Ok(())
}
