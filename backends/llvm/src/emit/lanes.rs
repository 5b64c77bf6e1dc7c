//! Makes vectors, takes them apart and moves their lanes.

use dnnc_dialects::scalar::Combiner;
use dnnc_ir::DType;
use inkwell::types::VectorType;
use inkwell::values::{BasicValueEnum, IntValue};

use super::{Emitter, Form, Register, built};

impl<'c> Emitter<'c> {
    /// A register with `lanes` lanes, from one that has so many already or only one.
    pub(crate) fn splat(&self, x: Register<'c>, lanes: usize) -> Register<'c> {
        match x.constant {
            _ if x.form.lanes == lanes => x,
            Some(value) => self.constant(value, lanes),
            None => {
                let form = x.form.with_lanes(lanes);
                let first = self.insert(form, &[x]).raw;
                Register::new(self.permute(first, first, vec![0; form.width()]), form)
            }
        }
    }

    /// A vector of scalars.
    pub(crate) fn vector(&self, elements: &[Register<'c>]) -> Register<'c> {
        match elements {
            [only] => *only,
            _ => self.insert(elements[0].form.with_lanes(elements.len()), elements),
        }
    }

    pub(crate) fn lane(&self, x: Register<'c>, at: usize) -> Register<'c> {
        let BasicValueEnum::VectorValue(vector) = x.raw else { return x };
        Register::new(
            built(self.builder.build_extract_element(vector, self.number(at), "")),
            x.form.with_lanes(1),
        )
    }

    /// Picks lanes, which are numbered through `a` and then `b`.
    pub(crate) fn shuffle(&self, a: Register<'c>, b: Register<'c>, picks: &[usize]) -> Register<'c> {
        let (lanes, form) = (a.form.lanes, a.form.with_lanes(picks.len()));
        if lanes == 1 || form.lanes == 1 {
            let pick = |&pick: &usize| self.lane([a, b][pick / lanes], pick % lanes);
            return self.vector(&picks.iter().map(pick).collect::<Vec<_>>());
        }
        let mut picks: Vec<_> =
            picks.iter().map(|pick| pick / lanes * a.form.width() + pick % lanes).collect();
        picks.resize(form.width(), picks[form.lanes - 1]);
        Register::new(self.permute(a.raw, b.raw, picks), form)
    }

    /// Combines the lanes by halves.
    pub(crate) fn reduce(&self, combiner: Combiner, x: Register<'c>) -> Register<'c> {
        let identity = self.constant(combiner.identity(x.dtype()), x.form.lanes);
        let mut x = self.select(self.real_lanes(x.form), x, identity);
        x.form.lanes = x.form.width();
        while x.form.lanes > 1 {
            let lanes: Vec<usize> = (0..x.form.lanes).collect();
            let (low, high) = lanes.split_at(lanes.len() / 2);
            x = self.apply(combiner.function(), &[self.shuffle(x, x, low), self.shuffle(x, x, high)]);
        }
        x
    }

    /// Whether every lane is true.
    pub(crate) fn all(&self, x: Register<'c>) -> Register<'c> {
        self.not(self.any(self.not(x)))
    }

    /// Whether some lane is true.
    pub(super) fn any(&self, x: Register<'c>) -> Register<'c> {
        if x.form.lanes == 1 {
            return x;
        }
        let real = self.and(x, self.real_lanes(x.form)).raw;
        let call = self.call_intrinsic("llvm.vector.reduce.or", &[real.get_type()], &[real]);
        Register::new(call.try_as_basic_value().unwrap_basic(), x.form.with_lanes(1))
    }

    /// A mask that is false for the padding.
    pub(super) fn real_lanes(&self, form: Form) -> Register<'c> {
        self.constant_lanes(form.with_dtype(DType::Bool), |at| (at < form.lanes).into())
    }

    /// LLVM's `shufflevector`, which knows nothing of padding.
    pub(super) fn permute(
        &self,
        a: BasicValueEnum<'c>,
        b: BasicValueEnum<'c>,
        picks: impl IntoIterator<Item = usize>,
    ) -> BasicValueEnum<'c> {
        let picks: Vec<_> = picks.into_iter().map(|pick| self.number(pick)).collect();
        let (a, b) = (a.into_vector_value(), b.into_vector_value());
        built(self.builder.build_shuffle_vector(a, b, VectorType::const_vector(&picks), "")).into()
    }

    /// A vector that starts with these scalars and goes on with zeros.
    fn insert(&self, form: Form, elements: &[Register<'c>]) -> Register<'c> {
        let zeros = self.ty(form).into_vector_type().const_zero();
        let raw = elements.iter().enumerate().fold(zeros, |vector, (at, element)| {
            built(self.builder.build_insert_element(vector, element.raw, self.number(at), ""))
        });
        Register::new(raw, form)
    }

    pub(super) fn number(&self, value: usize) -> IntValue<'c> {
        self.context.i32_type().const_int(value as u64, false)
    }
}
