//! The device's flat memory, and the formats of the tensors in it.
//!
//! The loss scale is a power of two, so applying it as a tensor is stored and undoing it as one is read gives the
//! very bits that computing on scaled values would.

use bytemuck::{cast_slice, cast_slice_mut};
use dnnc_runtime::RunError;
use dnnc_tensor::{Storage, Tensor};
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::Fault;
use crate::{Entry, Format, Instruction, LossScale, Program, Role};

/// The least magnitude that `f16` rounds to infinity.
const F16_LIMIT: f32 = 65520.0;

pub(crate) struct Memory<'p> {
    table: &'p [Entry],
    bytes: Storage,
    scale: f32,
}

impl<'p> Memory<'p> {
    /// The memory before a run. What is neither an input nor data reads as NaN.
    pub fn new(program: &'p Program, inputs: &[&Tensor]) -> Result<Self, RunError> {
        let mut memory =
            Self { table: &program.table, bytes: Storage::zeroed(program.memory_bytes())?, scale: 1.0 };
        memory.all().fill(0xff);
        for (index, data) in &program.data {
            memory.all()[program.table[*index].range()].copy_from_slice(data);
        }
        // The scale is itself an input, and must be known before those that it applies to.
        for scaled in [false, true] {
            for ((spec, indices), input) in program.signature.inputs.iter().zip(&program.inputs).zip(inputs) {
                for entry in
                    indices.iter().map(|&index| &program.table[index]).filter(|entry| entry.scaled == scaled)
                {
                    let refuse =
                        |problem| RunError::Target(format!("input '{}' {problem}", spec.name).into());
                    store(entry, memory.scale, input, &mut memory.all()[entry.range()]).map_err(refuse)?;
                }
            }
            memory.scale = program.scale().map_or(1.0, |scale| LossScale(memory.floats(scale)[0]).factor());
        }
        Ok(memory)
    }

    fn all(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    pub fn bytes(&self, index: usize) -> &[u8] {
        &self.bytes[self.table[index].range()]
    }

    fn floats(&self, index: usize) -> Vec<f32> {
        let mut values = vec![0.0; self.table[index].len()];
        self.read_floats(index, &mut values);
        values
    }

    fn read_floats(&self, index: usize, values: &mut [f32]) {
        if self.table[index].format == Format::F32 {
            return values.copy_from_slice(cast_slice(self.bytes(index)));
        }
        cast_slice::<u8, f16>(self.bytes(index)).convert_to_f32_slice(values);
        if self.table[index].scaled {
            let inverse = self.scale.recip();
            values.iter_mut().for_each(|value| *value *= inverse);
        }
    }

    fn codes(&self, index: usize) -> Vec<u8> {
        let (bytes, bits) = (self.bytes(index), self.table[index].format.bits());
        (0..self.table[index].len())
            .map(|at| bytes[at * bits / 8] >> (at * bits % 8) & ((1 << bits) - 1))
            .collect()
    }

    /// Copies a tensor out to the host.
    pub fn unload(&self, index: usize, output: &mut Tensor) {
        let bytes = output.bytes_mut().expect("the outputs were prepared");
        match self.table[index].format {
            _ if bytes.is_empty() => {}
            Format::F16 | Format::F32 => self.read_floats(index, cast_slice_mut(bytes)),
            Format::I64 | Format::Raw => bytes.copy_from_slice(self.bytes(index)),
            Format::U1 | Format::U2 | Format::U4 => bytes.copy_from_slice(&self.codes(index)),
        }
    }
}

/// Converts a tensor of the host, which has the entry's size and [type](Format::dtype).
pub(crate) fn store(entry: &Entry, scale: f32, values: &Tensor, bytes: &mut [u8]) -> Result<(), Fault> {
    match entry.format {
        _ if bytes.is_empty() => {}
        Format::F16 | Format::F32 => return store_floats(entry, scale, cast_slice(values.bytes()), bytes),
        Format::I64 | Format::Raw => bytes.copy_from_slice(values.bytes()),
        Format::U1 | Format::U2 | Format::U4 => store_codes(entry, values.bytes(), bytes),
    }
    Ok(())
}

/// A scaled tensor may overflow, since the update looks for that. In another it would go unnoticed.
fn store_floats(entry: &Entry, scale: f32, values: &[f32], bytes: &mut [u8]) -> Result<(), Fault> {
    if entry.format == Format::F32 {
        bytes.copy_from_slice(cast_slice(values));
        return Ok(());
    }
    let halves: &mut [f16] = cast_slice_mut(bytes);
    if entry.scaled {
        halves.convert_from_f32_slice(&Vec::from_iter(values.iter().map(|value| value * scale)));
        return Ok(());
    }
    halves.convert_from_f32_slice(values);
    let overflows = |value: &f32| (value.abs() >= F16_LIMIT) & value.is_finite();
    // Counting has no early exit, and so is done on vectors.
    if values.iter().filter(|value| overflows(value)).count() == 0 {
        return Ok(());
    }
    let value = values.iter().find(|value| overflows(value)).expect("one was counted");
    Err(format!("holds {value:e}, which is too large for f16; the preset f32 has room for it"))
}

fn store_codes(entry: &Entry, codes: &[u8], bytes: &mut [u8]) {
    let bits = entry.format.bits();
    for (byte, codes) in bytes.iter_mut().zip(codes.chunks(8 / bits)) {
        *byte = codes.iter().rev().fold(0, |byte, code| byte << bits | code & ((1 << bits) - 1));
    }
}

/// The memory as one instruction sees it.
pub(crate) struct Operands<'a, 'p> {
    memory: &'a mut Memory<'p>,
    indices: Vec<(Role, usize)>,
}

impl<'a, 'p> Operands<'a, 'p> {
    pub fn new(memory: &'a mut Memory<'p>, instruction: &Instruction) -> Self {
        Self { memory, indices: instruction.operands().collect() }
    }

    fn index(&self, role: Role) -> usize {
        self.indices.iter().find(|&&(other, _)| other == role).expect("the operation has that operand").1
    }

    pub fn entry(&self, role: Role) -> &'p Entry {
        &self.memory.table[self.index(role)]
    }

    pub fn floats(&self, role: Role) -> Vec<f32> {
        self.memory.floats(self.index(role))
    }

    /// The bits of a mask, or a pool's positions.
    pub fn codes(&self, role: Role) -> Vec<u8> {
        self.memory.codes(self.index(role))
    }

    pub fn integers(&self, role: Role) -> &[i64] {
        cast_slice(self.memory.bytes(self.index(role)))
    }

    pub fn set_floats(&mut self, role: Role, values: &[f32]) -> Result<(), Fault> {
        let (entry, scale) = (self.entry(role), self.memory.scale);
        let stored = store_floats(entry, scale, values, &mut self.memory.all()[entry.range()]);
        stored.map_err(|problem| format!("fails: its {role} {problem}"))
    }

    pub fn set_codes(&mut self, role: Role, codes: &[u8]) {
        let entry = self.entry(role);
        store_codes(entry, codes, &mut self.memory.all()[entry.range()]);
    }

    /// Rounds values as an operand would hold them. Those that would overflow stay as they are.
    pub fn round(&self, role: Role, values: &mut [f32]) {
        if self.entry(role).format == Format::F16 {
            let (mut halves, mut rounded) = (vec![f16::ZERO; values.len()], vec![0.0; values.len()]);
            halves.convert_from_f32_slice(values);
            halves.convert_to_f32_slice(&mut rounded);
            for (value, rounded) in values.iter_mut().zip(rounded) {
                *value = if rounded.is_finite() { rounded } else { *value };
            }
        }
    }
}
