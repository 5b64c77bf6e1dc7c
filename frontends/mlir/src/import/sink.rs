//! The function being built. It folds constants and recognises idioms as ops are added.

use dnnc_dialects::graph::build::{Draft, Emit, Expr, Graph};
use dnnc_ir::{DType, Diagnostic, Op, Operator, Registry, Result, Tensor, TensorType, Type, Value};

use super::idioms;

pub(super) struct Sink<'r> {
    registry: &'r Registry,
    pub draft: Draft,
}

impl<'r> Sink<'r> {
    pub fn new(registry: &'r Registry, arguments: &[Type]) -> Self {
        Self { registry, draft: Draft::new(arguments) }
    }

    pub fn arguments(&self) -> Vec<Expr<'_>> {
        self.exprs(&self.draft.arguments())
    }

    pub fn constant(&self, expr: Expr<'_>) -> Option<Tensor> {
        self.draft.constant(expr.value())
    }

    /// The op that gives an expression, and its operands, if it is a `T`.
    pub fn producer<T: Op + Clone>(&self, expr: Expr<'_>) -> Option<(T, Vec<Expr<'_>>)> {
        self.draft.producer(expr.value()).map(|(op, operands)| (op, self.exprs(&operands)))
    }

    fn exprs(&self, values: &[Value]) -> Vec<Expr<'_>> {
        values.iter().map(|&value| Graph::new(self).expr(value).expect("every value is a tensor")).collect()
    }
}

/// Positions are folded far, since they decide whether a read is a slice. Weights are left to the compiler.
fn is_foldable(ty: &TensorType) -> bool {
    ty.len() <= if ty.dtype() == DType::I64 { 1 << 22 } else { 1 << 12 }
}

impl Emit for Sink<'_> {
    fn emit(&self, operator: Operator, operands: &[Value]) -> Result<Value> {
        let types = self.draft.module().types(operands);
        if operator.infer(&types).is_ok()
            && let Some(simpler) = idioms::rewrite(self, &operator, &self.exprs(operands))?
        {
            return Ok(simpler.value());
        }
        let value = self.draft.emit(operator, operands)?;
        let folds = is_foldable(self.draft.module().tensor_type(value));
        if folds { self.draft.fold(self.registry, value) } else { Ok(value) }
    }

    fn ty(&self, value: Value) -> Type {
        self.draft.ty(value)
    }

    fn error(&self, message: String) -> Diagnostic {
        self.draft.error(message)
    }
}
