//! Rewrite rules, and the switches that turn them off.
//!
//! A rule reads the e-graph and returns equalities; it changes nothing itself. Each must hold for every
//! input, NaN and infinities included, unless it is marked as rounding. Such a rule works around a sum of
//! products; it may round otherwise and move the NaNs that the sum makes, and `--strict-math` leaves it out.
//! Rules are directed, and there is no blanket associativity or commutativity.

use dnnc_ir::{Operator, Scalar, Verdict};

use super::{Graph, Id, Site};
use crate::lower::SPARSE;
use crate::{RuleOptions, Sparse};

/// An expression over classes of the e-graph.
#[derive(Clone)]
pub(crate) enum Term {
    Class(Id),
    Apply(Operator, Vec<Term>),
}

impl Term {
    pub fn new<T: Into<Term>>(operator: impl Into<Operator>, operands: impl IntoIterator<Item = T>) -> Self {
        Self::Apply(operator.into(), operands.into_iter().map(Into::into).collect())
    }
}

impl From<Id> for Term {
    fn from(class: Id) -> Self {
        Self::Class(class)
    }
}

/// Two terms that have the same value.
pub(crate) struct Equality(pub Term, pub Term);

impl Site<'_> {
    /// States that each of the terms equals this node.
    pub fn equals(self, terms: impl IntoIterator<Item = Term>) -> Vec<Equality> {
        terms.into_iter().map(|term| Equality(self.class.into(), term)).collect()
    }
}

/// The description of a rewrite rule.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RuleInfo {
    /// The name that `--disable-rule` takes.
    pub name: &'static str,
    /// One line on what it does.
    pub summary: &'static str,
    /// Whether it changes rounding by more than reordering a sum does.
    pub rounds: bool,
    /// Whether a model compiles without it.
    pub optional: bool,
}

/// A rule that gets a `C` from its pass.
pub(crate) struct Rule<C> {
    pub info: RuleInfo,
    pub apply: fn(&C, &Graph<'_>, Site<'_>) -> Vec<Equality>,
}

impl<C> Rule<C> {
    /// An optional rule that keeps every bit, but for the order of sums.
    pub const fn new(
        name: &'static str,
        summary: &'static str,
        apply: fn(&C, &Graph<'_>, Site<'_>) -> Vec<Equality>,
    ) -> Self {
        Self { info: RuleInfo { name, summary, rounds: false, optional: true }, apply }
    }

    pub const fn rounding(mut self) -> Self {
        self.info.rounds = true;
        self
    }

    pub const fn required(mut self) -> Self {
        self.info.optional = false;
        self
    }
}

impl RuleOptions {
    /// Refuses to turn off a rule that does not exist, and options that contradict one another.
    pub(crate) fn checked(self) -> Verdict<Self> {
        if let Some(share) =
            self.sparsity_threshold.map(Scalar::to_f64).filter(|share| !(0.0..=1.0).contains(share))
        {
            return Err(format!("the sparsity threshold must be a share from 0 to 1, but is {share}"));
        }
        if let Sparse::Forced(block) = self.sparse
            && (self.strict_math || self.disable_rule.iter().any(|name| name == SPARSE))
        {
            let cause = if self.strict_math { "strict math" } else { "turning off the rule 'sparse'" };
            return Err(format!("{block} blocks skip weights that are zero, which {cause} forbids"));
        }
        let names: Vec<&str> = crate::rules().filter(|rule| rule.optional).map(|rule| rule.name).collect();
        match self.disable_rule.iter().find(|name| !names.contains(&name.as_str())) {
            Some(unknown) => Err(format!("unknown rule '{unknown}'; expected one of: {}", names.join(", "))),
            None => Ok(self),
        }
    }

    pub(crate) fn allows(&self, rule: &RuleInfo) -> bool {
        let refused =
            (self.strict_math && rule.rounds) || self.disable_rule.iter().any(|name| name == rule.name);
        !rule.optional || (self.optimize && !refused)
    }

    pub(crate) fn select<'r, C>(&self, rules: &'r [Rule<C>]) -> Vec<&'r Rule<C>> {
        rules.iter().filter(|rule| self.allows(&rule.info)).collect()
    }
}
