//! A product with a sparse weight, as two structured ops that can share their loop over points.
//!
//! The first copies what each column of the weight is multiplied with into a row of a panel. That settles the
//! input's layout, a convolution's windows and padding, and blocks that overhang the matrix. The second walks
//! each row's stored blocks, and finds their rows of the panel through the coordinates.

use dnnc_dialects::scalar::{Combiner, Function};
use dnnc_dialects::tensor::{Bsr, Extract, Generic};
use dnnc_ir::{AffineExpr, AffineMap, Builder, DType, Interval, Result, Scalar, TensorType, Value};

use super::body::{Structured, dims};

/// The algorithm of a kernel that has a sparse weight.
pub(crate) const SPARSE: &str = "sparse";

/// An op of two operands, seen as a matrix that multiplies vectors gathered from the other operand.
pub struct MatrixProduct {
    /// The axis of the weight that holds the matrix's rows.
    pub row_axis: usize,
    /// How many batches of vectors there are.
    pub batches: usize,
    /// How many vectors a batch has: tokens, or pixels.
    pub points: usize,
    /// The extents that the columns run through in row-major order.
    pub columns: Vec<usize>,
    /// From a batch, a point and an index into `columns`, to an element of the other operand. Outside it are zeros.
    pub read: AffineMap,
    /// From a batch, a point and a row, to an element of the result.
    pub write: AffineMap,
    /// The axis of the other operand and of the result that the points run along, if it is worth a layout.
    pub point_axis: Option<usize>,
}

impl MatrixProduct {
    /// Emits the product of `input` with the weight that the positions, coordinates and blocks store.
    pub(super) fn lower(
        &self,
        b: &mut Builder<'_>,
        input: Value,
        format: &Bsr,
        [positions, coordinates, blocks]: [Value; 3],
        result: &TensorType,
    ) -> Result<Value> {
        let (panel, block) = (self.panel(b, input, format)?, format.block);
        let [batch, point, block_row, row, stored, column] = [0, 1, 2, 3, 4, 5].map(AffineExpr::dim);
        let parallel = [self.batches, self.points, b.tensor_type(positions).len() - 1, block.rows];
        let reads = [
            vec![stored.clone(), row.clone(), column],
            vec![stored],
            vec![block_row.clone()],
            vec![block_row.clone() + 1],
        ];
        let reads = reads.map(|index| AffineMap::new(6, index)).into();
        let op = Generic {
            writes: vec![AffineMap::new(
                4,
                self.write.apply(&[batch, point, block_row * block.rows as i64 + row]),
            )],
            bounds: vec![2, 3],
            ..Generic::reduce(Combiner::Add, &parallel, &[format.stored, block.columns], reads)
        };
        let sums =
            b.generic_into(op, &[blocks, coordinates, positions, positions], result.shape(), |b, read| {
                let index = [panel, b.index(0), b.cast(read[1], DType::I64), b.index(5), b.index(1)];
                let factors = [b.op(Extract, &index), b.widen(read[0])];
                vec![b.apply(Function::Mul, &factors)]
            });
        Ok(b.convert(sums, result.dtype()))
    }

    /// Gives `[batches, columns of blocks, columns in a block, points]`, in the type in which sums are kept.
    fn panel(&self, b: &mut Builder<'_>, input: Value, format: &Bsr) -> Result<Value> {
        let (ty, width) = (b.tensor_type(input), format.block.columns);
        let block_columns = self.columns.iter().product::<usize>().div_ceil(width);
        let panel = TensorType::new(ty.dtype(), &[self.batches, block_columns, width, self.points]);
        let panel = panel.map_err(|cause| b.error(cause))?;

        // The columns by which the last block overhangs lie past the input's end, and so read as zeros.
        let mut columns = self.columns.clone();
        columns[0] = (block_columns * width).div_ceil(self.columns[1..].iter().product());
        let extents = [&[self.batches, self.points], &columns[..]].concat();
        let column = AffineExpr::linearize(&dims(2..extents.len()).collect::<Vec<_>>(), &columns);
        let write = [
            AffineExpr::dim(0),
            column.floor_div(width as i64),
            column.modulo(width as i64),
            AffineExpr::dim(1),
        ];
        let ranges: Vec<Interval> = extents.iter().copied().map(Interval::below).collect();
        let inside = self.read.results.iter().zip(ty.shape()).all(|(at, &size)| at.range(&ranges).fits(size));
        let op = Generic {
            writes: vec![AffineMap::new(extents.len(), write)],
            padding: (!inside).then(|| Scalar::zero(ty.dtype())),
            ..Generic::map(&extents, vec![self.read.clone()])
        };
        Ok(b.generic_into(op, &[input], panel.shape(), |b, x| vec![b.widen(x[0])]))
    }
}
