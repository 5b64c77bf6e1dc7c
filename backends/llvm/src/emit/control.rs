//! Branches and loops that carry registers.

use std::convert::Infallible;

use inkwell::basic_block::BasicBlock;
use inkwell::values::{BasicValue, PhiValue};

use super::{Emitter, Register, built};

impl<'c> Emitter<'c> {
    fn current_block(&self) -> BasicBlock<'c> {
        self.builder.get_insert_block().expect("the builder is in a block")
    }

    /// A block right after the current one, which keeps the listing in the order of the source.
    fn new_block(&self, name: &str) -> BasicBlock<'c> {
        self.context.insert_basic_block_after(self.current_block(), name)
    }

    fn branch(&self, condition: Register<'c>, then: BasicBlock<'c>, otherwise: BasicBlock<'c>) {
        built(self.builder.build_conditional_branch(condition.raw.into_int_value(), then, otherwise));
    }

    /// Starts a block with a phi for each value that comes from one predecessor.
    fn enter(
        &self,
        block: BasicBlock<'c>,
        from: BasicBlock<'c>,
        values: &[Register<'c>],
    ) -> (Vec<PhiValue<'c>>, Vec<Register<'c>>) {
        self.builder.position_at_end(block);
        let phis: Vec<_> =
            values.iter().map(|value| built(self.builder.build_phi(value.raw.get_type(), ""))).collect();
        add_incoming(&phis, from, values);
        let merged =
            phis.iter().zip(values).map(|(phi, value)| Register::new(phi.as_basic_value(), value.form));
        let merged = merged.collect();
        (phis, merged)
    }

    /// Gives the values of `arm(true)` if the condition holds, else those of `arm(false)`.
    pub(crate) fn if_else<E>(
        &self,
        condition: Register<'c>,
        mut arm: impl FnMut(bool) -> Result<Vec<Register<'c>>, E>,
    ) -> Result<Vec<Register<'c>>, E> {
        let [join, otherwise, then] = ["join", "else", "then"].map(|name| self.new_block(name));
        self.branch(condition, then, otherwise);
        let mut emit = |block, holds| {
            self.builder.position_at_end(block);
            let values = arm(holds)?;
            built(self.builder.build_unconditional_branch(join));
            Ok((self.current_block(), values))
        };
        let (first, second) = (emit(then, true)?, emit(otherwise, false)?);
        let (phis, merged) = self.enter(join, first.0, &first.1);
        add_incoming(&phis, second.0, &second.1);
        Ok(merged)
    }

    /// Runs `body` only if the condition holds.
    pub(super) fn when(&self, condition: Register<'c>, body: impl Fn()) {
        let Ok(_) = self.if_else::<Infallible>(condition, |holds| {
            if holds {
                body();
            }
            Ok(Vec::new())
        });
    }

    /// Runs `body` at least once. It gets the carried values, and gives the next and whether to go on.
    pub(crate) fn do_while<E>(
        &self,
        initial: &[Register<'c>],
        body: impl FnOnce(&[Register<'c>]) -> Result<(Vec<Register<'c>>, Register<'c>), E>,
    ) -> Result<Vec<Register<'c>>, E> {
        let before = self.current_block();
        let [after, head] = ["done", "loop"].map(|name| self.new_block(name));
        built(self.builder.build_unconditional_branch(head));
        let (phis, carried) = self.enter(head, before, initial);
        let (next, again) = body(&carried)?;
        add_incoming(&phis, self.current_block(), &next);
        self.branch(again, head, after);
        self.builder.position_at_end(after);
        Ok(next)
    }

    /// Returns a status from the function unless the condition holds.
    pub(crate) fn require(&self, condition: Register<'c>, status: usize) {
        let [passed, failed] = ["passed", "failed"].map(|name| self.new_block(name));
        self.branch(condition, passed, failed);
        self.builder.position_at_end(failed);
        self.return_status(status);
        self.builder.position_at_end(passed);
    }

    pub(crate) fn return_status(&self, status: usize) {
        built(self.builder.build_return(Some(&self.context.i32_type().const_int(status as u64, false))));
    }
}

fn add_incoming<'c>(phis: &[PhiValue<'c>], from: BasicBlock<'c>, values: &[Register<'c>]) {
    for (phi, value) in phis.iter().zip(values) {
        phi.add_incoming(&[(&value.raw as &dyn BasicValue<'c>, from)]);
    }
}
