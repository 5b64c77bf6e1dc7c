//! What instructions and uops take as operands.

use std::fmt;

use super::PIPELINE_REGISTERS;
use crate::{ElementType, Hardware, SCRATCHPADS};

/// One of the scalar core's registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Register(pub u8);

impl Register {
    /// Reads as zero, and ignores writes.
    pub const ZERO: Self = Self(0);
}

/// A pipeline, by its number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Pipeline(pub u8);

impl Pipeline {
    /// The scalar core, which runs no uops but may post and await tokens.
    pub const CORE: Self = Self(0);
    /// Transfers between host memory and the scratchpads.
    pub const DMA: Self = Self(1);
    /// The matrix unit, which also fills and drains the accumulator.
    pub const MATRIX: Self = Self(2);
    /// The vector unit.
    pub const VECTOR: Self = Self(3);
    /// How many there are, with the scalar core.
    pub const COUNT: usize = 4 + SCRATCHPADS;

    /// The pipeline that copies and fills into a scratchpad.
    pub const fn copy(scratchpad: usize) -> Self {
        Self(4 + scratchpad as u8)
    }

    /// The scratchpad that it writes, if it is a copy pipeline.
    pub fn scratchpad(self) -> Option<usize> {
        self.index().checked_sub(4)
    }

    /// Its number.
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// Its name in reports, such as `matrix` or `copy0`.
    pub fn name(self) -> String {
        match self.scratchpad() {
            Some(scratchpad) => format!("copy{scratchpad}"),
            None => ["core", "dma", "matrix", "vector"][self.index()].into(),
        }
    }
}

impl fmt::Display for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pipeline {} ({})", self.0, self.name())
    }
}

/// The types that a uop reads and writes. Its number in assembly is its position here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Mode {
    /// Narrow to narrow.
    #[default]
    Narrow,
    /// Widens, and then computes.
    Widen,
    /// Computes wide, and then narrows.
    WideToNarrow,
    /// Wide to wide.
    Wide,
}

impl Mode {
    /// All of them, by number.
    pub const ALL: [Self; 4] = [Self::Narrow, Self::Widen, Self::WideToNarrow, Self::Wide];

    /// The type that it reads.
    pub fn input(self, hardware: &Hardware) -> ElementType {
        if matches!(self, Self::Narrow | Self::Widen) { hardware.narrow } else { hardware.wide }
    }

    /// The type that it writes.
    pub fn output(self, hardware: &Hardware) -> ElementType {
        if matches!(self, Self::Narrow | Self::WideToNarrow) { hardware.narrow } else { hardware.wide }
    }
}

/// A constant element. It is converted to the type that its uop computes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Immediate {
    /// An integer, which suits any hardware.
    Integer(i32),
    /// The bits of an `f32`, which only floating-point hardware takes.
    Float(u32),
}

impl From<i32> for Immediate {
    fn from(value: i32) -> Self {
        Self::Integer(value)
    }
}

impl From<f32> for Immediate {
    fn from(value: f32) -> Self {
        Self::Float(value.to_bits())
    }
}

/// The byte address `{outer:inner:constant:register}`. Its arithmetic wraps at 32 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Address {
    /// The step of the outer hardware loop.
    pub outer: i32,
    /// The step of the inner hardware loop.
    pub inner: i32,
    /// The constant part.
    pub constant: u32,
    /// The pipeline register that is added, or 0 for none.
    pub register: u8,
}

impl Address {
    /// An address that is always the same.
    pub const fn fixed(constant: u32) -> Self {
        Self { outer: 0, inner: 0, constant, register: 0 }
    }

    /// Rows that start here, and lie `stride` bytes apart.
    pub const fn rows(self, stride: i32) -> Rows {
        Rows { start: self, stride }
    }

    /// Its value in one iteration.
    pub fn at(self, iteration: &Iteration) -> u32 {
        (self.constant.wrapping_add(iteration.registers[usize::from(self.register) % PIPELINE_REGISTERS]))
            .wrapping_add(self.outer.cast_unsigned().wrapping_mul(iteration.outer))
            .wrapping_add(self.inner.cast_unsigned().wrapping_mul(iteration.inner))
    }
}

/// An address and the stride that follows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rows {
    /// Where the first row starts.
    pub start: Address,
    /// The bytes from the start of one row to that of the next.
    pub stride: i32,
}

/// What a micro-kernel's addresses depend on. The default makes each address its constant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Iteration {
    /// The index of the outer hardware loop.
    pub outer: u32,
    /// The index of the inner hardware loop.
    pub inner: u32,
    /// The pipeline's registers when it was launched. The first is zero.
    pub registers: [u32; PIPELINE_REGISTERS],
}
