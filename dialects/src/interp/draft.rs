//! Tensors that are being written.

use dnnc_ir::{DType, Scalar, Tensor, TensorType};
use dnnc_tensor::{Storage, element_count};

use super::Outcome;

/// A tensor of any element type that starts as zeros, and is written in any order.
pub(super) struct Draft {
    dtype: DType,
    shape: Vec<usize>,
    pub bytes: Storage,
}

impl Draft {
    pub fn new(dtype: DType, shape: &[usize]) -> Outcome<Self> {
        let bytes = Storage::zeroed(element_count(shape)? * dtype.size())?;
        Ok(Self { dtype, shape: shape.to_vec(), bytes })
    }

    pub fn of(ty: &TensorType) -> Outcome<Self> {
        Self::new(ty.dtype(), ty.shape())
    }

    pub fn get(&self, position: usize) -> Scalar {
        decode(self.dtype, &self.bytes[position * self.dtype.size()..])
    }

    /// Writes a value, cast to the element type.
    pub fn set(&mut self, position: usize, value: Scalar) {
        let value = if value.dtype() == self.dtype { value } else { value.cast(self.dtype) };
        encode(value, &mut self.bytes[position * self.dtype.size()..]);
    }

    pub fn finish(self) -> Outcome {
        Ok(Tensor::from_storage(self.dtype, &self.shape, self.bytes)?)
    }
}

/// The element with which `bytes` begin.
pub(super) fn decode(dtype: DType, bytes: &[u8]) -> Scalar {
    Scalar::from_bits(dtype, bytes[..dtype.size()].iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)))
}

/// Writes an element at the beginning of `bytes`.
pub(super) fn encode(value: Scalar, bytes: &mut [u8]) {
    let size = value.dtype().size();
    bytes[..size].copy_from_slice(&value.bits().to_le_bytes()[..size]);
}
