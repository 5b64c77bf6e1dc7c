//! Single instructions, chosen by the operands' type. They keep LLVM's undefined cases and take no 16-bit floats.

use dnnc_ir::DType;
use inkwell::intrinsics::Intrinsic;
use inkwell::types::BasicTypeEnum;
use inkwell::values::{BasicValueEnum, CallSiteValue, InstructionOpcode as Opcode};
use inkwell::{FloatPredicate, IntPredicate};

use super::{Emitter, Operand, Register, built};

/// Which of three things suits floats, signed integers, or unsigned ones and booleans.
pub(super) fn by_kind<T>(dtype: DType, float: T, signed: T, unsigned: T) -> T {
    match (dtype.is_float(), dtype.is_signed()) {
        (true, _) => float,
        (false, true) => signed,
        (false, false) => unsigned,
    }
}

macro_rules! binary {
    ($($name:ident: $float:ident $signed:ident $unsigned:ident;)*) => {$(
        pub(crate) fn $name(&self, a: Register<'c>, b: impl Operand<'c>) -> Register<'c> {
            let opcode = by_kind(a.dtype(), Opcode::$float, Opcode::$signed, Opcode::$unsigned);
            Register::new(built(self.builder.build_binop(opcode, a.raw, b.register(self, a.form).raw, "")), a.form)
        }
    )*};
}

macro_rules! comparisons {
    ($($name:ident: $float:ident $signed:ident $unsigned:ident;)*) => {$(
        pub(crate) fn $name(&self, a: Register<'c>, b: impl Operand<'c>) -> Register<'c> {
            let integer = if a.dtype().is_signed() { IntPredicate::$signed } else { IntPredicate::$unsigned };
            self.compare(FloatPredicate::$float, integer, a, b.register(self, a.form))
        }
    )*};
}

impl<'c> Emitter<'c> {
    binary! {
        add: FAdd Add Add;
        sub: FSub Sub Sub;
        mul: FMul Mul Mul;
        div: FDiv SDiv UDiv;
        rem: FRem SRem URem;
        and: And And And;
        or: Or Or Or;
        xor: Xor Xor Xor;
        shl: Shl Shl Shl;
        shr: LShr AShr LShr;
    }

    comparisons! {
        eq: OEQ EQ EQ;
        ne: UNE NE NE;
        lt: OLT SLT ULT;
        le: OLE SLE ULE;
        gt: OGT SGT UGT;
        ge: OGE SGE UGE;
    }

    fn compare(
        &self,
        float: FloatPredicate,
        int: IntPredicate,
        a: Register<'c>,
        b: Register<'c>,
    ) -> Register<'c> {
        let builder = &self.builder;
        let raw: BasicValueEnum<'c> = match (a.raw, b.raw) {
            (BasicValueEnum::IntValue(a), b) => {
                built(builder.build_int_compare(int, a, b.into_int_value(), "")).into()
            }
            (BasicValueEnum::FloatValue(a), b) => {
                built(builder.build_float_compare(float, a, b.into_float_value(), "")).into()
            }
            (x, y) if a.dtype().is_float() => {
                built(builder.build_float_compare(float, x.into_vector_value(), y.into_vector_value(), ""))
                    .into()
            }
            (x, y) => {
                built(builder.build_int_compare(int, x.into_vector_value(), y.into_vector_value(), "")).into()
            }
        };
        Register::new(raw, a.form.with_dtype(DType::Bool))
    }

    pub(super) fn is_nan(&self, x: Register<'c>) -> Register<'c> {
        self.ne(x, x)
    }

    pub(super) fn not(&self, x: Register<'c>) -> Register<'c> {
        self.xor(x, -1)
    }

    pub(super) fn neg(&self, x: Register<'c>) -> Register<'c> {
        let raw: BasicValueEnum<'c> = match x.raw {
            _ if !x.dtype().is_float() => return self.sub(0.register(self, x.form), x),
            BasicValueEnum::FloatValue(float) => built(self.builder.build_float_neg(float, "")).into(),
            vector => built(self.builder.build_float_neg(vector.into_vector_value(), "")).into(),
        };
        Register::new(raw, x.form)
    }

    /// `a * b + c` on floats, fused if the CPU can.
    pub(super) fn fma(&self, a: Register<'c>, b: impl Operand<'c>, c: impl Operand<'c>) -> Register<'c> {
        self.intrinsic("llvm.fmuladd", &[a, b.register(self, a.form), c.register(self, a.form)])
    }

    /// `then` where the condition holds, else `otherwise`. The condition may be one lane for all.
    pub(super) fn select(
        &self,
        condition: Register<'c>,
        then: impl Operand<'c>,
        otherwise: Register<'c>,
    ) -> Register<'c> {
        let (a, b) = (then.register(self, otherwise.form).raw, otherwise.raw);
        let raw = match condition.raw {
            BasicValueEnum::IntValue(whole) => self.builder.build_select(whole, a, b, ""),
            each => self.builder.build_select(each.into_vector_value(), a, b, ""),
        };
        Register::new(built(raw), otherwise.form)
    }

    /// Applies one of LLVM's conversions.
    pub(super) fn convert(&self, opcode: Opcode, x: Register<'c>, to: DType) -> Register<'c> {
        let form = x.form.with_dtype(to);
        Register::new(built(self.builder.build_cast(opcode, x.raw, self.ty(form), "")), form)
    }

    /// The same bits as another type of the same size.
    pub(crate) fn bitcast(&self, x: Register<'c>, to: DType) -> Register<'c> {
        self.convert(Opcode::BitCast, x, to)
    }

    /// Calls an intrinsic whose result and operands have one type.
    pub(super) fn intrinsic(&self, name: &str, operands: &[Register<'c>]) -> Register<'c> {
        let raw: Vec<_> = operands.iter().map(|operand| operand.raw).collect();
        let call = self.call_intrinsic(name, &[raw[0].get_type()], &raw);
        Register::new(call.try_as_basic_value().unwrap_basic(), operands[0].form)
    }

    pub(super) fn call_intrinsic(
        &self,
        name: &str,
        overloads: &[BasicTypeEnum<'c>],
        operands: &[BasicValueEnum<'c>],
    ) -> CallSiteValue<'c> {
        let function = Intrinsic::find(name).and_then(|found| found.get_declaration(&self.module, overloads));
        let operands: Vec<_> = operands.iter().map(|&operand| operand.into()).collect();
        built(self.builder.build_call(function.expect("LLVM has the intrinsic"), &operands, ""))
    }
}
