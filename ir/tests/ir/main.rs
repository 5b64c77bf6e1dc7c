//! What `lit` cannot reach: IR that no text can spell, generated text, and the API for passes.

mod diagnostics;
mod passes;
mod text;
mod verify;

use dnnc_ir::text::{Source, parse};
use dnnc_ir::{Attribute, Dialect, Effect, Module, Op, Registry, Result, Results, Type, Verdict, define_op};

define_op! {
    /// Holds any attribute.
    pub struct Holder = "test.holder" {
        /// The attribute.
        value: Attribute,
    }
}

impl Op for Holder {
    fn infer(&self, _: &[Type]) -> Verdict<Results> {
        Ok(Results::Declared)
    }
}

define_op! {
    /// Holds any ops.
    pub struct Nest = "test.nest";
}

impl Op for Nest {
    fn infer(&self, _: &[Type]) -> Verdict<Results> {
        Ok(Results::none())
    }

    fn regions(&self) -> usize {
        1
    }
}

define_op! {
    /// Ends any region.
    pub struct End = "test.end";
}

impl Op for End {
    fn infer(&self, _: &[Type]) -> Verdict<Results> {
        Ok(Results::none())
    }

    fn effect(&self) -> Effect {
        Effect::Terminator
    }
}

fn registry() -> Registry {
    let mut registry = Registry::default();
    registry.add(Dialect::new("test", "Ops with few rules.").with::<Holder>().with::<Nest>().with::<End>());
    registry
}

fn read(text: &str) -> Result<Module> {
    parse(&Source::new("test.mlir", text), &registry())
}
