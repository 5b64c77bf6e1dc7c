//! A model before it is compiled.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use dnnc_ir::func::{self, Func};
use dnnc_ir::text::{self, Source};
use dnnc_ir::{Builder, Diagnostic, Module, Registry, Value};
use dnnc_onnx::{Bindings, Dim, OnnxModel};
use dnnc_runtime::files::FileError;

use crate::inputs::Given;
use crate::{Error, InputError, InputSpec, Options, Result};

/// How much of a file decides whether it is text.
const PEEK: usize = 256;

/// The most that is read from a pipe or a device, which may never end. No ONNX file is longer.
const MAX_STREAM: u64 = 1 << 31;

/// A network, from an ONNX file, IR text or a [`GraphBuilder`](crate::GraphBuilder). Clones share the weights.
///
/// Whatever compiles a model takes it by value, so that each weight is freed once it has been repacked.
#[derive(Clone)]
pub struct Model {
    origin: Origin,
    pub(crate) inputs: Arc<[InputSpec]>,
}

#[derive(Clone)]
enum Origin {
    Onnx(Arc<OnnxModel>),
    Ir(Box<Instance>),
}

/// A model with static shapes, at any level.
#[derive(Clone)]
pub(crate) struct Instance {
    pub module: Module,
    /// The text that it was read from, which errors quote.
    pub source: Option<Arc<Source>>,
}

impl Model {
    /// Reads an ONNX file or IR text. The extension `.onnx` or `.mlir` tells which, or else the contents do.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        // A pipe can be read only once.
        let is_stream = !path.is_file();
        let mut head = Vec::new();
        let read = File::open(path).and_then(|file| {
            file.take(if is_stream { MAX_STREAM } else { PEEK as u64 }).read_to_end(&mut head)
        });
        read.map_err(|cause| FileError::Read { path: path.into(), cause })?;
        let is_text = match path.extension().and_then(|extension| extension.to_str()) {
            Some("mlir") => true,
            Some("onnx") => false,
            _ => head.iter().take(PEEK).all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace()),
        };
        match (is_text, is_stream) {
            (true, true) => Self::from_source(Source::from_bytes(&path.to_string_lossy(), head)?),
            (true, false) => Self::from_source(Source::read(path)?),
            (false, true) => Self::from_onnx(&head),
            (false, false) => Ok(Self::imported(OnnxModel::load(path)?)),
        }
    }

    /// Reads the bytes of an ONNX file that has no external data.
    pub fn from_onnx(bytes: &[u8]) -> Result<Self> {
        Ok(Self::imported(OnnxModel::from_bytes(bytes)?))
    }

    /// Reads IR text, at any level and in either form.
    ///
    /// Text in the `loop` dialect is to be trusted as native code is: only `interp` checks its accesses.
    pub fn from_text(text: &str) -> Result<Self> {
        Self::from_source(Source::new("<text>", text))
    }

    /// The inputs, in the model's order.
    pub fn inputs(&self) -> &[InputSpec] {
        &self.inputs
    }

    fn imported(model: OnnxModel) -> Self {
        let spec = |input: &dnnc_onnx::Input| InputSpec {
            name: input.name.clone(),
            dtype: input.dtype,
            dims: input.dims.clone(),
            decides_shape: input.decides_shape,
            has_default: input.default.is_some(),
        };
        Self { inputs: model.inputs().iter().map(spec).collect(), origin: Origin::Onnx(model.into()) }
    }

    fn from_source(source: Source) -> Result<Self> {
        let module =
            text::parse(&source, &crate::registry()).map_err(|error| Error::model(error, Some(&source)))?;
        Self::from_instance(Instance { module, source: Some(source.into()) })
    }

    pub(crate) fn from_instance(instance: Instance) -> Result<Self> {
        let signature = dnnc_backend::signature(&instance.module).map_err(|error| instance.error(error))?;
        let inputs = signature.inputs.into_iter().map(|input| InputSpec {
            name: input.name,
            dtype: input.dtype,
            dims: Some(input.shape.into_iter().map(Dim::Fixed).collect()),
            decides_shape: false,
            has_default: false,
        });
        Ok(Self { inputs: inputs.collect(), origin: Origin::Ir(instance.into()) })
    }

    /// Whether the inputs of a run have a say in the code, once the options have had theirs.
    pub(crate) fn is_open(&self, options: &Options) -> bool {
        let unbound = |dim: &Dim| matches!(dim, Dim::Named(name) if !options.dims.contains_key(name));
        let open = |spec: &InputSpec| {
            spec.decides_shape || spec.dims.as_ref().is_none_or(|dims| dims.iter().any(unbound))
        };
        self.inputs.iter().filter(|spec| !spec.has_default).any(open)
    }

    /// The module for these inputs, with the values to keep as further outputs.
    pub(crate) fn instantiate(
        self,
        registry: &Registry,
        given: &Given<'_>,
        options: &Options,
    ) -> Result<Instance> {
        match self.origin {
            Origin::Onnx(model) => {
                let mut bindings = Bindings {
                    dims: options.dims.clone(),
                    keep: options.keep.clone(),
                    ..Bindings::default()
                };
                for (spec, tensor) in &given.tensors {
                    bindings.shapes.insert(spec.name.clone(), tensor.shape().to_vec());
                    if spec.decides_shape {
                        bindings.values.insert(spec.name.clone(), tensor.as_ref().clone());
                    }
                }
                Ok(Instance { module: model.import(registry, &bindings)?, source: None })
            }
            Origin::Ir(mut instance) => {
                if let Some(name) = options.dims.keys().next() {
                    return Err(InputError::Binding(format!(
                        "no input of the model has a dimension '{name}'"
                    ))
                    .into());
                }
                options.keep.iter().try_for_each(|name| keep(&mut instance.module, name))?;
                Ok(*instance)
            }
        }
    }
}

impl Instance {
    pub fn error(&self, diagnostic: Diagnostic) -> Error {
        Error::model(diagnostic, self.source.as_deref())
    }
}

/// Makes an output of the last row-major tensor that belongs to the node `name` alone.
fn keep(module: &mut Module, name: &str) -> Result {
    let (entry, func) = func::entry(module)?;
    let mut output_names: Vec<String> =
        (0..func.function_type.results.len()).map(|at| func.output_name(at)).collect();
    if output_names.iter().any(|output| output == name) {
        return Ok(());
    }
    let row_major = |value: &&Value| module.ty(**value).tensor().is_ok_and(|ty| ty.encoding().is_none());
    let ops = module.ops(entry.body()).filter(|op| op.location().nodes().eq([name]));
    let value = ops.flat_map(|op| op.results()).filter(row_major).last();
    let value =
        *value.ok_or_else(|| InputError::Binding(format!("the model has no value '{name}' to keep")))?;

    output_names.push(name.into());
    let mut func = Func { output_names, ..func.clone() };
    func.function_type.results.push(module.ty(value).clone());
    let results = [module.yielded(entry.body()), &[value]].concat();
    let (entry, old) =
        (entry.id(), module.last_op(entry.body()).expect("a function ends with a return").id());
    Builder::before(module, old).inferred(func::Return, &results)?;
    module.erase(old);
    module.set_operator(entry, func);
    Ok(())
}
