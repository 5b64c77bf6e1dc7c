//! The operands that an operation takes, and what it does with each.

use std::fmt;

use crate::{Operation, Stage};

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
                let softmax = self.loss == Some(crate::Loss::CrossEntropy);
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
