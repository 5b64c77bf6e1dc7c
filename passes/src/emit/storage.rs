//! Where the elements of a kernel's buffers are in memory.

use dnnc_dialects::loops;
use dnnc_ir::{AffineExpr, BufferType, Value};

use super::code::Code;
use crate::cpu::LINE_BYTES;
use crate::stage::Buffer;

/// A buffer, or a task's own piece of one, in memory.
pub(super) struct Storage<'k> {
    pub buffer: &'k Buffer,
    pub memory: Value,
    /// For a piece, a window for each shared loop.
    pub windows: Vec<Window>,
}

/// The part of a buffer that one iteration of a shared loop covers.
pub(super) struct Window {
    /// The buffer's axes that the loop walks, fused in row-major order.
    pub axes: Vec<usize>,
    /// How many positions along them an iteration covers.
    pub len: usize,
}

impl<'k> Storage<'k> {
    pub fn whole(buffer: &'k Buffer, memory: Value) -> Self {
        Self { buffer, memory, windows: Vec::new() }
    }

    /// The memory that a task's piece of a buffer takes.
    pub fn piece_type(buffer: &Buffer, windows: &[Window]) -> BufferType {
        BufferType {
            dtype: buffer.dtype,
            len: buffer.layout.stored_shape(&piece_shape(buffer, windows)).iter().product(),
        }
    }

    /// The position of a logical index. `origins` are where the task's windows start.
    pub fn address(&self, code: &Code<'_>, mut index: Vec<AffineExpr>, origins: &[AffineExpr]) -> AffineExpr {
        for (Window { axes, .. }, origin) in self.windows.iter().zip(origins) {
            let sizes: Vec<usize> = axes.iter().map(|&axis| self.buffer.shape[axis]).collect();
            let along: Vec<AffineExpr> = axes.iter().map(|&axis| std::mem::take(&mut index[axis])).collect();
            index[axes[axes.len() - 1]] = code.simplify(&AffineExpr::linearize(&along, &sizes)) - origin;
        }
        code.simplify(&self.buffer.layout.address(&piece_shape(self.buffer, &self.windows), &index))
    }

    /// The first operands of an access at `address`, and its offset. Neighbouring accesses share the operands.
    pub fn place(&self, code: &mut Code<'_>, address: &AffineExpr) -> (Vec<Value>, i64) {
        (vec![self.memory, code.index(&(address.clone() - address.offset()))], address.offset())
    }

    /// Reads one element of a whole buffer, which may have been written since it was last read.
    pub fn get(&self, code: &mut Code<'_>, index: Vec<AffineExpr>) -> Value {
        let (operands, offset) = self.place(code, &self.address(code, index, &[]));
        code.fresh(loops::Load { offset, lanes: None, fill: None }, &operands)
    }

    /// Writes one element of a whole buffer.
    pub fn set(&self, code: &mut Code<'_>, index: Vec<AffineExpr>, value: Value) {
        let (operands, offset) = self.place(code, &self.address(code, index, &[]));
        code.effect(loops::Store { offset }, &[&operands[..], &[value]].concat());
    }
}

/// The shape of a piece: each window's axes shrink to one, the last of them.
fn piece_shape(buffer: &Buffer, windows: &[Window]) -> Vec<usize> {
    let mut shape = buffer.shape.clone();
    for Window { axes, len } in windows {
        axes.iter().for_each(|&axis| shape[axis] = 1);
        let axis = axes[axes.len() - 1];
        // Rows that are longer than a cache line each start one, so that no vector straddles two.
        let (is_innermost, line) =
            (buffer.layout.order.last() == Some(&axis), LINE_BYTES / buffer.dtype.size());
        shape[axis] = if is_innermost && *len > line { len.next_multiple_of(line) } else { *len };
    }
    shape
}
