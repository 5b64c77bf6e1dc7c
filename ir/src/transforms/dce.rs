//! Dead code elimination.

use crate::{Module, Pass, RegionId, Registry, Result, define_pass};

define_pass! {
    /// Erases the ops whose results are unused and that write nothing.
    pub struct Dce = "dce";
}

impl Pass for Dce {
    fn run(&self, module: &mut Module, _: &Registry) -> Result {
        sweep(module, module.body());
        Ok(())
    }
}

/// Goes backwards, so that every user of a value is dealt with before the op that defines it.
fn sweep(module: &mut Module, region: RegionId) {
    for op in module.op_ids(region).into_iter().rev() {
        if module.op(op).is_dead() {
            module.erase(op);
        } else {
            module.op(op).regions().to_vec().into_iter().for_each(|inner| sweep(module, inner));
        }
    }
}
