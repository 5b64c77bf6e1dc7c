//! The meaning of sparse tensors. The interpreter holds one as the dense tensor that it stands for.

use dnnc_ir::{Registry, Scalar, Tensor, attach};

use super::draft::Draft;
use super::{Application, Evaluate, Outcome};
use crate::tensor::{Bsr, Component, Compress, Pattern, SparseArray};

pub(super) fn register(registry: &mut Registry) {
    attach!(registry, dyn Evaluate: Compress, Component);
}

impl Evaluate for Compress {
    fn evaluate(&self, on: Application<'_>) -> Outcome {
        Ok(on.operands[0].clone())
    }
}

impl Evaluate for Component {
    fn evaluate(&self, on: Application<'_>) -> Outcome {
        let (dense, format) =
            (&on.operands[0], Bsr::of(on.types[0].tensor()?).expect("inference has checked"));
        let rows: Vec<Vec<usize>> = Pattern::of(dense, format.axis).block_rows(format.block).collect();
        let found: usize = rows.iter().map(Vec::len).sum();
        if found != format.stored {
            return Err(
                format!("finds {found} blocks with a non-zero, but the type says {}", format.stored).into()
            );
        }
        let mut array = Draft::of(on.result)?;
        let integer = |value: usize| Scalar::from_i128(on.result.dtype(), value as i128);
        let mut position = 0;
        for (row, columns) in rows.iter().enumerate() {
            for &column in columns {
                match self.array {
                    SparseArray::Positions => {}
                    SparseArray::Coordinates => array.set(position, integer(column)),
                    SparseArray::Blocks => copy_block(dense, &format, [row, column], &mut array, position),
                }
                position += 1;
            }
            if self.array == SparseArray::Positions {
                array.set(row + 1, integer(position));
            }
        }
        array.finish()
    }
}

/// Copies the block at a place in the grid to a position among the stored ones.
fn copy_block(dense: &Tensor, format: &Bsr, place: [usize; 2], blocks: &mut Draft, position: usize) {
    let (block, rows) = (format.block, dense.shape()[format.axis]);
    let run: usize = dense.shape()[format.axis + 1..].iter().product();
    for (down, row) in (place[0] * block.rows..rows).take(block.rows).enumerate() {
        for (across, column) in (place[1] * block.columns..dense.len() / rows).take(block.columns).enumerate()
        {
            let element = dense.get((column / run * rows + row) * run + column % run);
            blocks.set((position * block.rows + down) * block.columns + across, element);
        }
    }
}
