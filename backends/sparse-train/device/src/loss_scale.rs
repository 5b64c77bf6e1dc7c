//! The loss scale, which keeps small gradients from vanishing in `f16`.

/// The factor by which gradients are stored too large. It is kept as a count of doublings, which starts at 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LossScale(pub f32);

impl LossScale {
    /// The scale is 2 to this power at first.
    pub const START: i32 = 8;
    /// What a step with no overflow adds to the count.
    pub const GROWTH: f32 = 1.0 / 128.0;
    /// Where growth ends.
    pub const MOST: f32 = 16.0;

    pub(crate) fn factor(self) -> f32 {
        libm::ldexpf(1.0, Self::START + (self.0.floor() as i32).clamp(-64, 64))
    }

    pub(crate) fn next(self, overflowed: bool) -> f32 {
        if overflowed { self.0.floor() - 1.0 } else { (self.0 + Self::GROWTH).min(Self::MOST) }
    }
}
