//! Block sparse rows (BSR): the encoding of a weight that is mostly zero, and the arrays that store it.

mod pattern;

use std::fmt;
use std::str::FromStr;

use dnnc_ir::{Attribute, AttributeValue, DType, Op, Results, TensorType, Type, Verdict};
use dnnc_ir::{define_attribute, define_enum, define_op, operands};

pub use self::pattern::Pattern;

/// The size of a block, written `RxC`. `1x1` makes BSR the same as CSR.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockShape {
    /// How many rows it covers: output features, or filters.
    pub rows: usize,
    /// How many columns: input features, or channels and taps.
    pub columns: usize,
}

impl BlockShape {
    /// The longest side that a block may have.
    pub const MAX_SIDE: usize = 1024;

    /// The number of elements in a block.
    pub fn area(self) -> usize {
        self.rows * self.columns
    }
}

impl fmt::Display for BlockShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.rows, self.columns)
    }
}

impl FromStr for BlockShape {
    type Err = String;

    fn from_str(text: &str) -> Verdict<Self> {
        let side = |text: &str| text.parse().ok().filter(|side| (1..=Self::MAX_SIDE).contains(side));
        let parse = |(rows, columns)| Some(Self { rows: side(rows)?, columns: side(columns)? });
        text.split_once('x').and_then(parse).ok_or_else(|| {
            format!(
                "expected a block such as 4x4, with sides from 1 to {}, but found '{text}'",
                Self::MAX_SIDE
            )
        })
    }
}

impl AttributeValue for BlockShape {
    fn to_attribute(&self) -> Attribute {
        self.to_string().to_attribute()
    }

    fn from_attribute(attribute: &Attribute) -> Verdict<Self> {
        String::from_attribute(attribute)?.parse()
    }
}

define_attribute! {
    /// Says that a tensor is a matrix of blocks, of which only those that hold a non-zero are stored.
    ///
    /// The matrix has a row for each index along `axis`, and a column for each index of the other axes, in
    /// row-major order. Blocks that overhang it are filled with zeros.
    pub struct Bsr = "tensor.bsr" {
        /// The axis that holds the rows.
        axis: usize,
        /// The size of a block.
        block: BlockShape,
        /// How many blocks are stored.
        stored: usize,
    }
}

impl Bsr {
    /// The format of a verified tensor type, if it is sparse.
    pub fn of(ty: &TensorType) -> Option<Self> {
        Self::from_attribute(ty.encoding()?).ok()
    }

    /// How many rows and columns of blocks cover a tensor of that shape.
    fn grid(&self, shape: &[usize]) -> [usize; 2] {
        let [rows, columns] = matrix(shape, self.axis);
        [rows.div_ceil(self.block.rows), columns.div_ceil(self.block.columns)]
    }

    pub(super) fn check(&self, ty: &TensorType) -> Verdict {
        if self.axis >= ty.rank() {
            return Err(format!("the rows of a sparse tensor cannot be on axis {} of {ty}", self.axis));
        }
        let [rows, columns] = self.grid(ty.shape());
        let most = rows.saturating_mul(columns).min(i32::MAX as usize);
        if self.stored > most || columns > i32::MAX as usize {
            return Err(format!(
                "a sparse tensor of {rows} by {columns} blocks cannot store {}",
                self.stored
            ));
        }
        Ok(())
    }
}

/// For reports: `bsr 4x4`.
impl fmt::Display for Bsr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "bsr {}", self.block)
    }
}

/// The rows and the columns of a tensor whose rows are along `axis`.
fn matrix(shape: &[usize], axis: usize) -> [usize; 2] {
    [shape[axis], shape[..axis].iter().chain(&shape[axis + 1..]).product()]
}

define_op! {
    /// Gives a row-major tensor a sparse encoding. Only a constant can be compiled so.
    ///
    /// A kernel that takes the result skips the blocks that are not stored, so an infinity or a NaN that meets one
    /// leaves no trace.
    pub struct Compress = "tensor.compress" {
        /// The result's encoding, which must count the operand's blocks rightly.
        format: Bsr,
    }
}

impl Op for Compress {
    fn infer(&self, types: &[Type]) -> Verdict<Results> {
        let [input] = operands(types)?;
        let dense = Some(input.tensor()?).filter(|ty| ty.encoding().is_none());
        let dense = dense.ok_or_else(|| format!("needs a row-major tensor, but found {input}"))?;
        self.format.check(dense)?;
        Ok(dense.with_encoding(Some(self.format.to_attribute())).into())
    }
}

define_enum! {
    /// One of the three arrays that store a sparse tensor.
    pub enum SparseArray {
        /// For each row of blocks, and for the end, how many blocks are stored before it.
        Positions = "positions",
        /// For each stored block, its column among the blocks. They ascend within a row.
        Coordinates = "coordinates",
        /// The stored blocks, each in row-major order.
        Blocks = "blocks",
    }
}

define_op! {
    /// Gives one of the arrays that store a sparse tensor.
    pub struct Component = "tensor.component" {
        /// Which.
        array: SparseArray,
    }
}

impl Op for Component {
    fn infer(&self, types: &[Type]) -> Verdict<Results> {
        let [input] = operands(types)?;
        let ty = input.tensor()?;
        let format = Bsr::of(ty).ok_or_else(|| format!("needs a sparse tensor, but found {input}"))?;
        let ([rows, columns], Bsr { block, stored, .. }) = (format.grid(ty.shape()), format);
        let array = match self.array {
            SparseArray::Positions => TensorType::new(DType::I32, &[rows + 1]),
            SparseArray::Coordinates if columns <= 1 << 16 => TensorType::new(DType::U16, &[stored]),
            SparseArray::Coordinates => TensorType::new(DType::I32, &[stored]),
            SparseArray::Blocks => TensorType::new(ty.dtype(), &[stored, block.rows, block.columns]),
        };
        Ok(array?.into())
    }
}
