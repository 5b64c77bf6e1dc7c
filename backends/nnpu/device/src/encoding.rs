//! The binary encoding of a program: a header, each operation as its opcode and operands, and a checksum.

use dnnc_file::Digest;

use crate::isa::syntax::{Operand, Operation};
use crate::{Address, Immediate, Mode, Program};

const MAGIC: [u8; 4] = *b"NNPU";
const VERSION: u32 = 1;

/// Why some bytes are not a program.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DecodeError {
    #[error("the code is not an NNPU program")]
    NotAProgram,
    #[error("the program has encoding version {0}, but this build reads version {VERSION}")]
    Version(u32),
    #[error("the program is damaged at {place}: {problem}")]
    Malformed { place: String, problem: String },
    #[error("the program is damaged: its checksum does not match")]
    Checksum,
}

impl Program {
    /// The bytes that the device runs.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = [MAGIC, VERSION.to_le_bytes(), (self.kernels.len() as u32).to_le_bytes()].concat();
        self.kernels.iter().for_each(|uops| encode_list(uops, &mut out));
        encode_list(&self.code, &mut out);
        let checksum = Digest::of(&out);
        out.extend(checksum.0);
        out
    }

    /// Reads what [`Self::encode`] wrote. Whether some hardware can run it is for [`Self::check`] to say.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader(bytes.strip_prefix(&MAGIC).ok_or(DecodeError::NotAProgram)?);
        let version = reader.word().map_err(at("its header"))?;
        if version != VERSION {
            return Err(DecodeError::Version(version));
        }
        // The checksum comes last, so that damage that can be placed is reported with its place.
        let kernels = (0..reader.word().map_err(at("its header"))?)
            .map(|kernel| reader.list(|index| format!("uop {index} of #{kernel}")))
            .collect::<Result<_, _>>()?;
        let code = reader.list(|index| format!("instruction {index}"))?;
        if reader.0 != Digest::of(&bytes[..bytes.len() - reader.0.len()]).0 {
            return Err(DecodeError::Checksum);
        }
        Ok(Self { kernels, code })
    }
}

fn encode_list(operations: &[impl Operation], out: &mut Vec<u8>) {
    out.extend((operations.len() as u32).to_le_bytes());
    for mut operation in operations.iter().copied() {
        out.push(operation.opcode() as u8);
        for operand in operation.operands() {
            match operand {
                Operand::Register(register) => out.push(register.0),
                Operand::Pipeline(pipeline) => out.push(pipeline.0),
                Operand::PipelineRegister(register) => out.push(*register),
                Operand::Mode(mode) => out.push(*mode as u8),
                Operand::Flag(flag) => out.push((*flag).into()),
                Operand::Kernel(word) | Operand::Target(word) | Operand::Count(word) => {
                    out.extend(word.to_le_bytes());
                }
                Operand::Integer(integer) => out.extend(integer.to_le_bytes()),
                Operand::Indexed(offset, register) => {
                    out.extend(offset.to_le_bytes().into_iter().chain([register.0]))
                }
                Operand::Address(Address { outer, inner, constant, register }) => {
                    out.extend(
                        [outer.to_le_bytes(), inner.to_le_bytes(), constant.to_le_bytes()].as_flattened(),
                    );
                    out.push(*register);
                }
                Operand::Element(Immediate::Integer(value)) => {
                    out.extend([0].into_iter().chain(value.to_le_bytes()))
                }
                Operand::Element(Immediate::Float(bits)) => {
                    out.extend([1].into_iter().chain(bits.to_le_bytes()))
                }
            }
        }
    }
}

fn at(place: impl Into<String>) -> impl FnOnce(String) -> DecodeError {
    |problem| DecodeError::Malformed { place: place.into(), problem }
}

/// The bytes that are yet to be read.
struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn list<T: Operation>(&mut self, place: impl Fn(u32) -> String) -> Result<Vec<T>, DecodeError> {
        let count = self.word().map_err(at(place(0)))?;
        (0..count).map(|index| self.operation().map_err(|problem| at(place(index))(problem))).collect()
    }

    fn operation<T: Operation>(&mut self) -> Result<T, String> {
        let mut operation = self.choice("opcode", T::blanks())?.1;
        for operand in operation.operands() {
            match operand {
                Operand::Register(register) => register.0 = self.byte()?,
                Operand::Pipeline(pipeline) => pipeline.0 = self.byte()?,
                Operand::PipelineRegister(register) => *register = self.byte()?,
                Operand::Mode(mode) => *mode = *self.choice("mode", &Mode::ALL)?,
                Operand::Flag(flag) => *flag = self.flag()?,
                Operand::Kernel(word) | Operand::Target(word) | Operand::Count(word) => {
                    *word = self.word()?
                }
                Operand::Integer(integer) => *integer = self.integer()?,
                Operand::Indexed(offset, register) => (*offset, register.0) = (self.integer()?, self.byte()?),
                Operand::Address(address) => {
                    let (outer, inner) = (self.integer()?, self.integer()?);
                    *address = Address { outer, inner, constant: self.word()?, register: self.byte()? };
                }
                Operand::Element(element) => {
                    let is_float = self.flag()?;
                    *element = if is_float { Immediate::Float(self.word()?) } else { self.integer()?.into() };
                }
            }
        }
        Ok(operation)
    }

    fn choice<'t, T>(&mut self, what: &str, choices: &'t [T]) -> Result<&'t T, String> {
        let index = self.byte()?;
        choices.get(usize::from(index)).ok_or_else(|| format!("there is no {what} {index}"))
    }

    fn flag(&mut self) -> Result<bool, String> {
        self.choice("flag value", &[false, true]).copied()
    }

    fn byte(&mut self) -> Result<u8, String> {
        self.take().map(u8::from_le_bytes)
    }

    fn word(&mut self) -> Result<u32, String> {
        self.take().map(u32::from_le_bytes)
    }

    fn integer(&mut self) -> Result<i32, String> {
        self.take().map(i32::from_le_bytes)
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], String> {
        let bytes;
        (bytes, self.0) = self.0.split_first_chunk().ok_or("it is cut short")?;
        Ok(*bytes)
    }
}
