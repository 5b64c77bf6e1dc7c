//! The device's counter-based random numbers. They are those that `graph.uniform` gives on any other target.

/// The numbers of one seed, step and stream.
#[derive(Clone, Copy)]
pub(super) struct RandomStream(u64);

impl RandomStream {
    pub fn new(seed: i64, step: i64, stream: usize) -> Self {
        Self([seed.cast_unsigned(), step.cast_unsigned(), stream as u64].into_iter().fold(0, split_mix))
    }

    /// A number from 0 to below 1.
    pub fn uniform(self, position: usize) -> f32 {
        (split_mix(self.0, position as u64) >> 40) as u32 as f32 / (1 << 24) as f32
    }
}

/// The output at a position of the SplitMix64 generator that starts from `state`.
fn split_mix(state: u64, position: u64) -> u64 {
    let z = state.wrapping_add(position.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ z >> 31
}
