//! The function being built. It folds constants and recognises idioms as ops are added.

use std::cell::RefCell;

use dnnc_dialects::graph::build::{Emit, Expr, Graph};
use dnnc_dialects::graph::{Constant, constant_value};
use dnnc_dialects::interp;
use dnnc_ir::func::{Func, Return};
use dnnc_ir::{Builder, Diagnostic, Location, MAX_RANK, Module, Op, Operator, RegionId, Registry};
use dnnc_ir::{DType, Result, Tensor, TensorType, Type, Value};

use super::idioms;

pub(super) struct Sink<'r> {
    registry: &'r Registry,
    module: RefCell<Module>,
    body: RegionId,
    location: RefCell<Location>,
}

impl<'r> Sink<'r> {
    pub fn new(registry: &'r Registry, arguments: &[Type]) -> Self {
        let mut module = Module::default();
        Self {
            registry,
            body: module.new_region(arguments),
            module: module.into(),
            location: RefCell::default(),
        }
    }

    pub fn arguments(&self) -> Vec<Expr<'_>> {
        let arguments = self.module.borrow().arguments(self.body).to_vec();
        self.exprs(&arguments)
    }

    /// Sets the place that new ops come from, and gives the one before.
    pub fn locate(&self, location: Location) -> Location {
        self.location.replace(location)
    }

    pub fn constant(&self, expr: Expr<'_>) -> Option<Tensor> {
        constant_value(&self.module.borrow(), expr.value()).cloned()
    }

    /// The op that gives an expression, and its operands, if it is a `T`.
    pub fn producer<T: Op + Clone>(&self, expr: Expr<'_>) -> Option<(T, Vec<Expr<'_>>)> {
        let module = self.module.borrow();
        let op = module.producer(expr.value())?;
        Some((op.get::<T>()?.clone(), self.exprs(op.operands())))
    }

    fn exprs(&self, values: &[Value]) -> Vec<Expr<'_>> {
        values.iter().map(|&value| Graph::new(self).expr(value).expect("every value is a tensor")).collect()
    }

    /// Ends the function, and gives the module without what its results do not need.
    pub fn finish(&self, func: Func, results: &[Value]) -> Module {
        let mut module = self.module.take();
        let top = module.body();
        Builder::at_end(&mut module, self.body).declared(Return, results, &[], &[]);
        Builder::at_end(&mut module, top).declared(func, &[], &[], &[self.body]);
        for op in module.op_ids(self.body).into_iter().rev().skip(1) {
            if module.uses(module.op(op).result()).is_empty() {
                module.erase(op);
            }
        }
        module
    }
}

/// Positions are folded far, since they decide whether a read is a slice. Weights are left to the compiler.
fn is_foldable(ty: &TensorType) -> bool {
    ty.len() <= if ty.dtype() == DType::I64 { 1 << 22 } else { 1 << 12 }
}

impl Emit for Sink<'_> {
    fn emit(&self, operator: Operator, operands: &[Value]) -> Result<Value> {
        let exprs = self.exprs(operands);
        let constants: Option<Vec<Tensor>> = exprs.iter().map(|&operand| self.constant(operand)).collect();
        let types = self.module.borrow().types(operands);
        if operator.infer(&types).is_ok()
            && let Some(simpler) = idioms::rewrite(self, &operator, &exprs)?
        {
            return Ok(simpler.value());
        }

        let module = &mut *self.module.borrow_mut();
        let mut builder = Builder::at_end(module, self.body);
        builder.location = self.location.borrow().clone();
        let value = builder.op(operator.clone(), operands)?;
        let ty = builder.tensor_type(value);
        if ty.rank() > MAX_RANK {
            return Err(builder.error(format!("needs {} axes, and the most is {MAX_RANK}", ty.rank())));
        }
        let Some(constants) = constants.filter(|all| !all.is_empty() && is_foldable(&ty)) else {
            return Ok(value);
        };
        match interp::apply(self.registry, &operator, &types, &constants) {
            Ok(folded) => builder.op(Constant::from(folded), &[]),
            Err(cause) => Err(builder.error(format!("'{}' {cause}", operator.name()))),
        }
    }

    fn ty(&self, value: Value) -> Type {
        self.module.borrow().ty(value).clone()
    }

    fn error(&self, message: String) -> Diagnostic {
        Diagnostic::new(&self.location.borrow(), message)
    }
}
