//! Constants.

use dnnc_ir::{Elements, Module, Op, Results, Tensor, TensorType, Type, Value, Verdict, define_op};

use super::shape::{check_float, tensors};

define_op! {
    /// A tensor that is known when compiling.
    pub struct Constant = "graph.constant" {
        /// Its data.
        value: Elements,
    }
}

impl From<Tensor> for Constant {
    fn from(tensor: Tensor) -> Self {
        Self { value: Elements(tensor) }
    }
}

impl Op for Constant {
    fn infer(&self, types: &[Type]) -> Verdict<Results> {
        let [] = tensors(types)?;
        Ok(TensorType::of(&self.value.0).into())
    }
}

/// The data of a value that a [`Constant`] defines.
pub fn constant_value(module: &Module, value: Value) -> Option<&Tensor> {
    module.producer(value)?.get::<Constant>().map(|constant| &constant.value.0)
}

define_op! {
    /// A constant of pseudo-random floats from -1 to 1, for weights in tests and examples.
    pub struct Seeded = "graph.seeded" {
        /// The same seed gives the same elements everywhere.
        seed: usize,
        /// The result's type.
        of: TensorType,
    }
}

impl Op for Seeded {
    fn infer(&self, types: &[Type]) -> Verdict<Results> {
        let [] = tensors(types)?;
        check_float(&self.of)?;
        match self.of.encoding() {
            None => Ok(self.of.clone().into()),
            Some(_) => Err(format!("gives a tensor with no encoding, but is asked for {}", self.of)),
        }
    }
}
