//! Loads a position-independent ELF relocatable object into executable memory.
//!
//! An image is one mapping: the object's code and constants, then a link for each symbol that is imported or
//! reached through the global offset table. It is filled in while writable, and only then made executable and
//! read-only. So an object can have no writable data, which concurrent runs would race on anyway.

mod aarch64;
mod imports;
mod x86_64;

use std::collections::{BTreeMap, HashMap};
use std::io;

use memmap2::{Mmap, MmapMut};
use object::elf::{self, RelocationType};
use object::read::elf::{ElfFile64, ElfSection64};
use object::{
    Architecture, LittleEndian, Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationFlags,
    RelocationTarget, SectionFlags, SectionIndex, SectionKind, SymbolIndex, SymbolKind,
};

type File<'a> = ElfFile64<'a, LittleEndian>;

/// A mapping is aligned to at least this, which bounds the alignment of a section.
const PAGE: usize = 4096;

/// A link is a stub that jumps to a symbol at any distance, followed by that symbol's address, which doubles
/// as its entry in the global offset table.
const LINK_BYTES: usize = 16;
const STUB_BYTES: usize = 8;

/// Why an object could not be loaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ObjectError {
    #[error("it is not a valid 64-bit ELF relocatable object: {0}")]
    Malformed(String),
    #[error("it holds code for {found}, but this machine is {}", std::env::consts::ARCH)]
    WrongArchitecture { found: String },
    #[error("section '{0}' is writable, but kernels may keep no state")]
    WritableSection(String),
    #[error("it imports '{0}', which the runtime does not provide")]
    UnknownImport(String),
    #[error("the relocation of type {kind} at {place} is not supported; compile position-independent code")]
    UnknownRelocation { kind: u32, place: String },
    #[error("the target of the relocation of type {kind} at {place} is out of reach or misaligned")]
    Unreachable { kind: u32, place: String },
    #[error("cannot map executable memory: {0}")]
    Map(io::Error),
}

fn malformed(cause: impl ToString) -> ObjectError {
    ObjectError::Malformed(cause.to_string())
}

/// What the loader knows of an instruction set.
struct Isa {
    /// Jumps to the address in the eight bytes that follow it.
    stub: [u8; STUB_BYTES],
    rule: fn(RelocationType) -> Option<Rule>,
}

/// How to apply one type of relocation.
struct Rule {
    via: Via,
    /// Writes a target's address into the bytes that start at a place, given the addresses of both. It fails
    /// if the target does not fit the field, or the field does not fit the bytes.
    patch: fn(bytes: &mut [u8], place: i64, target: i64) -> Option<()>,
}

/// Which of a symbol's addresses a relocation wants.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Via {
    /// The symbol itself, or its stub if it is imported.
    Symbol,
    /// Its entry in the global offset table.
    Table,
}

fn patch_absolute64(bytes: &mut [u8], _place: i64, target: i64) -> Option<()> {
    *bytes.first_chunk_mut()? = target.to_le_bytes();
    Some(())
}

fn patch_relative64(bytes: &mut [u8], place: i64, target: i64) -> Option<()> {
    patch_absolute64(bytes, place, target.checked_sub(place)?)
}

fn patch_relative32(bytes: &mut [u8], place: i64, target: i64) -> Option<()> {
    *bytes.first_chunk_mut()? = i32::try_from(target.checked_sub(place)?).ok()?.to_le_bytes();
    Some(())
}

/// An object in executable memory.
pub(super) struct Image {
    memory: Mmap,
    /// The global functions, with their offsets.
    functions: Vec<(String, usize)>,
}

impl Image {
    pub(super) fn load(object: &[u8]) -> Result<Self, ObjectError> {
        let file = File::parse(object).map_err(malformed)?;
        if file.kind() != ObjectKind::Relocatable {
            return Err(malformed("it has been linked"));
        }
        let isa = match file.architecture() {
            Architecture::X86_64 if cfg!(target_arch = "x86_64") => &x86_64::ISA,
            Architecture::Aarch64 if cfg!(target_arch = "aarch64") => &aarch64::ISA,
            other => {
                return Err(ObjectError::WrongArchitecture { found: format!("{other:?}").to_lowercase() });
            }
        };
        let layout = Layout::plan(&file, isa)?;
        let mut memory = MmapMut::map_anon(layout.bytes.max(1)).map_err(ObjectError::Map)?;
        layout.write(&mut memory)?;
        let memory = memory.make_exec().map_err(ObjectError::Map)?;
        #[cfg(target_arch = "aarch64")]
        aarch64::flush_instruction_cache(&memory);
        Ok(Self { memory, functions: layout.functions()? })
    }

    /// The global functions, whose addresses are valid while the image lives.
    pub(super) fn functions(&self) -> impl Iterator<Item = (&str, *const u8)> {
        self.functions.iter().map(|(name, offset)| (name.as_str(), self.memory[*offset..].as_ptr()))
    }
}

struct Section<'a> {
    name: &'a str,
    data: &'a [u8],
    /// Its position in the image.
    offset: usize,
}

struct Fixup {
    section: usize,
    /// Its position in the section.
    offset: usize,
    kind: RelocationType,
    rule: Rule,
    symbol: SymbolIndex,
    addend: i64,
}

/// Where each part of an object goes in its image.
struct Layout<'a> {
    file: &'a File<'a>,
    isa: &'a Isa,
    /// The sections that are loaded, by their index in the file.
    sections: BTreeMap<usize, Section<'a>>,
    fixups: Vec<Fixup>,
    /// The offset of each symbol's link.
    links: HashMap<SymbolIndex, usize>,
    bytes: usize,
}

impl<'a> Layout<'a> {
    fn plan(file: &'a File<'a>, isa: &'a Isa) -> Result<Self, ObjectError> {
        let mut layout = Self {
            file,
            isa,
            sections: BTreeMap::new(),
            fixups: Vec::new(),
            links: HashMap::new(),
            bytes: 0,
        };
        for section in file.sections() {
            layout.add_section(&section)?;
        }
        layout.bytes = layout.bytes.next_multiple_of(LINK_BYTES);
        for fixup in &layout.fixups {
            let imported = file.symbol_by_index(fixup.symbol).map_err(malformed)?.is_undefined();
            if (imported || fixup.rule.via == Via::Table) && !layout.links.contains_key(&fixup.symbol) {
                layout.links.insert(fixup.symbol, layout.bytes);
                layout.bytes += LINK_BYTES;
            }
        }
        Ok(layout)
    }

    fn add_section(&mut self, section: &ElfSection64<'a, 'a, LittleEndian>) -> Result<(), ObjectError> {
        let name = section.name().map_err(malformed)?;
        let SectionFlags::Elf { sh_flags: flags, .. } = section.flags() else {
            unreachable!("the file is ELF")
        };
        // Nothing unwinds through a kernel.
        if !flags.contains(elf::SHF_ALLOC) || name == ".eh_frame" {
            return Ok(());
        }
        // Tables of addresses are marked writable only so that a loader can relocate them.
        if flags.contains(elf::SHF_WRITE) && section.size() > 0 && !name.starts_with(".data.rel.ro") {
            return Err(ObjectError::WritableSection(name.into()));
        }
        let (data, alignment) = (section.data().map_err(malformed)?, section.align().max(1) as usize);
        if !PAGE.is_multiple_of(alignment) || data.len() as u64 != section.size() {
            return Err(malformed(format!("section '{name}' has no contents or an unsupported alignment")));
        }
        let (index, offset) = (section.index().0, self.bytes.next_multiple_of(alignment));
        self.bytes = offset + data.len();
        self.sections.insert(index, Section { name, data, offset });

        for (offset, relocation) in section.relocations() {
            let (offset, addend) = (offset as usize, relocation.addend());
            let RelocationFlags::Elf { r_type: kind } = relocation.flags() else {
                unreachable!("the file is ELF")
            };
            let unknown = || ObjectError::UnknownRelocation { kind: kind.0, place: place(name, offset) };
            let rule =
                (self.isa.rule)(kind).filter(|_| !relocation.has_implicit_addend()).ok_or_else(unknown)?;
            let RelocationTarget::Symbol(symbol) = relocation.target() else { return Err(unknown()) };
            if offset >= data.len() {
                return Err(malformed(format!(
                    "the relocation at {} is outside its section",
                    place(name, offset)
                )));
            }
            self.fixups.push(Fixup { section: index, offset, kind, rule, symbol, addend });
        }
        Ok(())
    }

    /// Fills in the image, for execution at the address where it is.
    fn write(&self, image: &mut [u8]) -> Result<(), ObjectError> {
        let base = image.as_ptr().addr();
        for section in self.sections.values() {
            image[section.offset..][..section.data.len()].copy_from_slice(section.data);
        }
        for fixup in &self.fixups {
            let symbol = self.file.symbol_by_index(fixup.symbol).map_err(malformed)?;
            let address = if symbol.is_undefined() {
                let name = symbol.name().map_err(malformed)?;
                imports::resolve(name).ok_or_else(|| ObjectError::UnknownImport(name.into()))?
            } else {
                base + self.offset_of(&symbol)?
            };
            let link = self.links.get(&fixup.symbol).copied();
            if let Some(link) = link {
                image[link..link + STUB_BYTES].copy_from_slice(&self.isa.stub);
                image[link + STUB_BYTES..link + LINK_BYTES].copy_from_slice(&(address as u64).to_le_bytes());
            }
            let target = match (fixup.rule.via, link) {
                (Via::Table, Some(link)) => base + link + STUB_BYTES,
                (Via::Symbol, Some(link)) if symbol.is_undefined() => base + link,
                _ => address,
            };
            let section = &self.sections[&fixup.section];
            let at = section.offset + fixup.offset;
            let bytes = &mut image[at..section.offset + section.data.len()];
            (fixup.rule.patch)(bytes, (base + at) as i64, (target as i64).wrapping_add(fixup.addend))
                .ok_or_else(|| ObjectError::Unreachable {
                    kind: fixup.kind.0,
                    place: place(section.name, fixup.offset),
                })?;
        }
        Ok(())
    }

    /// The position in the image of a symbol that the object defines.
    fn offset_of(&self, symbol: &impl ObjectSymbol<'a>) -> Result<usize, ObjectError> {
        let section = symbol.section_index().and_then(|SectionIndex(index)| self.sections.get(&index));
        match (section, symbol.address() as usize) {
            (Some(section), offset) if offset <= section.data.len() => Ok(section.offset + offset),
            _ => Err(malformed(format!(
                "symbol '{}' is in no loaded section",
                symbol.name().map_err(malformed)?
            ))),
        }
    }

    fn functions(&self) -> Result<Vec<(String, usize)>, ObjectError> {
        let is_code = |index| self.file.section_by_index(index).is_ok_and(|s| s.kind() == SectionKind::Text);
        (self.file.symbols())
            .filter(|symbol| symbol.is_global() && symbol.kind() == SymbolKind::Text)
            .filter(|symbol| symbol.section_index().is_some_and(is_code))
            .map(|symbol| Ok((symbol.name().map_err(malformed)?.into(), self.offset_of(&symbol)?)))
            .collect()
    }
}

fn place(section: &str, offset: usize) -> String {
    format!("{section}+{offset:#x}")
}
