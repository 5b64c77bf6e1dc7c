//! The body of the function being imported. It folds small constants as ops are added, and larger ones
//! only when a rule needs their elements.

use std::cell::RefCell;
use std::collections::HashMap;

use dnnc_dialects::graph::build::{Emit, MAX_TABLE_LEN};
use dnnc_dialects::graph::{Constant, constant_value};
use dnnc_dialects::interp;
use dnnc_ir::func::{Func, Return};
use dnnc_ir::{Builder, Definition, Diagnostic, Location, MAX_RANK, Module, Operator, RegionId, Registry};
use dnnc_ir::{Result, Tensor, Type, Value, Verdict};

/// The most elements in a tensor that is folded at once, or that is bound as an input's value.
pub(crate) const SMALL: usize = 1024;

/// Why a value is not known when compiling.
pub(crate) enum Unknown {
    /// It depends on the argument at this position.
    Argument(usize),
    Failed(Diagnostic),
}

pub(crate) struct Emitter<'r> {
    registry: &'r Registry,
    body: RegionId,
    module: RefCell<Module>,
    location: RefCell<Location>,
}

impl<'r> Emitter<'r> {
    pub fn new(registry: &'r Registry, arguments: &[Type]) -> Self {
        let mut module = Module::default();
        let body = module.new_region(arguments);
        Self { registry, body, module: RefCell::new(module), location: RefCell::default() }
    }

    pub fn argument(&self, position: usize) -> Value {
        self.module.borrow().arguments(self.body)[position]
    }

    /// Sets the place that new ops come from.
    pub fn locate(&self, location: &Location) {
        self.location.replace(location.clone());
    }

    /// The elements of a value that is already a constant.
    pub fn constant(&self, value: Value) -> Option<Tensor> {
        constant_value(&self.module.borrow(), value).cloned()
    }

    /// The op that defines a value, and its operands.
    pub fn producer(&self, value: Value) -> Option<(Operator, Vec<Value>)> {
        self.module.borrow().producer(value).map(|op| (op.operator().clone(), op.operands().to_vec()))
    }

    /// Computes a value from the constants that it comes from.
    pub fn evaluate(&self, value: Value) -> Result<Tensor, Unknown> {
        let module = self.module.borrow();
        let mut known: HashMap<Value, Tensor> = HashMap::new();
        let mut pending = vec![value];
        while let Some(&next) = pending.last() {
            let op = match module.definition(next) {
                Definition::Argument(_, position) => return Err(Unknown::Argument(position)),
                Definition::Result(op, _) => module.op(op),
            };
            let waiting = pending.len();
            pending.extend(op.operands().iter().filter(|operand| !known.contains_key(operand)));
            if pending.len() > waiting || known.contains_key(&pending.pop().expect("it was just seen")) {
                continue;
            }
            if module.tensor_type(next).len() > MAX_TABLE_LEN {
                return Err(Unknown::Failed(op.error("is too large to compute when compiling")));
            }
            let operands: Vec<Tensor> = op.operands().iter().map(|operand| known[operand].clone()).collect();
            let result = self.apply(op.operator(), &module.types(op.operands()), &operands);
            known.insert(next, result.map_err(|cause| Unknown::Failed(op.error(cause)))?);
        }
        Ok(known[&value].clone())
    }

    fn apply(&self, operator: &Operator, types: &[Type], operands: &[Tensor]) -> Verdict<Tensor> {
        interp::apply(self.registry, operator, types, operands)
    }

    /// Ends the function, and drops what its results do not need.
    pub fn finish(self, func: Func, results: &[Value]) -> Module {
        let mut module = self.module.into_inner();
        let ops = module.op_ids(self.body);
        Builder::at_end(&mut module, self.body).declared(Return, results, &[], &[]);
        let top = module.body();
        Builder::at_end(&mut module, top).declared(func, &[], &[], &[self.body]);
        for op in ops.into_iter().rev() {
            if module.uses(module.op(op).result()).is_empty() {
                module.erase(op);
            }
        }
        module
    }
}

impl Emit for Emitter<'_> {
    fn emit(&self, operator: Operator, operands: &[Value]) -> Result<Value> {
        let module = &mut *self.module.borrow_mut();
        let mut builder = Builder::at_end(module, self.body);
        builder.location = self.location.borrow().clone();
        let value = builder.op(operator.clone(), operands)?;
        let ty = builder.tensor_type(value);
        if ty.rank() > MAX_RANK {
            return Err(builder.error(format!("needs {} axes, and the most is {MAX_RANK}", ty.rank())));
        }
        let small =
            |&operand| constant_value(builder.module, operand).filter(|data| data.len() <= SMALL).cloned();
        match operands.iter().map(small).collect::<Option<Vec<Tensor>>>() {
            Some(constants) if !constants.is_empty() && ty.len() <= SMALL => {
                let folded = self.apply(&operator, &builder.module.types(operands), &constants);
                let folded =
                    folded.map_err(|cause| builder.error(format!("'{}' {cause}", operator.name())))?;
                builder.op(Constant::from(folded), &[])
            }
            _ => Ok(value),
        }
    }

    fn ty(&self, value: Value) -> Type {
        self.module.borrow().ty(value).clone()
    }

    fn error(&self, message: String) -> Diagnostic {
        Diagnostic::new(&self.location.borrow(), message)
    }
}
