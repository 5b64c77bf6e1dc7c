//! The relocations of AArch64's small position-independent code model.

use object::elf::{self, RelocationType};

use super::{Isa, Rule, Via, patch_absolute64, patch_relative32, patch_relative64};

pub(super) const ISA: Isa = Isa {
    // ldr x16, .+8; br x16
    stub: [0x50, 0x00, 0x00, 0x58, 0x00, 0x02, 0x1f, 0xd6],
    rule,
};

fn rule(kind: RelocationType) -> Option<Rule> {
    let direct = |patch| Rule { via: Via::Symbol, patch };
    Some(match kind {
        elf::R_AARCH64_ABS64 => direct(patch_absolute64),
        elf::R_AARCH64_PREL64 => direct(patch_relative64),
        elf::R_AARCH64_PREL32 | elf::R_AARCH64_PLT32 => direct(patch_relative32),
        elf::R_AARCH64_CALL26 | elf::R_AARCH64_JUMP26 => direct(patch_branch),
        elf::R_AARCH64_ADR_PREL_PG_HI21 => direct(patch_page),
        elf::R_AARCH64_ADD_ABS_LO12_NC | elf::R_AARCH64_LDST8_ABS_LO12_NC => direct(patch_page_offset::<1>),
        elf::R_AARCH64_LDST16_ABS_LO12_NC => direct(patch_page_offset::<2>),
        elf::R_AARCH64_LDST32_ABS_LO12_NC => direct(patch_page_offset::<4>),
        elf::R_AARCH64_LDST64_ABS_LO12_NC => direct(patch_page_offset::<8>),
        elf::R_AARCH64_LDST128_ABS_LO12_NC => direct(patch_page_offset::<16>),
        elf::R_AARCH64_ADR_GOT_PAGE => Rule { via: Via::Table, patch: patch_page },
        elf::R_AARCH64_LD64_GOT_LO12_NC => Rule { via: Via::Table, patch: patch_page_offset::<8> },
        _ => return None,
    })
}

/// `b` and `bl` hold a distance in instructions.
fn patch_branch(bytes: &mut [u8], place: i64, target: i64) -> Option<()> {
    set_field(bytes, 0, 26, signed(scaled(target.checked_sub(place)?, 4)?, 26)?)
}

/// `adrp` holds a distance in pages of 4 KiB, in two fields.
fn patch_page(bytes: &mut [u8], place: i64, target: i64) -> Option<()> {
    let pages = signed((target >> 12) - (place >> 12), 21)?;
    set_field(bytes, 29, 2, pages)?;
    set_field(bytes, 5, 19, pages >> 2)
}

/// `add`, loads and stores hold an offset within a page, in units of the access.
fn patch_page_offset<const UNIT: i64>(bytes: &mut [u8], _place: i64, target: i64) -> Option<()> {
    set_field(bytes, 10, 12, scaled(target & 0xfff, UNIT)?)
}

fn scaled(value: i64, unit: i64) -> Option<i64> {
    (value % unit == 0).then_some(value / unit)
}

fn signed(value: i64, bits: u32) -> Option<i64> {
    (-(1 << (bits - 1))..1 << (bits - 1)).contains(&value).then_some(value)
}

fn set_field(bytes: &mut [u8], shift: u32, bits: u32, value: i64) -> Option<()> {
    let instruction = bytes.first_chunk_mut()?;
    let mask = ((1 << bits) - 1) << shift;
    *instruction = (u32::from_le_bytes(*instruction) & !mask | (value as u32) << shift & mask).to_le_bytes();
    Some(())
}

/// Instruction fetch is not coherent with data writes on this architecture.
#[cfg(target_arch = "aarch64")]
#[allow(unsafe_code)]
pub(super) fn flush_instruction_cache(code: &[u8]) {
    unsafe extern "C" {
        fn __clear_cache(start: *const u8, end: *const u8);
    }
    let range = code.as_ptr_range();
    // SAFETY: the range is mapped, and flushing it changes no data.
    unsafe { __clear_cache(range.start, range.end) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patched(kind: RelocationType, instruction: u32, distance: i64) -> Option<u32> {
        const PLACE: i64 = 0x7f00_1234_5000;
        let mut bytes = instruction.to_le_bytes();
        (rule(kind)?.patch)(&mut bytes, PLACE, PLACE + distance)?;
        Some(u32::from_le_bytes(bytes))
    }

    /// The expected words are what an assembler makes of the instructions in the comments.
    #[test]
    fn fields_are_encoded() {
        // bl .-8
        assert_eq!(patched(elf::R_AARCH64_CALL26, 0x9400_0000, -8), Some(0x97ff_fffe));
        // adrp x8, .+0x5000 and adrp x8, .-0x1000
        assert_eq!(patched(elf::R_AARCH64_ADR_PREL_PG_HI21, 0x9000_0008, 0x5ff0), Some(0xb000_0028));
        assert_eq!(patched(elf::R_AARCH64_ADR_GOT_PAGE, 0x9000_0008, -8), Some(0xf0ff_ffe8));
        // add x8, x8, #0xabc
        assert_eq!(patched(elf::R_AARCH64_ADD_ABS_LO12_NC, 0x9100_0108, 0x1abc), Some(0x912a_f108));
        // ldr q0, [x8, #0xff0]
        assert_eq!(patched(elf::R_AARCH64_LDST128_ABS_LO12_NC, 0x3dc0_0100, 0x5ff0), Some(0x3dc3_fd00));
        // ldr x8, [x8, #0xff8]
        assert_eq!(patched(elf::R_AARCH64_LD64_GOT_LO12_NC, 0xf940_0108, -8), Some(0xf947_fd08));
    }

    #[test]
    fn distant_and_misaligned_targets_are_refused() {
        assert_eq!(patched(elf::R_AARCH64_CALL26, 0x9400_0000, 1 << 27), None);
        assert_eq!(patched(elf::R_AARCH64_ADR_PREL_PG_HI21, 0x9000_0008, 1 << 32), None);
        assert_eq!(patched(elf::R_AARCH64_LDST128_ABS_LO12_NC, 0x3dc0_0100, 8), None);
    }
}
