//! What one fused instruction does, and which operands that takes.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The part of a training step that an instruction is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Stage {
    /// A layer's output, from its input.
    #[default]
    Forward,
    /// The gradient of its input, from that of its output.
    Backward,
    /// The gradient of its weight.
    WeightGradient,
    /// A step of stochastic gradient descent, in place.
    Update,
}

/// What the array computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Array {
    /// A convolution of images, with a weight `[filters, channels, height, width]`.
    Conv {
        /// 1 or 2, along both axes.
        stride: usize,
        /// The padding above, to the left, below and to the right.
        pads: [usize; 4],
    },
    /// A linear layer.
    Linear {
        /// Whether the weight is `[inputs, outputs]`, and not `[outputs, inputs]`.
        transposed: bool,
    },
}

impl Default for Array {
    fn default() -> Self {
        Self::Linear { transposed: false }
    }
}

/// The window of a max pool or a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    /// Its height and width.
    pub sizes: [usize; 2],
    /// Its steps down and across.
    pub strides: [usize; 2],
    /// The padding above, to the left, below and to the right.
    pub pads: [usize; 4],
}

/// Drops elements at random, and scales up the rest. The backward stage uses only the gain.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dropout {
    /// An element is kept if its random number is at least this.
    pub ratio: f32,
    /// The factor of those that are kept.
    pub gain: f32,
    /// The stream of random numbers.
    pub stream: usize,
}

/// Stochastic pruning of a gradient.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pruning {
    /// A step's threshold over the mean magnitude of the elements that are not zero.
    pub factor: f32,
    /// The stream of random numbers.
    pub stream: usize,
}

/// A loss that is made of a forward instruction's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The mean softmax cross-entropy. It gives its gradient too.
    CrossEntropy,
    /// The sum of the elements.
    Sum,
}

/// One fused operation. The array runs first, and the post-processor second.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Operation {
    /// Its stage, which decides the order and the meaning of the rest.
    pub stage: Stage,
    /// What the array computes, or for an update has computed.
    pub array: Array,
    /// Whether the layer's bias is added, or gets a gradient or an update.
    pub bias: bool,
    /// The number of batch norms. Backward, each is on an output of its own.
    pub norms: usize,
    /// Whether a residual is added.
    pub residual: bool,
    /// Whether there is a ReLU, or its mask.
    pub relu: bool,
    /// A max pool, or the way back through one.
    pub pool: Option<Window>,
    /// A dropout, or its mask.
    pub dropout: Option<Dropout>,
    /// A loss.
    pub loss: Option<Loss>,
    /// Whether a backward instruction has a second output, as the gradient of a residual is.
    pub second: bool,
    /// The pruning of each of its outputs.
    pub pruning: [Option<Pruning>; 2],
    /// The momentum of an update. Without any it keeps no velocity.
    pub momentum: f32,
    /// The multiple of the weight that an update adds to its gradient.
    pub decay: f32,
    /// Whether it takes the loss scale. An update then skips a gradient that has overflowed.
    pub scaled: bool,
    /// Whether an update that takes the loss scale also takes the next one, as the updates before it left that.
    pub follows: bool,
}

/// What an operand is to its instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Role {
    Input,
    Weight,
    Bias,
    Output,
    OutputGradient,
    InputGradient,
    SecondGradient,
    WeightGradient,
    BiasGradient,
    ReluMask,
    DropoutMask,
    Positions,
    Norm,
    SecondNorm,
    Residual,
    Labels,
    Loss,
    LossGradient,
    /// The thresholds of the last steps, for the first or the second output.
    History(usize),
    NextHistory(usize),
    Seed,
    Step,
    Velocity,
    BiasVelocity,
    Rate,
    Scale,
    ScaleSoFar,
    NextScale,
}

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

fn present<const N: usize>(roles: [(Role, bool); N]) -> Vec<Role> {
    roles.into_iter().filter_map(|(role, is_there)| is_there.then_some(role)).collect()
}

impl Operation {
    /// All of its operands, in order.
    pub fn roles(&self) -> Vec<Role> {
        [self.word_roles(), self.record_roles()].concat()
    }

    /// The operands whose indices are in the instruction's word.
    pub(crate) fn word_roles(&self) -> Vec<Role> {
        use Role::*;
        let (mask, positions) = ((ReluMask, self.relu), (Positions, self.pool.is_some()));
        let norm = (Norm, self.norms > 0);
        match self.stage {
            Stage::Forward => [
                vec![Input, Weight],
                present([mask, positions, norm, (Residual, self.residual)]),
                vec![Output],
            ]
            .concat(),
            Stage::Backward => {
                let posts = present([mask, positions, norm, (SecondNorm, self.norms > 1)]);
                [vec![OutputGradient, Weight, InputGradient], posts].concat()
            }
            Stage::WeightGradient => vec![OutputGradient, Input, WeightGradient],
            Stage::Update => vec![WeightGradient, Weight],
        }
    }

    /// The operands whose indices are in its record.
    pub(crate) fn record_roles(&self) -> Vec<Role> {
        use Role::*;
        let (drops, scale) = (self.dropout.is_some(), (Scale, self.scaled));
        match self.stage {
            Stage::Forward => {
                let softmax = self.loss == Some(self::Loss::CrossEntropy);
                present([
                    (Bias, self.bias),
                    (DropoutMask, drops),
                    (Seed, drops),
                    (Step, drops),
                    (Labels, softmax),
                    (Loss, self.loss.is_some()),
                    (LossGradient, softmax),
                    scale,
                ])
            }
            Stage::Backward => {
                let [first, second] = self.pruning.map(|pruning| pruning.is_some());
                present([
                    (Residual, self.residual),
                    (DropoutMask, drops),
                    (SecondGradient, self.second),
                    (History(0), first),
                    (NextHistory(0), first),
                    (History(1), second),
                    (NextHistory(1), second),
                    (Seed, first || second),
                    (Step, first || second),
                    scale,
                ])
            }
            Stage::WeightGradient => present([(BiasGradient, self.bias), scale]),
            Stage::Update => present([
                (Velocity, self.momentum != 0.0),
                (BiasGradient, self.bias),
                (Bias, self.bias),
                (BiasVelocity, self.bias && self.momentum != 0.0),
                (Rate, true),
                (ScaleSoFar, self.follows),
                (NextScale, self.scaled),
                scale,
            ]),
        }
    }

    /// Whether it writes an operand.
    pub fn writes(&self, role: Role) -> bool {
        use Role::*;
        match role {
            Output | InputGradient | SecondGradient | Loss | LossGradient | NextHistory(_) | NextScale => {
                true
            }
            ReluMask | DropoutMask | Positions => self.stage == Stage::Forward,
            WeightGradient | BiasGradient => self.stage == Stage::WeightGradient,
            Weight | Bias | Velocity | BiasVelocity => self.stage == Stage::Update,
            _ => false,
        }
    }

    /// Whether it reads an operand. Only an update both reads and writes one.
    pub fn reads(&self, role: Role) -> bool {
        !self.writes(role) || (self.stage == Stage::Update && role != Role::NextScale)
    }

    /// Whether an operand is a gradient, and so is stored with the loss scale.
    pub fn is_gradient(&self, role: Role) -> bool {
        use Role::*;
        matches!(
            role,
            OutputGradient | InputGradient | SecondGradient | WeightGradient | BiasGradient | LossGradient
        ) || (role == Residual && self.stage == Stage::Backward)
    }

    /// Refuses what the device cannot do, on tensors of any shape.
    pub(crate) fn check(&self) -> Result<(), String> {
        use Stage::*;
        let prunes = self.pruning.iter().any(Option::is_some);
        let posts =
            self.norms > 0 || self.residual || self.relu || self.pool.is_some() || self.dropout.is_some();
        let parts: [(&str, bool, &[Stage]); 6] = [
            ("a bias", self.bias, &[Forward, WeightGradient, Update]),
            ("a post-processor's op", posts, &[Forward, Backward]),
            ("a loss", self.loss.is_some(), &[Forward]),
            ("a second output", self.second || self.norms > 1, &[Backward]),
            ("pruning", prunes, &[Backward]),
            ("an update's setting", self.momentum != 0.0 || self.decay != 0.0 || self.follows, &[Update]),
        ];
        if let Some((part, ..)) = parts.iter().find(|(_, has, stages)| *has && !stages.contains(&self.stage))
        {
            return Err(format!("has {part}, which the stage '{}' has no use for", self.stage));
        }
        let dropout = self.dropout.iter().flat_map(|dropout| [dropout.ratio, dropout.gain]);
        let factors = self.pruning.iter().flatten().map(|pruning| pruning.factor);
        let is_finite = dropout.chain(factors).chain([self.momentum, self.decay]).all(f32::is_finite);
        let is_strided = matches!(self.array, Array::Conv { stride: 0 | 3.., .. });
        let faults = [
            (self.norms > 2, "has more than two batch norms"),
            (
                (self.norms == 2 || self.pruning[1].is_some()) && !self.second,
                "works on a second output that it lacks",
            ),
            (
                self.stage == Backward && self.residual && self.pool.is_some(),
                "both unpools and adds a residual",
            ),
            (self.follows && !self.scaled, "follows other updates, but takes no loss scale"),
            (is_strided, "has a stride other than 1 or 2"),
            (!is_finite, "has a setting that is not finite"),
        ];
        match faults.into_iter().find(|&(is_there, _)| is_there) {
            Some((_, fault)) => Err(fault.into()),
            None => self.pool.as_ref().map_or(Ok(()), Window::check_pool),
        }
    }

    /// Its ops in the order in which they run, as in `conv bn relu`.
    pub fn chain(&self) -> String {
        let array = if matches!(self.array, Array::Conv { .. }) { "conv" } else { "linear" };
        let (pools, drops) = (self.pool.is_some(), self.dropout.is_some());
        let links: &[(&str, bool)] = match self.stage {
            Stage::Backward => &[
                ("add", self.residual),
                ("dropout", drops),
                ("unpool", pools),
                ("relu", self.relu),
                ("bn", self.norms > 0),
                ("bn", self.norms > 1),
                ("prune", self.pruning.iter().any(Option::is_some)),
            ],
            _ => &[
                ("bias", self.bias),
                ("bn", self.norms > 0),
                ("add", self.residual),
                ("relu", self.relu),
                ("pool", pools),
                ("dropout", drops),
                ("softmax cross-entropy", self.loss == Some(Loss::CrossEntropy)),
                ("sum", self.loss == Some(Loss::Sum)),
            ],
        };
        links
            .iter()
            .filter(|(_, is_there)| *is_there)
            .fold(array.into(), |chain, (link, _)| chain + " " + link)
    }
}

impl Window {
    /// The number of elements that it covers.
    pub(crate) fn taps(&self) -> usize {
        self.sizes[0].saturating_mul(self.sizes[1])
    }

    fn check_pool(&self) -> Result<(), String> {
        if !(1..=16).contains(&self.taps())
            || self.strides.iter().any(|stride| !(1..=1 << 24).contains(stride))
        {
            Err("needs a pool of 1 to 16 elements, and strides from 1 to 2^24".into())
        } else if (0..4).any(|side| self.pads[side] >= self.sizes[side % 2]) {
            Err("needs a pool that is larger than its padding".into())
        } else {
            Ok(())
        }
    }

    /// The height and the width of what it makes of an image.
    pub(crate) fn over(&self, image: [usize; 2]) -> Result<[usize; 2], String> {
        let count = |axis: usize| {
            let slack = (self.pads[axis] + image[axis] + self.pads[2 + axis]).checked_sub(self.sizes[axis]);
            let misfit = || format!("has a window of {:?} on an image of only {image:?}", self.sizes);
            slack.map(|slack| slack / self.strides[axis] + 1).ok_or_else(misfit)
        };
        Ok([count(0)?, count(1)?])
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["forward", "backward", "weight-gradient", "update"][*self as usize])
    }
}

impl fmt::Display for Role {
    /// As in `relu-mask` and `history0`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, letter) in format!("{self:?}").char_indices().filter(|(_, letter)| letter.is_alphanumeric())
        {
            let dash = if at > 0 && letter.is_uppercase() { "-" } else { "" };
            write!(f, "{dash}{}", letter.to_ascii_lowercase())?;
        }
        Ok(())
    }
}
