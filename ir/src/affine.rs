//! Index expressions: sums of multiples of variables, and of their quotients and remainders by constants.
//!
//! Expressions are kept in a normal form, so equal sums compare equal. Arithmetic saturates, so an
//! absurd expression gets an absurd range, which verifiers refuse.

mod simplify;

use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

pub use self::simplify::Interval;

/// A term of an [`AffineExpr`], without its coefficient.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Atom {
    /// A variable, by number.
    Dim(usize),
    /// A quotient by a positive constant, rounded down.
    FloorDiv(Arc<AffineExpr>, i64),
    /// A remainder by a positive constant, never negative.
    Mod(Arc<AffineExpr>, i64),
}

/// A constant plus multiples of [`Atom`]s.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AffineExpr {
    /// Sorted by atom, with no zero coefficient.
    terms: SmallVec<[(Atom, i64); 3]>,
    offset: i64,
}

impl AffineExpr {
    /// The variable `d<number>`.
    pub fn dim(number: usize) -> Self {
        Atom::Dim(number).into()
    }

    /// The atoms and their coefficients.
    pub fn terms(&self) -> &[(Atom, i64)] {
        &self.terms
    }

    /// The constant term.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The value, if there are no variables.
    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.offset)
    }

    /// The variable's number, if this is a variable and nothing more.
    pub fn as_dim(&self) -> Option<usize> {
        match self.terms[..] {
            [(Atom::Dim(dim), 1)] if self.offset == 0 => Some(dim),
            _ => None,
        }
    }

    /// The quotient by a positive constant, rounded down.
    pub fn floor_div(&self, divisor: i64) -> Self {
        assert!(divisor > 0, "divisors are positive");
        match self.as_constant() {
            Some(value) => value.div_euclid(divisor).into(),
            None if divisor == 1 => self.clone(),
            None => Atom::FloorDiv(Arc::new(self.clone()), divisor).into(),
        }
    }

    /// The remainder by a positive constant, never negative.
    pub fn modulo(&self, divisor: i64) -> Self {
        assert!(divisor > 0, "divisors are positive");
        match self.as_constant() {
            Some(value) => value.rem_euclid(divisor).into(),
            None if divisor == 1 => 0.into(),
            None => Atom::Mod(Arc::new(self.clone()), divisor).into(),
        }
    }

    /// The position of `index` in row-major order.
    pub fn linearize(index: &[Self], shape: &[usize]) -> Self {
        index.iter().zip(shape).fold(0.into(), |position: Self, (at, &size)| position * size as i64 + at)
    }

    /// The index in `shape` that is at this position in row-major order.
    pub fn delinearize(&self, shape: &[usize]) -> Vec<Self> {
        let strides = dnnc_tensor::row_major_strides(shape);
        let index = |(axis, (&size, stride)): (usize, (&usize, usize))| {
            let quotient = self.floor_div(stride.max(1) as i64);
            if axis == 0 { quotient } else { quotient.modulo(size.max(1) as i64) }
        };
        shape.iter().zip(strides).enumerate().map(index).collect()
    }

    /// The value, given each variable's.
    pub fn evaluate(&self, dims: &[i64]) -> i64 {
        self.terms.iter().fold(self.offset, |sum, (atom, coefficient)| {
            let value = match atom {
                Atom::Dim(dim) => dims[*dim],
                Atom::FloorDiv(inner, divisor) => inner.evaluate(dims).div_euclid(*divisor),
                Atom::Mod(inner, divisor) => inner.evaluate(dims).rem_euclid(*divisor),
            };
            sum.saturating_add(value.saturating_mul(*coefficient))
        })
    }

    /// Replaces each variable by an expression.
    pub fn substitute(&self, dims: &impl Fn(usize) -> Self) -> Self {
        self.map_atoms(|atom| match atom {
            Atom::Dim(dim) => dims(*dim),
            Atom::FloorDiv(inner, divisor) => inner.substitute(dims).floor_div(*divisor),
            Atom::Mod(inner, divisor) => inner.substitute(dims).modulo(*divisor),
        })
    }

    /// Replaces variable `n` by `dims[n]`.
    pub fn compose(&self, dims: &[Self]) -> Self {
        self.substitute(&|dim| dims[dim].clone())
    }

    /// The variables that occur, in ascending order.
    pub fn dims(&self) -> SmallVec<[usize; 8]> {
        let mut dims = SmallVec::new();
        for (atom, _) in &self.terms {
            match atom {
                Atom::Dim(dim) => dims.push(*dim),
                Atom::FloorDiv(inner, _) | Atom::Mod(inner, _) => dims.extend(inner.dims()),
            }
        }
        dims.sort_unstable();
        dims.dedup();
        dims
    }

    /// Whether a variable occurs.
    pub fn uses(&self, dim: usize) -> bool {
        self.stride(dim) != Some(0)
    }

    /// How much the value grows when a variable grows by one, if that is always the same.
    pub fn stride(&self, dim: usize) -> Option<i64> {
        self.terms.iter().try_fold(0, |stride, (atom, coefficient)| match atom {
            Atom::Dim(other) => Some(if *other == dim { *coefficient } else { stride }),
            Atom::FloorDiv(inner, _) | Atom::Mod(inner, _) => (!inner.uses(dim)).then_some(stride),
        })
    }

    fn map_atoms(&self, mut replace: impl FnMut(&Atom) -> Self) -> Self {
        self.terms
            .iter()
            .fold(self.offset.into(), |sum: Self, (atom, coefficient)| sum + replace(atom) * *coefficient)
    }

    fn add_term(&mut self, atom: &Atom, coefficient: i64) {
        match self.terms.binary_search_by(|(other, _)| other.cmp(atom)) {
            Ok(at) if self.terms[at].1.saturating_add(coefficient) == 0 => drop(self.terms.remove(at)),
            Ok(at) => self.terms[at].1 = self.terms[at].1.saturating_add(coefficient),
            Err(at) if coefficient != 0 => self.terms.insert(at, (atom.clone(), coefficient)),
            Err(_) => {}
        }
    }
}

impl From<i64> for AffineExpr {
    fn from(offset: i64) -> Self {
        Self { terms: SmallVec::new(), offset }
    }
}

impl From<Atom> for AffineExpr {
    fn from(atom: Atom) -> Self {
        Self { terms: smallvec![(atom, 1)], offset: 0 }
    }
}

impl From<&AffineExpr> for AffineExpr {
    fn from(expr: &AffineExpr) -> Self {
        expr.clone()
    }
}

impl<T: Into<AffineExpr>> Add<T> for AffineExpr {
    type Output = Self;

    fn add(mut self, other: T) -> Self {
        let other = other.into();
        other.terms.iter().for_each(|(atom, coefficient)| self.add_term(atom, *coefficient));
        Self { offset: self.offset.saturating_add(other.offset), ..self }
    }
}

impl<T: Into<AffineExpr>> Sub<T> for AffineExpr {
    type Output = Self;

    fn sub(self, other: T) -> Self {
        self.add(-other.into())
    }
}

impl Mul<i64> for AffineExpr {
    type Output = Self;

    fn mul(mut self, factor: i64) -> Self {
        self.terms.retain(|(_, coefficient)| {
            *coefficient = coefficient.saturating_mul(factor);
            factor != 0
        });
        Self { offset: self.offset.saturating_mul(factor), ..self }
    }
}

impl Neg for AffineExpr {
    type Output = Self;

    fn neg(self) -> Self {
        self * -1
    }
}

impl fmt::Display for AffineExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operand =
            |inner: &Self| inner.as_dim().map_or_else(|| format!("({inner})"), |_| inner.to_string());
        for (position, (atom, coefficient)) in self.terms.iter().enumerate() {
            let factor =
                if position == 0 { i128::from(*coefficient) } else { i128::from(*coefficient).abs() };
            if position > 0 {
                f.write_str(if *coefficient < 0 { " - " } else { " + " })?;
            }
            let text = match atom {
                Atom::Dim(dim) => format!("d{dim}"),
                Atom::FloorDiv(inner, divisor) => format!("{} floordiv {divisor}", operand(inner)),
                Atom::Mod(inner, divisor) => format!("{} mod {divisor}", operand(inner)),
            };
            match (atom, factor) {
                (_, 1) => f.write_str(&text)?,
                (Atom::Dim(_), _) => write!(f, "{text} * {factor}")?,
                _ => write!(f, "({text}) * {factor}")?,
            }
        }
        match self.offset {
            offset if self.terms.is_empty() => write!(f, "{offset}"),
            0 => Ok(()),
            offset => write!(f, " {} {}", if offset < 0 { '-' } else { '+' }, offset.unsigned_abs()),
        }
    }
}

/// A function from some indices to others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AffineMap {
    /// How many variables it takes. The results use no others.
    pub dims: usize,
    /// An expression for each index that it gives.
    pub results: Vec<AffineExpr>,
}

impl AffineMap {
    /// The map from `dims` variables to these expressions.
    pub fn new(dims: usize, results: impl IntoIterator<Item = AffineExpr>) -> Self {
        Self { dims, results: results.into_iter().collect() }
    }

    /// The map that gives its variables back.
    pub fn identity(dims: usize) -> Self {
        Self::new(dims, (0..dims).map(AffineExpr::dim))
    }

    /// The results with variable `n` replaced by `index[n]`.
    pub fn apply(&self, index: &[AffineExpr]) -> Vec<AffineExpr> {
        self.results.iter().map(|result| result.compose(index)).collect()
    }
}

impl fmt::Display for AffineMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<String> = (0..self.dims).map(|dim| format!("d{dim}")).collect();
        let results: Vec<String> = self.results.iter().map(AffineExpr::to_string).collect();
        write!(f, "affine_map<({}) -> ({})>", dims.join(", "), results.join(", "))
    }
}
