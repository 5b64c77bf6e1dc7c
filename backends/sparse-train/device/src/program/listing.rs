//! The disassembler.

use super::{Instruction, Program, ProgramError};
use crate::{Array, Description, Dropout, Hardware, Operation, Pruning, Stage, Window};

impl Program {
    /// The hardware, the table and each instruction, as text. Each word is there in hexadecimal.
    pub fn listing(&self) -> Result<String, ProgramError> {
        let words = self.words(&self.check()?);
        let mut lines = vec![".preset f16".to_owned()];
        let changes = self.hardware.differences(&Hardware::F16);
        lines.extend(changes.iter().map(|(key, value)| format!(".set {key}, {value}")));
        lines.push(format!("\n; {} tensors in {} bytes", self.table.len(), self.memory_bytes()));
        for (index, entry) in self.table.iter().enumerate() {
            let line = format!("t{index:<5} {:#010x}  {:<32}", entry.address, entry.to_string());
            lines.push((line + &self.uses(index)).trim_end().into());
        }
        lines.push(format!("\n; {} instructions", words.len()));
        for (index, (instruction, word)) in self.instructions.iter().zip(words).enumerate() {
            let Instruction { operation, name, .. } = instruction;
            lines.push(format!(
                "{index:<5} {word:032x}  {} {}  ; {name:?}",
                operation.stage,
                operation.chain()
            ));
            let operands = |written: bool| {
                let some = instruction.operands().filter(|&(role, _)| operation.writes(role) == written);
                Vec::from_iter(some.map(|(role, index)| format!("{role} t{index}"))).join(", ")
            };
            lines.push(format!("      {} -> {}", operands(false), operands(true)));
            lines.extend(
                Some(settings(operation))
                    .filter(|all| !all.is_empty())
                    .map(|all| format!("      {}", all.join(", "))),
            );
        }
        Ok(lines.join("\n") + "\n")
    }

    /// What the host has to do with a tensor.
    fn uses(&self, index: usize) -> String {
        let inputs = self.signature.inputs.iter().zip(&self.inputs).filter(|(_, all)| all.contains(&index));
        let outputs = self.signature.outputs.iter().zip(&self.outputs).filter(|&(_, &own)| own == index);
        let data = self.data.iter().filter(|(own, _)| *own == index).map(|_| " data".to_owned());
        (inputs.map(|(spec, _)| format!(" input {:?}", spec.name)))
            .chain(outputs.map(|(spec, _)| format!(" output {:?}", spec.name)))
            .chain(data)
            .collect()
    }
}

fn settings(operation: &Operation) -> Vec<String> {
    let mut settings = match operation.array {
        _ if operation.stage == Stage::Update => {
            vec![format!("momentum {}, decay {}", operation.momentum, operation.decay)]
        }
        Array::Conv { stride, pads } => vec![format!("stride {stride}, padding {pads:?}")],
        Array::Linear { transposed } => Vec::from_iter(transposed.then(|| "transposed".into())),
    };
    settings.extend(
        operation
            .pool
            .map(|Window { sizes, strides, pads }| format!("pool {sizes:?} by {strides:?} padded {pads:?}")),
    );
    settings.extend(operation.dropout.map(|Dropout { ratio, gain, stream }| match operation.stage {
        Stage::Forward => format!("dropout {ratio} of stream {stream}, gain {gain}"),
        _ => format!("gain {gain}"),
    }));
    for (output, pruning) in operation.pruning.iter().enumerate() {
        settings.extend(
            pruning
                .map(|Pruning { factor, stream }| format!("pruning{output} at {factor} of stream {stream}")),
        );
    }
    settings
}
