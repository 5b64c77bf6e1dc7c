//! The `acme` dialect: one op, what it means, and how it becomes part of a kernel.

use dnnc::extend::dialects::interp::{Application, Evaluate, Outcome};
use dnnc::extend::dialects::scalar::Function;
use dnnc::extend::ir::{Builder, Dialect, Op, Registry, Result, Results, TensorType, Type, Value, Verdict};
use dnnc::extend::ir::{attach, define_op, operands};
use dnnc::extend::passes::{Lower, Role, Structured};
use dnnc::{Scalar, Tensor};

define_op! {
    /// `x * sigmoid(beta * x)`.
    pub struct Swish = "acme.swish" {
        /// The steepness of the gate.
        beta: Scalar = Scalar::from(1.0f32),
    }
}

impl Op for Swish {
    fn infer(&self, types: &[Type]) -> Verdict<Results> {
        let [x] = operands(types)?;
        match x.tensor()? {
            x if x.dtype().is_float() => Ok(x.clone().into()),
            x => Err(format!("needs floats, but found {x}")),
        }
    }
}

impl Evaluate for Swish {
    fn evaluate(&self, on: Application<'_>) -> Outcome {
        Ok(Tensor::from_fn(on.result.dtype(), on.result.shape(), |at| {
            let x = on.operands[0].get(at).to_f64();
            Scalar::from_f64(on.result.dtype(), x / (1.0 + (-self.beta.to_f64() * x).exp()))
        })?)
    }
}

impl Lower for Swish {
    fn role(&self) -> Role {
        Role::Elementwise
    }

    /// The device has `tanh` and no sigmoid, and `sigmoid(t)` is `(1 + tanh(t / 2)) / 2`.
    fn lower(&self, b: &mut Builder<'_>, operands: &[Value], _: &TensorType) -> Result<Value> {
        Ok(b.map(operands, |b, x| {
            let half = b.with_number(Function::Mul, x[0], 0.5);
            let angle = b.with_number(Function::Mul, half, self.beta.to_f64());
            let tanh = b.apply(Function::Tanh, &[angle]);
            let gate = b.with_number(Function::Add, tanh, 1.0);
            b.apply(Function::Mul, &[half, gate])
        }))
    }
}

pub fn register(registry: &mut Registry) {
    registry.add(Dialect::new("acme", "The ops of an example.").with::<Swish>());
    attach!(registry, dyn Evaluate: Swish);
    attach!(registry, dyn Lower: Swish);
}
