//! The relocations of x86-64's small position-independent code model.

use object::elf::{self, RelocationType};

use super::{Isa, Rule, Via, patch_absolute64, patch_relative32, patch_relative64};

pub(super) const ISA: Isa = Isa {
    // jmp *2(%rip); ud2
    stub: [0xff, 0x25, 0x02, 0x00, 0x00, 0x00, 0x0f, 0x0b],
    rule,
};

fn rule(kind: RelocationType) -> Option<Rule> {
    Some(match kind {
        elf::R_X86_64_64 => Rule { via: Via::Symbol, patch: patch_absolute64 },
        elf::R_X86_64_PC64 => Rule { via: Via::Symbol, patch: patch_relative64 },
        elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 => Rule { via: Via::Symbol, patch: patch_relative32 },
        // The X forms allow a linker to rewrite the instruction, but do not require it.
        elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX => {
            Rule { via: Via::Table, patch: patch_relative32 }
        }
        _ => return None,
    })
}
