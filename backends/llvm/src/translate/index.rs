//! Index arithmetic, which is taken not to overflow.

use dnnc_ir::{AffineExpr, Atom, DType, Interval, OpRef, Value};

use super::Translator;
use crate::emit::{Register, built};

impl<'c> Translator<'_, 'c> {
    pub(super) fn index(&self, value: i64) -> Register<'c> {
        self.emitter.constant(value.into(), 1)
    }

    pub(super) fn range(&self, value: Value) -> Interval {
        self.ranges.get(&value).copied().unwrap_or(Interval { low: i64::MIN, high: i64::MAX })
    }

    pub(super) fn affine(&mut self, op: OpRef<'_>, expr: &AffineExpr) -> Register<'c> {
        let ranges: Vec<Interval> = op.operands().iter().map(|&operand| self.range(operand)).collect();
        self.ranges.insert(op.result(), expr.range(&ranges));
        self.expression(expr, &self.registers(op.operands()), &ranges)
    }

    pub(super) fn sum(&self, a: Register<'c>, b: Register<'c>) -> Register<'c> {
        let sum = self.emitter.builder.build_int_nsw_add(a.raw.into_int_value(), b.raw.into_int_value(), "");
        Register::new(built(sum), a.form)
    }

    fn product(&self, a: Register<'c>, b: Register<'c>) -> Register<'c> {
        let product =
            self.emitter.builder.build_int_nsw_mul(a.raw.into_int_value(), b.raw.into_int_value(), "");
        Register::new(built(product), a.form)
    }

    fn expression(&self, expr: &AffineExpr, dims: &[Register<'c>], ranges: &[Interval]) -> Register<'c> {
        let terms = expr.terms().iter().map(|(atom, coefficient)| {
            let divide = |inner: &AffineExpr, divisor| {
                self.divide(self.expression(inner, dims, ranges), inner.range(ranges), divisor)
            };
            let value = match atom {
                Atom::Dim(dim) => dims[*dim],
                Atom::FloorDiv(inner, divisor) => divide(inner, *divisor).0,
                Atom::Mod(inner, divisor) => divide(inner, *divisor).1,
            };
            if *coefficient == 1 { value } else { self.product(value, self.index(*coefficient)) }
        });
        // The constant comes last, where LLVM can fold it into an address.
        let constant = (expr.offset() != 0).then(|| self.index(expr.offset()));
        terms.chain(constant).reduce(|sum, term| self.sum(sum, term)).unwrap_or_else(|| self.index(0))
    }

    /// The quotient, rounded down, and the remainder. LLVM drops the one that is not used.
    fn divide(&self, dividend: Register<'c>, range: Interval, divisor: i64) -> (Register<'c>, Register<'c>) {
        let emitter = self.emitter;
        let (unsigned, signed) = (|x| emitter.bitcast(x, DType::U64), |x| emitter.bitcast(x, DType::I64));
        if range.low >= 0 {
            let dividend = unsigned(dividend);
            return (signed(emitter.div(dividend, divisor)), signed(emitter.rem(dividend, divisor)));
        }
        // For a negative `x`, `floor(x / d)` is `!(!x / d)`, and `!x` is not negative.
        let sign = emitter.shr(dividend, 63);
        let quotient = emitter.xor(signed(emitter.div(unsigned(emitter.xor(dividend, sign)), divisor)), sign);
        (quotient, emitter.sub(dividend, emitter.mul(quotient, divisor)))
    }
}
