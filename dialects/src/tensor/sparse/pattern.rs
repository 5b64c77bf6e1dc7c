//! Where the non-zeros of a matrix are.

use dnnc_ir::Tensor;

use super::{BlockShape, Bsr, matrix};

const WORD_BITS: usize = u64::BITS as usize;

/// A bit for each element of a matrix, set where it is not zero. Negative zero is zero, and NaN is not.
pub struct Pattern {
    axis: usize,
    rows: usize,
    columns: usize,
    /// The bits, with each row starting a word.
    words: Vec<u64>,
}

impl Pattern {
    /// The pattern of a tensor whose rows are along `axis`, as in [`Bsr`].
    pub fn of(tensor: &Tensor, axis: usize) -> Self {
        let [rows, columns] = matrix(tensor.shape(), axis);
        let mut pattern = Self { axis, rows, columns, words: vec![0; rows * columns.div_ceil(WORD_BITS)] };
        match tensor.dtype().size() {
            1 => pattern.mark::<1>(tensor),
            2 => pattern.mark::<2>(tensor),
            4 => pattern.mark::<4>(tensor),
            _ => pattern.mark::<8>(tensor),
        }
        pattern
    }

    fn mark<const SIZE: usize>(&mut self, tensor: &Tensor) {
        let (run, pitch) = (tensor.shape()[self.axis + 1..].iter().product::<usize>().max(1), self.pitch());
        let mut negative_zero = [0; SIZE];
        negative_zero[SIZE - 1] = if tensor.dtype().is_float() { 0x80 } else { 0 };
        let (mut row, mut first_column) = (0, 0);
        for elements in tensor.bytes().as_chunks::<SIZE>().0.chunks(run) {
            for (column, element) in (first_column..).zip(elements) {
                let is_set = (*element != [0; SIZE]) & (*element != negative_zero);
                self.words[row * pitch + column / WORD_BITS] |= u64::from(is_set) << (column % WORD_BITS);
            }
            row += 1;
            if row == self.rows {
                (row, first_column) = (0, first_column + run);
            }
        }
    }

    fn pitch(&self) -> usize {
        self.columns.div_ceil(WORD_BITS)
    }

    /// The numbers of rows and of columns.
    pub fn size(&self) -> [usize; 2] {
        [self.rows, self.columns]
    }

    /// The share of the elements that are zero.
    pub fn sparsity(&self) -> f64 {
        let (all, set) = (self.rows * self.columns, self.words.iter().map(|word| word.count_ones() as usize));
        (all - set.sum::<usize>()) as f64 / all.max(1) as f64
    }

    /// The encoding of the tensor with blocks of that shape.
    pub fn format(&self, block: BlockShape) -> Bsr {
        let stored = self.block_rows(block).map(|row| row.len()).sum();
        Bsr { axis: self.axis, block, stored }
    }

    /// For each row of blocks, the columns of those that hold a non-zero.
    pub fn block_rows(&self, block: BlockShape) -> impl Iterator<Item = Vec<usize>> {
        (0..self.rows).step_by(block.rows).map(move |first| {
            let (mut found, mut covered) = (Vec::new(), 0);
            for word in 0..self.pitch() {
                let rows = first..self.rows.min(first + block.rows);
                let mut bits = rows.fold(0, |any, row| any | self.words[row * self.pitch() + word]);
                while bits != 0 {
                    let column = word * WORD_BITS + bits.trailing_zeros() as usize;
                    if column >= covered {
                        found.push(column / block.columns);
                        covered = (column / block.columns + 1) * block.columns;
                    }
                    bits &= bits - 1;
                }
            }
            found
        })
    }
}
