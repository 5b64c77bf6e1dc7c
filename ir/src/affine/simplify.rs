//! The ranges of index expressions, and simplification that relies on them.
//!
//! This is what makes layouts, reshapes and tiling compose: with `i` in `0..8`, the address
//! `((8 * t + i) floordiv 8) * 64 + (8 * t + i) mod 8` is `64 * t + i`, and so a vector access.

use super::{AffineExpr, Atom};

/// The integers from `low` to `high`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Interval {
    /// The least.
    pub low: i64,
    /// The greatest.
    pub high: i64,
}

impl Interval {
    /// The values of a loop counter that runs `count` times. One that never runs is taken to be 0.
    pub fn below(count: usize) -> Self {
        Self { low: 0, high: count.max(1) as i64 - 1 }
    }

    /// Whether every value is a valid index into an axis of that size.
    pub fn fits(self, size: usize) -> bool {
        self.low >= 0 && self.high < size as i64
    }
}

impl AffineExpr {
    /// Bounds on the value, given each variable's.
    pub fn range(&self, dims: &[Interval]) -> Interval {
        let start = Interval { low: self.offset, high: self.offset };
        self.terms.iter().fold(start, |sum, (atom, coefficient)| {
            let Interval { low, high } = match atom {
                Atom::Dim(dim) => dims[*dim],
                Atom::FloorDiv(inner, divisor) => {
                    let Interval { low, high } = inner.range(dims);
                    Interval { low: low.div_euclid(*divisor), high: high.div_euclid(*divisor) }
                }
                Atom::Mod(_, divisor) => Interval { low: 0, high: divisor - 1 },
            };
            let (a, b) = (low.saturating_mul(*coefficient), high.saturating_mul(*coefficient));
            Interval { low: sum.low.saturating_add(a.min(b)), high: sum.high.saturating_add(a.max(b)) }
        })
    }

    /// An expression that is equal wherever the variables are within `dims`, with fewer divisions.
    pub fn simplify(&self, dims: &[Interval]) -> Self {
        let simplified = self.map_atoms(|atom| match atom {
            Atom::Dim(dim) if dims[*dim].low == dims[*dim].high => dims[*dim].low.into(),
            Atom::Dim(dim) => Self::dim(*dim),
            Atom::FloorDiv(inner, divisor) => inner.simplify(dims).divide(*divisor, dims).0,
            Atom::Mod(inner, divisor) => inner.simplify(dims).divide(*divisor, dims).1,
        });
        simplified.rejoin(dims)
    }

    /// Splits a sum into `(q, r)` with `self = factor * q + r`, moving all multiples of `factor` into `q`.
    fn split(&self, factor: i64) -> (Self, Self) {
        let mut quotient = Self::from(self.offset.div_euclid(factor));
        let mut rest = Self::from(self.offset.rem_euclid(factor));
        for (atom, coefficient) in &self.terms {
            match coefficient % factor {
                0 => quotient.add_term(atom, coefficient / factor),
                _ => rest.add_term(atom, *coefficient),
            }
        }
        (quotient, rest)
    }

    /// The simplest quotient and remainder of a simplified expression.
    fn divide(&self, divisor: i64, dims: &[Interval]) -> (Self, Self) {
        let (whole, rest) = self.split(divisor);
        let Interval { low, high } = rest.range(dims);
        let band = low.div_euclid(divisor);
        if band == high.div_euclid(divisor) {
            return (whole + band, rest - band.saturating_mul(divisor));
        }
        // In `g * a + b` with `b` in `0..g`, where `g` divides the divisor, `b` cannot carry.
        for factor in rest.terms.iter().map(|(_, coefficient)| gcd(*coefficient, divisor)).filter(|&g| g > 1)
        {
            let (coarse, fine) = rest.split(factor);
            if fine.range(dims).fits(factor as usize) {
                let (quotient, remainder) = coarse.divide(divisor / factor, dims);
                return (whole + quotient, remainder * factor + fine);
            }
        }
        let (quotient, remainder) = match &rest.terms[..] {
            [(Atom::FloorDiv(inner, first), 1)] if rest.offset == 0 => {
                (inner.divide(first.saturating_mul(divisor), dims).0, rest.modulo(divisor))
            }
            [(Atom::Mod(inner, first), 1)] if rest.offset == 0 && first % divisor == 0 => {
                let (quotient, remainder) = inner.divide(divisor, dims);
                (quotient.divide(first / divisor, dims).1, remainder)
            }
            _ => (rest.floor_div(divisor), rest.modulo(divisor)),
        };
        (whole + quotient, remainder)
    }

    /// Turns `k * (e floordiv k) + e mod k` back into `e`, wherever that shortens the sum.
    fn rejoin(mut self, dims: &[Interval]) -> Self {
        let rejoined = |sum: &Self| {
            sum.terms.iter().find_map(|(atom, coefficient)| {
                let Atom::Mod(inner, divisor) = atom else { return None };
                let quotient = inner.divide(*divisor, dims).0;
                let remainder = Self::from(&**inner) - quotient * *divisor;
                let candidate = sum.clone() + (remainder - atom.clone()) * *coefficient;
                (candidate.divisions() < sum.divisions()).then_some(candidate)
            })
        };
        while let Some(shorter) = rejoined(&self) {
            self = shorter;
        }
        self
    }

    /// How many quotients and remainders it has, at every depth.
    pub fn divisions(&self) -> usize {
        let count = |(atom, _): &(Atom, i64)| match atom {
            Atom::Dim(_) => 0,
            Atom::FloorDiv(inner, _) | Atom::Mod(inner, _) => 1 + inner.divisions(),
        };
        self.terms.iter().map(count).sum()
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.saturating_abs() } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn d(dim: usize) -> AffineExpr {
        AffineExpr::dim(dim)
    }

    fn simplified(expr: AffineExpr, counts: &[usize]) -> String {
        expr.simplify(&counts.iter().map(|&count| Interval::below(count)).collect::<Vec<_>>()).to_string()
    }

    #[test]
    fn a_tile_within_a_block_is_contiguous() {
        let channel = d(0) * 8 + d(1);
        assert_eq!(simplified(channel.floor_div(8) * 64 + channel.modulo(8), &[4, 8]), "d0 * 64 + d1");
        assert_eq!(simplified(channel.modulo(16), &[4, 8]), "d1 + (d0 mod 2) * 8");
        assert_eq!(simplified(channel.floor_div(16), &[4, 8]), "d0 floordiv 2");
    }

    #[test]
    fn a_reshape_and_its_inverse_cancel() {
        let shape = [3, 1, 5, 7];
        let position = d(0) * 6 + d(1) + 2;
        let index = position.delinearize(&shape);
        assert_eq!(simplified(AffineExpr::linearize(&index, &shape), &[17, 6]), "d0 * 6 + d1 + 2");
    }

    #[test]
    fn simplification_and_ranges_agree_with_evaluation() {
        let mut state = 1u64;
        let mut below = |bound: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            ((state >> 33) % bound) as i64
        };
        for _ in 0..3000 {
            let mut pool = vec![d(0), d(1), d(2)];
            for _ in 0..6 {
                let [a, b] = [(); 2].map(|()| pool[below(pool.len() as u64) as usize].clone());
                let k = [2, 3, 4, 6, 8, 12][below(6) as usize];
                pool.push(match below(5) {
                    0 => a.floor_div(k),
                    1 => a.modulo(k),
                    2 => a.floor_div(k) * k + a.modulo(k) + b,
                    3 => a * k + b,
                    _ => a - b * below(3) + (below(9) - 4),
                });
            }
            let dims = [(); 3].map(|()| Interval { low: below(3) - 1, high: 1 + below(6) });
            let expr = &pool[pool.len() - 1];
            let (simple, range) = (expr.simplify(&dims), expr.range(&dims));
            for _ in 0..20 {
                let point = dims.map(|Interval { low, high }| low + below((high - low + 1) as u64));
                let value = expr.evaluate(&point);
                assert_eq!(simple.evaluate(&point), value, "{expr} became {simple}, at {point:?}");
                assert!((range.low..=range.high).contains(&value), "{expr} leaves {range:?} at {point:?}");
            }
        }
    }
}
