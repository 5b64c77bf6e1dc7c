//! Constants.

use dnnc_ir::Tensor;

use crate::graph::{Constant, Seeded};
use crate::interp::{Application, Evaluate, Outcome};

impl Evaluate for Constant {
    fn evaluate(&self, _: Application<'_>) -> Outcome {
        Ok(self.value.0.clone())
    }
}

impl Evaluate for Seeded {
    fn evaluate(&self, on: Application<'_>) -> Outcome {
        let mut state = mix(self.seed as u64);
        Ok(Tensor::from_fn(on.result.dtype(), on.result.shape(), |_| {
            state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
            // 24 bits, so that `f32` and `f64` hold the same numbers.
            ((mix(state) >> 40) as f64 / f64::from(1 << 23) - 1.0).into()
        })?)
    }
}

/// The output function of the SplitMix64 generator.
fn mix(state: u64) -> u64 {
    let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ state >> 31
}
