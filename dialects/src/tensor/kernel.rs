//! Kernels: the units that are scheduled, launched and profiled.

use dnnc_ir::func::expect_types;
use dnnc_ir::transforms::Sealed;
use dnnc_ir::{Effect, Op, OpRef, Results, Type, Verdict, define_attribute, define_op};

use super::Generic;

define_attribute! {
    /// What reports say about a kernel. None of it changes what the kernel computes.
    pub struct KernelInfo = "tensor.info" {
        /// A name that is unique in its function.
        name: String,
        /// How its main op is computed, such as `direct`.
        algorithm: String = "direct".to_string(),
        /// How its weight is stored: `dense`, or `bsr` and a block's shape.
        format: String = "dense".to_string(),
        /// Why those were chosen.
        reason: String = String::new(),
    }
}

impl KernelInfo {
    /// A name, and nothing more.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), algorithm: "direct".into(), format: "dense".into(), reason: String::new() }
    }
}

/// The interface of a backend's own op that reports list as a kernel.
pub trait Reported {
    /// What they say about it.
    fn info(&self) -> &KernelInfo;
}

define_op! {
    /// Runs a region of ops as one kernel, with no result of theirs in memory but its own.
    ///
    /// The region sees the operands, and yields the result, without their encodings. It holds `graph`
    /// ops when fusion has made it, and structured ops once they are lowered.
    pub struct Kernel = "tensor.kernel" {
        /// What reports say about it.
        info: KernelInfo,
    }
}

impl Op for Kernel {
    fn infer(&self, types: &[Type]) -> Verdict<Results> {
        types.iter().try_for_each(|ty| ty.tensor().map(drop))?;
        Ok(Results::Declared)
    }

    fn verify(&self, op: OpRef<'_>) -> Verdict {
        let module = op.module();
        let logical = |values| -> Verdict<Vec<Type>> {
            module.types(values).iter().map(|ty| Ok(ty.tensor()?.with_encoding(None).into())).collect()
        };
        if op.results().len() != 1 {
            return Err(format!("must have one result, but has {}", op.results().len()));
        }
        if op.ancestors().nth(1).is_some() {
            return Err("must be directly in a function".into());
        }
        expect_types(
            "region arguments",
            &module.types(module.arguments(op.body())),
            &logical(op.operands())?,
        )?;
        expect_types("yielded values", &module.types(module.yielded(op.body())), &logical(op.results())?)
    }

    fn regions(&self) -> usize {
        1
    }

    fn is_isolated(&self) -> bool {
        true
    }
}

/// An op's uses decide whether and where it stores its result, so merging two could undo a schedule.
impl Sealed for Kernel {}

define_op! {
    /// Ends the region of a kernel or of a structured op, with its values.
    pub struct Yield = "tensor.yield";
}

impl Op for Yield {
    fn infer(&self, _: &[Type]) -> Verdict<Results> {
        Ok(Results::none())
    }

    fn verify(&self, op: OpRef<'_>) -> Verdict {
        let placed = op.parent().is_some_and(|parent| parent.is::<Kernel>() || parent.is::<Generic>());
        if placed { Ok(()) } else { Err("must end a 'tensor.kernel' or a 'tensor.generic'".into()) }
    }

    fn effect(&self) -> Effect {
        Effect::Terminator
    }
}
