//! The disassembler.

use std::collections::HashSet;
use std::fmt;

use super::{UOP_PREFIX, directive};
use crate::isa::syntax::{Operand, Operation};
use crate::{Image, Instruction, Uop};

impl Image {
    /// The assembly that [`Self::assemble`] reads. Each instruction has its position in a comment.
    ///
    /// # Panics
    ///
    /// If a region names a tensor that does not exist, which [`Self::check`] refuses.
    pub fn listing(&self) -> String {
        let mut lines = directive::header(self);
        for (id, uops) in self.program.kernels.iter().enumerate() {
            lines.push(format!("\n#{id}:"));
            lines.extend(uops.iter().map(|uop| format!("    {uop}")));
        }

        let mut targets = HashSet::new();
        for mut instruction in self.program.code.iter().copied() {
            for operand in instruction.operands() {
                if let Operand::Target(target) = operand {
                    targets.insert(*target);
                }
            }
        }
        let mut layers = self.layers.iter().peekable();
        if layers.peek().is_none_or(|layer| layer.start > 0) {
            lines.push(String::new());
        }
        for (position, instruction) in (0..).zip(&self.program.code) {
            while let Some(layer) = layers.next_if(|layer| layer.start <= position) {
                lines.extend(directive::layer(layer));
            }
            if targets.contains(&position) {
                lines.push(format!("L{position}:"));
            }
            lines.push(format!("    {:<40} ; {position}", instruction.to_string()));
        }
        lines.extend(layers.flat_map(directive::layer));
        lines.join("\n") + "\n"
    }
}

fn write(f: &mut fmt::Formatter<'_>, mut operation: impl Operation) -> fmt::Result {
    f.write_str(operation.mnemonic())?;
    let mut separator = " ";
    operation
        .operands()
        .iter()
        .try_for_each(|operand| write!(f, "{}{operand}", std::mem::replace(&mut separator, ", ")))
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write(f, *self)
    }
}

impl fmt::Display for Uop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(UOP_PREFIX)?;
        write(f, *self)
    }
}
