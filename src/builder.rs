//! Builds a model in code.

use std::cell::RefCell;
use std::collections::HashMap;

use dnnc_dialects::graph::Seeded;
use dnnc_dialects::graph::build::{Emit, Expr, Graph};
use dnnc_ir::func::{Func, MAIN, Return};
use dnnc_ir::{Builder, Diagnostic, Location, Module, Operator, RegionId, TensorType, Type, Value};
use dnnc_tensor::{DType, Tensor};

use crate::model::Instance;
use crate::{Context, Model, Result};

/// The ops that have attributes, for the methods of [`Expr`] that take one and for [`Graph::op`].
pub mod ops {
    pub use dnnc_dialects::graph::{
        ArgReduce, ArgSort, BatchNorm, Conv, ConvTranspose, Normalize, Pool, Scan,
    };
    pub use dnnc_dialects::scalar::{Combiner, Function};
}

/// Builds a model from [`Expr`]s: cheap handles, whose methods and operators add ops and check shapes.
///
/// ```
/// use dnnc::{DType, GraphBuilder, ops::Conv};
///
/// let builder = GraphBuilder::new();
/// let image = builder.input("image", DType::F32, &[1, 3, 8, 8])?;
/// builder.node("stem");
/// let features = image.conv(builder.random(&[4, 3, 3, 3], 1)?, Conv::default())?.relu()?;
/// assert_eq!(features.shape(), [1, 4, 6, 6]);
/// let model = builder.build(&[("scaled", (features * 0.5)?)])?;
/// # Ok::<(), dnnc::Error>(())
/// ```
pub struct GraphBuilder(Sink, Context);

struct Sink(RefCell<Draft>);

#[derive(Clone)]
struct Draft {
    module: Module,
    body: RegionId,
    input_names: Vec<String>,
    location: Location,
}

impl Draft {
    fn builder(&mut self) -> Builder<'_> {
        Builder { location: self.location.clone(), ..Builder::at_end(&mut self.module, self.body) }
    }
}

impl Emit for Sink {
    fn emit(&self, operator: Operator, operands: &[Value]) -> dnnc_ir::Result<Value> {
        self.0.borrow_mut().builder().op(operator, operands)
    }

    fn ty(&self, value: Value) -> Type {
        self.0.borrow().module.ty(value).clone()
    }

    fn error(&self, message: String) -> Diagnostic {
        Diagnostic::new(&self.0.borrow().location, message)
    }
}

impl Default for GraphBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl GraphBuilder {
    /// Starts an empty model.
    pub fn new() -> Self {
        Self::with_context(Context::default())
    }

    /// Starts an empty model that may have the ops of a context's dialects, and run on its backends.
    pub fn with_context(context: Context) -> Self {
        let mut module = Module::default();
        let body = module.new_region(&[]);
        Self(
            Sink(Draft { module, body, input_names: Vec::new(), location: Location::Unknown }.into()),
            context,
        )
    }

    /// The source of further leaves, and of ops on several values such as [`Graph::concat`].
    pub fn graph(&self) -> Graph<'_> {
        Graph::new(&self.0)
    }

    /// Adds an input.
    pub fn input(&self, name: &str, dtype: DType, shape: &[usize]) -> Result<Expr<'_>> {
        let ty = self.tensor_type(dtype, shape)?;
        let mut draft = self.0.0.borrow_mut();
        let Draft { module, body, input_names, .. } = &mut *draft;
        input_names.push(name.into());
        let value = module.add_argument(*body, ty.into());
        drop(draft);
        Ok(self.graph().expr(value)?)
    }

    /// Adds a weight. Its data is shared, not copied.
    pub fn constant(&self, data: impl Into<Tensor>) -> Result<Expr<'_>> {
        Ok(self.graph().constant(data)?)
    }

    /// Adds an `f32` weight of pseudo-random numbers from -1 to 1, which the seed decides.
    pub fn random(&self, shape: &[usize], seed: u32) -> Result<Expr<'_>> {
        Ok(self.graph().op(Seeded { seed: seed as usize, of: self.tensor_type(DType::F32, shape)? }, &[])?)
    }

    /// Starts a node: the ops from here on have this name in errors, reports and
    /// [`Options::keep`](crate::Options::keep).
    pub fn node(&self, name: &str) {
        self.0.0.borrow_mut().location = Location::node(name);
    }

    /// The model that computes these outputs.
    pub fn build(&self, outputs: &[(&str, Expr<'_>)]) -> Result<Model> {
        let values: Vec<Value> =
            outputs.iter().map(|&(_, output)| self.graph().own(output)).collect::<Result<_, _>>()?;
        let mut named = HashMap::new();
        for (&(name, _), value) in outputs.iter().zip(&values) {
            if *named.entry(name).or_insert(value) != value {
                return Err(self.graph().error(format!("two different outputs are named '{name}'")).into());
            }
        }
        let Draft { mut module, body, input_names, .. } = self.0.0.borrow().clone();
        let func = Func {
            input_names,
            output_names: outputs.iter().map(|&(name, _)| name.into()).collect(),
            ..Func::new(MAIN, module.types(module.arguments(body)), module.types(&values))
        };
        let top = module.body();
        Builder::at_end(&mut module, body).inferred(Return, &values)?;
        Builder::at_end(&mut module, top).declared(func, &[], &[], &[body]);
        dnnc_ir::verify(&module, &self.1.registries().0)?;
        Ok(Model::from_instance(Instance { module, source: None })?.within(&self.1))
    }

    fn tensor_type(&self, dtype: DType, shape: &[usize]) -> Result<TensorType> {
        Ok(TensorType::new(dtype, shape).map_err(|cause| self.graph().error(cause))?)
    }
}
