//! Makes ops at a place, inferring their result types.

use crate::{Diagnostic, InsertionPoint, Location, Module, NewOp, OpId, Operator, RegionId, Result};
use crate::{Results, TensorType, Type, Value};

/// Adds ops to a module, one after another.
pub struct Builder<'m> {
    /// The module being built.
    pub module: &'m mut Module,
    /// Where the next op goes.
    pub at: InsertionPoint,
    /// The location that new ops get.
    pub location: Location,
}

impl<'m> Builder<'m> {
    /// Builds at the end of a region.
    pub fn at_end(module: &'m mut Module, region: RegionId) -> Self {
        Self { module, at: InsertionPoint::End(region), location: Location::Unknown }
    }

    /// Builds before an op, with that op's location.
    pub fn before(module: &'m mut Module, op: OpId) -> Self {
        let location = module.op(op).location().clone();
        Self { module, at: InsertionPoint::Before(op), location }
    }

    /// Adds an op that has one inferred result, or says why the operands do not suit it.
    pub fn op(&mut self, operator: impl Into<Operator>, operands: &[Value]) -> Result<Value> {
        let op = self.inferred(operator, operands)?;
        let made = self.module.op(op);
        if let &[result] = made.results() {
            return Ok(result);
        }
        let error = made.error(format!("has {} results, where one is needed", made.results().len()));
        self.module.erase(op);
        Err(error)
    }

    /// Adds an op whose results, however many, are inferred.
    pub fn inferred(&mut self, operator: impl Into<Operator>, operands: &[Value]) -> Result<OpId> {
        let operator = operator.into();
        match operator.infer(&self.module.types(operands)) {
            Ok(Results::Inferred(results)) => Ok(self.declared(operator, operands, &results, &[])),
            Ok(Results::Declared) => Err(self.error(format!(
                "'{}' does not infer its results, so they must be declared",
                operator.name()
            ))),
            Err(cause) => Err(self.error(format!("'{}' {cause}", operator.name()))),
        }
    }

    /// Adds an op with these result types and regions. Only the verifier will check it.
    pub fn declared(
        &mut self,
        operator: impl Into<Operator>,
        operands: &[Value],
        results: &[Type],
        regions: &[RegionId],
    ) -> OpId {
        let op =
            NewOp { operator: operator.into(), operands, results, regions, location: self.location.clone() };
        self.module.insert(self.at, op)
    }

    /// Makes a region for [`Builder::declared`]. `body` gets its arguments, and ends it with a terminator.
    pub fn region(
        &mut self,
        arguments: &[Type],
        body: impl FnOnce(&mut Self, &[Value]) -> Result,
    ) -> Result<RegionId> {
        let region = self.module.new_region(arguments);
        let arguments = self.module.arguments(region).to_vec();
        let outside = std::mem::replace(&mut self.at, InsertionPoint::End(region));
        let built = body(self, &arguments);
        self.at = outside;
        built.map(|()| region)
    }

    /// A value's type.
    pub fn ty(&self, value: Value) -> &Type {
        self.module.ty(value)
    }

    /// The type of a value that is known to be a tensor.
    pub fn tensor_type(&self, value: Value) -> TensorType {
        self.module.tensor_type(value).clone()
    }

    /// An error at the current location.
    pub fn error(&self, message: impl std::fmt::Display) -> Diagnostic {
        Diagnostic::new(&self.location, message)
    }
}
