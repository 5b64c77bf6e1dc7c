//! Loss scaling.
//!
//! The scale is part of how the device stores a gradient, and no factor in the IR. So every value keeps its
//! meaning, and one that crosses to the host and back needs no op to scale it.

use dnnc_ir::{DType, Module, Pass, Registry, Result, define_pass};
use dnnc_passes::train::{Boundary, LOSS_SCALE};
use dnnc_sparse_train_device::Stage;

use crate::dialect::{Fused, Loss};

define_pass! {
    /// Adds the input `step:loss-scale`, and gives it to each instruction that reads or writes a gradient.
    pub(crate) struct ScaleLoss = "sparse-train-scale-loss";
}

impl Pass for ScaleLoss {
    fn run(&self, module: &mut Module, _: &Registry) -> Result {
        let mut boundary = Boundary::of(module)?;
        for op in module.op_ids(boundary.body) {
            let Some(mut fused) = module.op(op).get::<Fused>().cloned() else { continue };
            let has_gradient = matches!(fused.stage, Stage::Backward | Stage::WeightGradient)
                || fused.settings.loss == Some(Loss::CrossEntropy);
            if has_gradient && !std::mem::replace(&mut fused.settings.scaled, true) {
                let scale = boundary.scalar_input(module, LOSS_SCALE, DType::F32)?;
                module.set_operator(op, fused);
                module.add_operand(op, scale);
            }
        }
        boundary.commit(module)
    }
}
