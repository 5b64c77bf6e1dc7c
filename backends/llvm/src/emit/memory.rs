//! Addresses, loads and stores. An access touches only the bytes of its real, unmasked lanes.

use dnnc_ir::{DType, Scalar};
use inkwell::module::Linkage;
use inkwell::values::{BasicValue, InstructionValue, PointerValue};

use super::{Emitter, Form, Register, built, repeated};

/// Whether an address is known to lie within its buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bounds {
    Inside,
    Unknown,
}

/// The type of elements in memory.
fn stored(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::U8 } else { dtype }
}

/// A view of a view may start at any byte, and neither architecture gains from knowing more.
fn unaligned(access: Option<InstructionValue<'_>>) {
    access.and_then(|access| access.set_alignment(1).ok()).expect("loads and stores have an alignment");
}

impl<'c> Emitter<'c> {
    /// The address so many elements further on.
    #[allow(unsafe_code)]
    pub(crate) fn advance(
        &self,
        address: PointerValue<'c>,
        dtype: DType,
        elements: Register<'c>,
        bounds: Bounds,
    ) -> PointerValue<'c> {
        let (ty, index) = (self.ty(Form { dtype: stored(dtype), lanes: 1 }), [elements.raw.into_int_value()]);
        // SAFETY: LLVM misbehaves if the indices descend into a type that has no parts. A single index never does.
        built(unsafe {
            match bounds {
                Bounds::Inside => self.builder.build_in_bounds_gep(ty, address, &index, ""),
                Bounds::Unknown => self.builder.build_gep(ty, address, &index, ""),
            }
        })
    }

    /// Reads consecutive elements. The mask has one lane or as many as the result.
    pub(crate) fn load(
        &self,
        address: PointerValue<'c>,
        lanes: usize,
        mask: Option<Register<'c>>,
        fill: Scalar,
    ) -> Register<'c> {
        let filled = self.constant(Scalar::from_bits(stored(fill.dtype()), fill.bits()), lanes);
        let value = match mask {
            None => self.load_whole(address, filled.form),
            Some(mask) if mask.form.lanes == 1 => {
                self.load_whole(self.address_or(mask, address, filled), filled.form)
            }
            Some(mask) => self.load_masked(address, self.and(mask, self.real_lanes(mask.form)), filled),
        };
        self.cast(value, fill.dtype())
    }

    /// Writes consecutive elements. The mask has one lane or as many as the value.
    pub(crate) fn store(&self, address: PointerValue<'c>, value: Register<'c>, mask: Option<Register<'c>>) {
        let value = self.cast(value, stored(value.dtype()));
        match mask {
            None => self.store_whole(address, value),
            Some(mask) if mask.form.lanes == 1 => self.when(mask, || self.store_whole(address, value)),
            Some(mask) => self.store_masked(address, value, self.and(mask, self.real_lanes(mask.form))),
        }
    }

    /// Asks for an address to be brought into the second-level cache.
    pub(crate) fn prefetch(&self, address: PointerValue<'c>) {
        let [read, second_level, data] = [0, 2, 1].map(|flag| self.number(flag).into());
        let operands = [address.into(), read, second_level, data];
        self.call_intrinsic("llvm.prefetch", &[address.get_type().into()], &operands);
    }

    fn load_whole(&self, address: PointerValue<'c>, form: Form) -> Register<'c> {
        let padded = form.lanes != form.width();
        if padded && self.cpu.has_masked_load(form.dtype) {
            let zeros = self.constant(Scalar::zero(form.dtype), form.lanes);
            return self.load_masked(address, self.real_lanes(form), zeros);
        }
        let exact = repeated(self.ty(form.with_lanes(1)), form.lanes);
        let raw = built(self.builder.build_load(exact, address, ""));
        unaligned(raw.as_instruction_value());
        let picks = (0..form.width()).map(|at| at.min(form.lanes));
        Register::new(if padded { self.permute(raw, exact.const_zero(), picks) } else { raw }, form)
    }

    fn load_masked(&self, address: PointerValue<'c>, mask: Register<'c>, fill: Register<'c>) -> Register<'c> {
        let overloads = [fill.raw.get_type(), address.get_type().into()];
        let call = self.call_intrinsic("llvm.masked.load", &overloads, &[address.into(), mask.raw, fill.raw]);
        Register::new(call.try_as_basic_value().unwrap_basic(), fill.form)
    }

    fn store_whole(&self, address: PointerValue<'c>, value: Register<'c>) {
        let Register { raw, form, .. } = value;
        let padded = form.lanes != form.width();
        if padded && self.cpu.has_fast_masked_store(form.dtype) {
            return self.store_masked(address, value, self.real_lanes(form));
        }
        // LLVM splits a store of an odd length into powers of two.
        let exact = if padded { self.permute(raw, raw, 0..form.lanes) } else { raw };
        unaligned(Some(built(self.builder.build_store(address, exact))));
    }

    fn store_masked(&self, address: PointerValue<'c>, value: Register<'c>, mask: Register<'c>) {
        let overloads = [value.raw.get_type(), address.get_type().into()];
        self.call_intrinsic("llvm.masked.store", &overloads, &[value.raw, address.into(), mask.raw]);
    }

    /// `address` if the condition holds, else the address of a constant, with no branch.
    fn address_or(
        &self,
        condition: Register<'c>,
        address: PointerValue<'c>,
        constant: Register<'c>,
    ) -> PointerValue<'c> {
        let Register { raw, form, constant } = constant;
        let name = format!("fill.{}x{}.{:x}", form.width(), form.dtype, constant.map_or(0, Scalar::bits));
        let global = self.module.get_global(&name).unwrap_or_else(|| {
            let global = self.module.add_global(raw.get_type(), None, &name);
            global.set_initializer(&raw);
            global.set_constant(true);
            global.set_linkage(Linkage::Private);
            global.set_unnamed_addr(true);
            global
        });
        let chosen = built(self.builder.build_select(
            condition.raw.into_int_value(),
            address,
            global.as_pointer_value(),
            "",
        ));
        if let Some(select) = chosen.as_instruction_value() {
            // Without this the code generator turns conditional moves that feed loads back into branches.
            (select.set_metadata(self.context.metadata_node(&[]), self.context.get_kind_id("unpredictable")))
                .expect("the metadata is a node");
        }
        chosen.into_pointer_value()
    }
}
