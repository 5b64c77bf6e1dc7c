//! An upstream module as plain data, which outlives MLIR's context.

use std::collections::HashMap;
use std::fmt;

use dnnc_ir::{DType, Diagnostic, Location, Result, Scalar, Tensor};

/// The dictionary that holds the options of an op whose own syntax has been respelt for upstream's parser.
pub(crate) const OPTIONS: &str = "options";

/// Tells a value from the others of its module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Id(pub usize);

/// An op's result or a block's argument.
pub(crate) struct Definition {
    pub id: Id,
    pub ty: Type,
    pub is_used: bool,
}

pub(crate) struct Op {
    pub name: String,
    pub operands: Vec<Id>,
    pub results: Vec<Definition>,
    pub attributes: HashMap<String, Attribute>,
    /// The index maps of a structured op of `linalg`, whether it spells them out or its name implies them.
    pub maps: Option<Vec<Map>>,
    pub regions: Vec<Vec<Block>>,
    pub location: Location,
}

pub(crate) struct Block {
    pub arguments: Vec<Definition>,
    pub ops: Vec<Op>,
}

impl Op {
    pub fn error(&self, message: impl fmt::Display) -> Diagnostic {
        Diagnostic::new(&self.location, format!("'{}' {message}", self.name))
    }

    pub fn attribute(&self, name: &str) -> Result<&Attribute> {
        match self.attributes.get(name) {
            Some(Attribute::Unreadable(cause)) => Err(self.error(cause)),
            Some(attribute) => Ok(attribute),
            None => Err(self.error(format!("has no attribute '{name}'"))),
        }
    }

    pub fn integers(&self, name: &str) -> Result<Vec<i64>> {
        self.attribute(name)?.integers().ok_or_else(|| self.error(format!("needs integers as '{name}'")))
    }

    pub fn integer(&self, name: &str) -> Result<i64> {
        self.integers(name)?.pop().ok_or_else(|| self.error(format!("needs an integer as '{name}'")))
    }

    pub fn text(&self, name: &str) -> Result<&str> {
        self.attribute(name)?.text().ok_or_else(|| self.error(format!("needs a string as '{name}'")))
    }

    /// The one block of a region.
    pub fn block(&self, region: usize) -> Result<&Block> {
        match self.regions.get(region).map(Vec::as_slice) {
            Some([block]) => Ok(block),
            Some([_, ..]) => Err(self.error("branches between blocks, which cannot be imported")),
            _ => Err(self.error("has no body")),
        }
    }

    /// This op and all that are inside it.
    pub fn walk(&self) -> Vec<&Self> {
        let inner = self.regions.iter().flatten().flat_map(|block| &block.ops).flat_map(Self::walk);
        std::iter::once(self).chain(inner).collect()
    }
}

impl Block {
    /// The operands of its terminator.
    pub fn yielded(&self) -> &[Id] {
        self.ops.last().map_or(&[], |op| &op.operands)
    }

    /// Its ops but for the terminator.
    pub fn body(&self) -> &[Op] {
        &self.ops[..self.ops.len().saturating_sub(1)]
    }

    /// The op of this block that defines a value.
    pub fn producer(&self, value: Id) -> Option<&Op> {
        self.ops.iter().find(|op| op.results.iter().any(|result| result.id == value))
    }
}

/// Signless integers and `index` have the signed element types.
#[derive(Clone)]
pub(crate) enum Type {
    Scalar(DType),
    Tensor {
        dtype: DType,
        dims: Vec<Option<usize>>,
        /// How it is stored, if it is sparse.
        levels: Option<Levels>,
    },
    /// One that dnnc has no counterpart of, as upstream spells it.
    Other(String),
}

/// A `sparse_tensor` encoding.
#[derive(Clone)]
pub(crate) struct Levels {
    pub formats: Vec<LevelFormat>,
    /// From a tensor's index to its coordinate at each level.
    pub map: Map,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LevelFormat {
    Dense,
    Compressed,
    Other,
}

#[derive(Clone)]
pub(crate) enum Attribute {
    Scalar(Scalar),
    /// A string, or the name of a symbol.
    Text(String),
    List(Vec<Attribute>),
    Dictionary(HashMap<String, Attribute>),
    /// A tensor's elements, or the one that all of them equal.
    Elements(Tensor),
    Map(Map),
    /// The result types of a function type.
    Results(Vec<Type>),
    /// A unit, or one of a kind that nothing here asks for.
    Other,
    /// Why it cannot be used, as the end of a sentence about its op.
    Unreadable(String),
}

impl Attribute {
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn list(&self) -> &[Self] {
        if let Self::List(list) = self { list } else { &[] }
    }

    pub fn integers(&self) -> Option<Vec<i64>> {
        match self {
            Self::Scalar(value) if value.dtype().is_integer() => Some(vec![value.to_i128() as i64]),
            Self::List(list) => Some(list.iter().map(Self::integers).collect::<Option<Vec<_>>>()?.concat()),
            _ => None,
        }
    }
}

/// An affine map. Its symbols are numbered after its dimensions.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Map {
    pub dims: usize,
    pub results: Vec<Affine>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Affine {
    Variable(usize),
    Constant(i64),
    Binary(Operation, Box<[Affine; 2]>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operation {
    Add,
    Mul,
    Mod,
    FloorDiv,
    CeilDiv,
}

impl Map {
    pub fn uses(&self, variable: usize) -> bool {
        self.results.iter().any(|result| result.uses(variable))
    }
}

impl Affine {
    pub fn uses(&self, variable: usize) -> bool {
        match self {
            Self::Variable(own) => *own == variable,
            Self::Constant(_) => false,
            Self::Binary(_, sides) => sides.iter().any(|side| side.uses(variable)),
        }
    }

    /// The variables with their coefficients, and the constant term, if it is a sum of those.
    pub fn linear(&self) -> Option<(Vec<(usize, i64)>, i64)> {
        let Self::Binary(operation, sides) = self else {
            return match *self {
                Self::Variable(variable) => Some((vec![(variable, 1)], 0)),
                Self::Constant(value) => Some((Vec::new(), value)),
                Self::Binary(..) => None,
            };
        };
        let ((terms, offset), (more, other)) = (sides[0].linear()?, sides[1].linear()?);
        match operation {
            Operation::Add => Some(([terms, more].concat(), offset.checked_add(other)?)),
            // Upstream keeps a constant factor on the right.
            Operation::Mul if more.is_empty() => {
                let scaled = terms.iter().map(|&(variable, by)| Some((variable, by.checked_mul(other)?)));
                Some((scaled.collect::<Option<_>>()?, offset.checked_mul(other)?))
            }
            _ => None,
        }
    }
}

/// The type that stands for a signless integer of this one's width. Other types stand for themselves.
pub(crate) fn signless(dtype: DType) -> DType {
    INTEGERS.iter().find(|pair| pair.contains(&dtype)).map_or(dtype, |pair| pair[0])
}

/// The unsigned integer of this one's width. Other types are their own.
pub(crate) fn unsigned(dtype: DType) -> DType {
    INTEGERS.iter().find(|pair| pair.contains(&dtype)).map_or(dtype, |pair| pair[1])
}

const INTEGERS: [[DType; 2]; 4] =
    [[DType::I8, DType::U8], [DType::I16, DType::U16], [DType::I32, DType::U32], [DType::I64, DType::U64]];
