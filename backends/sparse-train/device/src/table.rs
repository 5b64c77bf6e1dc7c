//! The tensor table: what each tensor is, and where it lies in the device's memory.

use std::fmt;
use std::ops::Range;

use dnnc_tensor::{DType, Shape};
use serde::{Deserialize, Serialize};

use crate::{Float, Kind};

/// How elements are stored. Those of fewer than 8 bits fill each byte from its lowest bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Format {
    F16,
    F32,
    I64,
    U1,
    U2,
    U4,
    /// The bytes of a tensor of any type, which only passes through.
    Raw,
}

impl Format {
    /// The format of an operand on some hardware.
    pub fn of(kind: Kind, float: Float) -> Self {
        match kind {
            Kind::Float if float == Float::F16 => Self::F16,
            Kind::Float | Kind::Wide => Self::F32,
            Kind::Integer => Self::I64,
            Kind::Mask => Self::U1,
            Kind::Positions(2) => Self::U2,
            Kind::Positions(_) => Self::U4,
        }
    }

    /// The size of an element.
    pub fn bits(self) -> usize {
        [16, 32, 64, 1, 2, 4, 8][self as usize]
    }

    /// The size of so many elements.
    pub fn bytes(self, len: usize) -> usize {
        (len * self.bits()).div_ceil(8)
    }

    /// The type in which the host gives and takes such elements.
    pub fn dtype(self) -> DType {
        match self {
            Self::F16 | Self::F32 => DType::F32,
            Self::I64 => DType::I64,
            Self::U1 => DType::Bool,
            Self::U2 | Self::U4 | Self::Raw => DType::U8,
        }
    }
}

/// One tensor, in row-major order. Two that are never needed together may overlap, as may views of one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    /// Its first byte, which is a multiple of 8.
    pub address: usize,
    /// How its elements are stored.
    pub format: Format,
    /// Its size along each axis.
    pub shape: Vec<usize>,
    /// Whether it is stored multiplied by the loss scale.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub scaled: bool,
}

impl Entry {
    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The bytes that it takes.
    pub(crate) fn range(&self) -> Range<usize> {
        self.address..self.address + self.format.bytes(self.len())
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.format, Shape(&self.shape), if self.scaled { " scaled" } else { "" })
    }
}
