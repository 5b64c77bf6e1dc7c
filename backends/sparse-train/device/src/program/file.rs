//! A program as one file: a header, the words, an index, the initial data, and a checksum.

use dnnc_file::Digest;
use dnnc_runtime::Signature;
use serde::{Deserialize, Serialize};

use super::word::{self, Context, Record};
use super::{Program, ProgramError};
use crate::{Description, Entry, Hardware, Plan};

const MAGIC: [u8; 8] = *b"S2TRAIN\0";
pub(super) const VERSION: u64 = 1;

/// All but the words and the data. It is stored as JSON.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Index {
    /// The description, as TOML.
    hardware: String,
    records: Vec<Record>,
    table: Vec<Entry>,
    /// The tensor and the length of each piece of data.
    data: Vec<(usize, usize)>,
    signature: Signature,
    inputs: Vec<Vec<usize>>,
    outputs: Vec<usize>,
}

fn damaged(problem: impl ToString) -> ProgramError {
    ProgramError::Damaged(problem.to_string())
}

fn take<'b>(bytes: &mut &'b [u8], len: usize) -> Result<&'b [u8], ProgramError> {
    bytes.split_off(..len).ok_or_else(|| damaged("it is cut short"))
}

fn take_number(bytes: &mut &[u8]) -> Result<u64, ProgramError> {
    Ok(u64::from_le_bytes(take(bytes, 8)?.try_into().expect("it has 8 bytes")))
}

impl Program {
    /// Checks it, and gives the bytes that the device runs.
    pub fn encode(&self) -> Result<Vec<u8>, ProgramError> {
        let words = self.words(&self.check()?);
        let index = Index {
            hardware: self.hardware.to_toml(),
            records: self.instructions.iter().map(word::record).collect(),
            table: self.table.clone(),
            data: self.data.iter().map(|(index, bytes)| (*index, bytes.len())).collect(),
            signature: self.signature.clone(),
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
        };
        let index = serde_json::to_vec(&index).expect("an index is plain data");
        let mut out = MAGIC.to_vec();
        out.extend([VERSION, words.len() as u64, index.len() as u64].into_iter().flat_map(u64::to_le_bytes));
        out.extend(words.into_iter().flat_map(u128::to_be_bytes).chain(index));
        self.data.iter().for_each(|(_, bytes)| out.extend_from_slice(bytes));
        let checksum = Digest::of(&out);
        out.extend(checksum.0);
        Ok(out)
    }

    /// Reads and checks what [`Self::encode`] wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self, ProgramError> {
        let mut rest = bytes.strip_prefix(&MAGIC).ok_or(ProgramError::NotAProgram)?;
        let version = take_number(&mut rest)?;
        if version != VERSION {
            return Err(ProgramError::Version(version));
        }
        let (mut rest, checksum) = rest.split_last_chunk().ok_or_else(|| damaged("it is cut short"))?;
        if Digest::of(&bytes[..bytes.len() - checksum.len()]) != Digest(*checksum) {
            return Err(damaged("its checksum does not match"));
        }
        let (count, index_bytes) = (take_number(&mut rest)? as usize, take_number(&mut rest)? as usize);
        let words = take(&mut rest, count.saturating_mul(16))?.as_chunks().0;
        let words: Vec<u128> = words.iter().copied().map(u128::from_be_bytes).collect();
        let Index { hardware, records, table, data, signature, inputs, outputs } =
            serde_json::from_slice(take(&mut rest, index_bytes)?).map_err(damaged)?;
        let data = data.into_iter().map(|(index, len)| Ok((index, take(&mut rest, len)?.to_vec())));
        let data = data.collect::<Result<_, ProgramError>>()?;
        if !rest.is_empty() {
            return Err(damaged("it goes on after its data"));
        }

        let decode = |(index, &word)| {
            word::decode(word, &records).map_err(|problem| damaged(format!("instruction {index} {problem}")))
        };
        let instructions = words.iter().enumerate().map(decode).collect::<Result<_, _>>()?;
        let hardware = Hardware::parse(&hardware)?;
        let program = Self { hardware, instructions, table, data, signature, inputs, outputs };
        match program.words(&program.check()?).iter().zip(&words).position(|(due, found)| due != found) {
            Some(index) => {
                Err(damaged(format!("the word of instruction {index} does not suit its operands")))
            }
            None => Ok(program),
        }
    }

    pub(super) fn words(&self, plans: &[Plan]) -> Vec<u128> {
        let residual_family = self.instructions.iter().any(|instruction| instruction.operation.residual);
        let context = Context { hardware: &self.hardware, residual_family };
        let instructions = self.instructions.iter().zip(plans).enumerate();
        instructions
            .map(|(record, (instruction, plan))| word::encode(instruction, plan, record, context))
            .collect()
    }
}
