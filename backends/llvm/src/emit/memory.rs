//! Addresses, loads and stores. An access touches only the bytes of its real, unmasked lanes.

use dnnc_ir::{DType, Scalar};
use inkwell::module::Linkage;
use inkwell::values::{BasicValue, InstructionOpcode, InstructionValue, PointerValue};

use super::{Emitter, Form, MAX_LANES, Register, built, repeated};

/// Whether an address is known to lie within its buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bounds {
    Inside,
    Unknown,
}

/// Where an access starts.
#[derive(Clone, Copy)]
pub(crate) struct Address<'c> {
    /// What neighbouring accesses share, and so keep in one register.
    pub(crate) base: PointerValue<'c>,
    /// The distance from there, in elements.
    pub(crate) offset: i64,
    /// Holds for the base and for the sum.
    pub(crate) bounds: Bounds,
}

/// Whether LLVM may merge a load with an equal one, or move it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    Free,
    Pinned,
}

/// Loads under one scalar mask share a conditional move if their offsets lie in one window of this many elements.
const FILL_WINDOW: i64 = 64;

/// The type of elements in memory.
fn stored(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::U8 } else { dtype }
}

/// A view of a view may start at any byte, and neither architecture gains from knowing more.
fn unaligned(access: InstructionValue<'_>) {
    access.set_alignment(1).expect("loads and stores have an alignment");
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
        address: Address<'c>,
        lanes: usize,
        mask: Option<Register<'c>>,
        fill: Scalar,
        placement: Placement,
    ) -> Register<'c> {
        let (dtype, fill) = (fill.dtype(), Scalar::from_bits(stored(fill.dtype()), fill.bits()));
        let form = Form { dtype: fill.dtype(), lanes };
        let at = |address| self.resolve(address, dtype);
        let value = match mask {
            None => self.load_whole(at(address), form, placement),
            Some(mask) if mask.form.lanes == 1 => {
                self.load_whole(at(self.address_or_fill(mask, address, fill)), form, placement)
            }
            Some(mask) => {
                let mask = self.and(mask, self.real_lanes(mask.form));
                self.load_masked(at(address), self.load_mask(mask, form.dtype), self.constant(fill, lanes))
            }
        };
        self.cast(value, dtype)
    }

    /// Writes consecutive elements. The mask has one lane or as many as the value.
    pub(crate) fn store(&self, address: Address<'c>, value: Register<'c>, mask: Option<Register<'c>>) {
        let (address, value) =
            (self.resolve(address, value.dtype()), self.cast(value, stored(value.dtype())));
        match mask {
            None => self.store_whole(address, value),
            Some(mask) if mask.form.lanes == 1 => self.when(mask, || self.store_whole(address, value)),
            Some(mask) => self.store_masked(address, value, self.and(mask, self.real_lanes(mask.form))),
        }
    }

    /// Asks for an address to be brought into the second-level cache.
    pub(crate) fn prefetch(&self, address: Address<'c>, dtype: DType) {
        let address = self.resolve(address, dtype);
        let [read, second_level, data] = [0, 2, 1].map(|flag| self.number(flag).into());
        let operands = [address.into(), read, second_level, data];
        self.call_intrinsic("llvm.prefetch", &[address.get_type().into()], &operands);
    }

    fn resolve(&self, Address { base, offset, bounds }: Address<'c>, dtype: DType) -> PointerValue<'c> {
        if offset == 0 { base } else { self.advance(base, dtype, self.constant(offset.into(), 1), bounds) }
    }

    fn load_whole(&self, address: PointerValue<'c>, form: Form, placement: Placement) -> Register<'c> {
        let padded = form.lanes != form.width();
        if padded && self.cpu.has_masked_load(form.dtype) {
            let zeros = self.constant(Scalar::zero(form.dtype), form.lanes);
            return self.load_masked(address, self.real_lanes(form), zeros);
        }
        let exact = repeated(self.ty(form.with_lanes(1)), form.lanes);
        let raw = built(self.builder.build_load(exact, address, ""));
        let load = raw.as_instruction_value().expect("a load is not folded");
        unaligned(load);
        load.set_volatile(placement == Placement::Pinned).expect("a load may be volatile");
        let picks = (0..form.width()).map(|at| at.min(form.lanes));
        Register::new(if padded { self.permute(raw, exact.const_zero(), picks) } else { raw }, form)
    }

    fn load_masked(&self, address: PointerValue<'c>, mask: Register<'c>, fill: Register<'c>) -> Register<'c> {
        let overloads = [fill.raw.get_type(), address.get_type().into()];
        let call = self.call_intrinsic("llvm.masked.load", &overloads, &[address.into(), mask.raw, fill.raw]);
        Register::new(call.try_as_basic_value().unwrap_basic(), fill.form)
    }

    /// Hides a computed mask for a load of `dtype` where that is needed.
    ///
    /// AVX reads only the sign bit of each lane, so LLVM 22 lets the other bits be anything. But if it then finds a
    /// register's worth of lanes to be constant, it takes each that is not zero for true, and loads them.
    fn load_mask(&self, mask: Register<'c>, dtype: DType) -> Register<'c> {
        let is_safe = !self.cpu.has_sign_masks(dtype) || mask.raw.into_vector_value().is_const();
        if is_safe { mask } else { self.opaque(mask, dtype) }
    }

    /// Hides the mask for a store of `dtype` where that is needed.
    ///
    /// AVX-512 can narrow integers as it stores them. If LLVM 22 finds that such a store has one lane, it writes
    /// that lane at its full width, over its neighbours.
    fn store_mask(&self, mask: Register<'c>, dtype: DType) -> Register<'c> {
        let may_be_narrowed = dtype.size() < 8 && dtype != DType::F32;
        if may_be_narrowed && self.cpu.has_fast_masked_store(dtype) { self.opaque(mask, dtype) } else { mask }
    }

    /// The same mask for elements of `dtype`, of which LLVM's code generator knows nothing.
    fn opaque(&self, mask: Register<'c>, dtype: DType) -> Register<'c> {
        let (integer, float) =
            if dtype.size() < 8 { (DType::I32, DType::F32) } else { (DType::I64, DType::F64) };
        let signs = self.bitcast(self.convert(InstructionOpcode::SExt, mask, integer), float);
        self.lt(self.bitcast(self.intrinsic("llvm.arithmetic.fence", &[signs]), integer), 0)
    }

    fn store_whole(&self, address: PointerValue<'c>, value: Register<'c>) {
        let Register { raw, form, .. } = value;
        let padded = form.lanes != form.width();
        if padded && self.cpu.has_fast_masked_store(form.dtype) {
            return self.store_masked(address, value, self.real_lanes(form));
        }
        // LLVM splits a store of an odd length into powers of two.
        let exact = if padded { self.permute(raw, raw, 0..form.lanes) } else { raw };
        unaligned(built(self.builder.build_store(address, exact)));
    }

    fn store_masked(&self, address: PointerValue<'c>, value: Register<'c>, mask: Register<'c>) {
        let mask = self.store_mask(mask, value.dtype());
        let overloads = [value.raw.get_type(), address.get_type().into()];
        self.call_intrinsic("llvm.masked.store", &overloads, &[value.raw, address.into(), mask.raw]);
    }

    /// `address` if the condition holds, else one at which there is nothing but `fill`. It needs no branch.
    fn address_or_fill(&self, condition: Register<'c>, address: Address<'c>, fill: Scalar) -> Address<'c> {
        let name = format!("fill.{}.{:x}", fill.dtype(), fill.bits());
        let filled = self.module.get_global(&name).unwrap_or_else(|| {
            let elements = self.constant(fill, FILL_WINDOW as usize + MAX_LANES).raw;
            let global = self.module.add_global(elements.get_type(), None, &name);
            global.set_initializer(&elements);
            global.set_alignment(64);
            global.set_constant(true);
            global.set_linkage(Linkage::Private);
            global
        });
        let offset = address.offset.rem_euclid(FILL_WINDOW);
        let window = self.resolve(Address { offset: address.offset - offset, ..address }, fill.dtype());
        let chosen = built(self.builder.build_select(
            condition.raw.into_int_value(),
            window,
            filled.as_pointer_value(),
            "",
        ));
        if let Some(select) = chosen.as_instruction_value() {
            // Without this the code generator turns conditional moves that feed loads back into branches.
            (select.set_metadata(self.context.metadata_node(&[]), self.context.get_kind_id("unpredictable")))
                .expect("the metadata is a node");
        }
        Address { base: chosen.into_pointer_value(), offset, bounds: Bounds::Unknown }
    }
}
