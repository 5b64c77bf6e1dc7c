//! The names, types and shapes of a model's inputs and outputs, and the checks of a call against them.

use std::fmt;

use dnnc_tensor::{DType, Shape, Storage, Tensor, TensorError, element_count};
use serde::{Deserialize, Serialize};

use crate::{RunError, quoted};

/// One input or output. It displays as its type, such as `f32[1, 1000]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorSpec {
    /// The name in the source model.
    pub name: String,
    /// The type of the elements.
    pub dtype: DType,
    /// The size along each axis.
    pub shape: Vec<usize>,
}

impl TensorSpec {
    /// Describes an input or output.
    pub fn new(name: impl Into<String>, dtype: DType, shape: &[usize]) -> Self {
        Self { name: name.into(), dtype, shape: shape.to_vec() }
    }

    /// The size of such a tensor in memory.
    pub fn bytes(&self) -> Result<usize, TensorError> {
        Ok(element_count(&self.shape)? * self.dtype.size())
    }

    /// Allocates such a tensor, filled with zeros.
    pub fn zeros(&self) -> Result<Tensor, TensorError> {
        Tensor::from_storage(self.dtype, &self.shape, Storage::zeroed(self.bytes()?)?)
    }

    fn check_input(&self, tensor: &Tensor) -> Result<(), InputError> {
        if tensor.dtype() != self.dtype {
            let name = self.name.clone();
            return Err(InputError::WrongType { name, expected: self.dtype, found: tensor.dtype() });
        }
        if tensor.shape() != self.shape {
            let Self { name, shape, .. } = self.clone();
            return Err(InputError::WrongShape { name, expected: shape, found: tensor.shape().to_vec() });
        }
        Ok(())
    }
}

impl fmt::Display for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, Shape(&self.shape))
    }
}

/// What a model takes and gives.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// The inputs, in the order in which a run takes them.
    pub inputs: Vec<TensorSpec>,
    /// The outputs, in the order in which a run gives them.
    pub outputs: Vec<TensorSpec>,
}

/// How the given inputs differ from a [`Signature`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum InputError {
    #[error("missing input {}", typed(.0))]
    Missing(Vec<TensorSpec>),
    #[error("the model has no input '{name}'; {}", takes(.known))]
    Unknown { name: String, known: Vec<String> },
    #[error("input '{0}' is given twice")]
    Repeated(String),
    #[error("the model has {expected} inputs, but {found} were given")]
    TooMany { expected: usize, found: usize },
    #[error("input '{name}' has shape {}, but the model takes {}", Shape(.found), Shape(.expected))]
    WrongShape { name: String, expected: Vec<usize>, found: Vec<usize> },
    #[error("input '{name}' holds {found}, but the model takes {expected}")]
    WrongType { name: String, expected: DType, found: DType },
}

fn typed(specs: &[TensorSpec]) -> String {
    specs.iter().map(|spec| format!("'{}' ({spec})", spec.name)).collect::<Vec<_>>().join(", ")
}

fn takes(names: &[String]) -> String {
    if names.is_empty() { "it takes none".into() } else { format!("it takes {}", quoted(names)) }
}

impl Signature {
    /// Checks named inputs, and puts them in the order in which a run takes them.
    pub fn order_inputs<'a>(
        &self,
        named: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
    ) -> Result<Vec<&'a Tensor>, InputError> {
        let mut slots = vec![None; self.inputs.len()];
        for (name, tensor) in named {
            let name = name.as_ref();
            let Some(index) = self.inputs.iter().position(|spec| spec.name == name) else {
                let known = self.inputs.iter().map(|spec| spec.name.clone()).collect();
                return Err(InputError::Unknown { name: name.into(), known });
            };
            if slots[index].replace(tensor).is_some() {
                return Err(InputError::Repeated(name.into()));
            }
            self.inputs[index].check_input(tensor)?;
        }
        slots.iter().copied().collect::<Option<_>>().ok_or_else(|| {
            let missing = self.inputs.iter().zip(&slots).filter(|(_, slot)| slot.is_none());
            InputError::Missing(missing.map(|(spec, _)| spec.clone()).collect())
        })
    }

    /// Checks inputs that are already in order.
    pub fn check_inputs(&self, inputs: &[&Tensor]) -> Result<(), InputError> {
        match self.inputs.get(inputs.len()..) {
            Some([]) => self.inputs.iter().zip(inputs).try_for_each(|(spec, input)| spec.check_input(input)),
            Some(missing) => Err(InputError::Missing(missing.to_vec())),
            None => Err(InputError::TooMany { expected: self.inputs.len(), found: inputs.len() }),
        }
    }

    /// Allocates the outputs of a run.
    pub fn allocate_outputs(&self) -> Result<Vec<Tensor>, TensorError> {
        self.outputs.iter().map(TensorSpec::zeros).collect()
    }

    /// Checks the arguments of a run, and replaces shared outputs so that [`Tensor::bytes_mut`] succeeds on
    /// each. It allocates only for those.
    pub fn prepare(&self, inputs: &[&Tensor], outputs: &mut [Tensor]) -> Result<(), RunError> {
        self.check_inputs(inputs)?;
        self.prepare_outputs(outputs)
    }

    pub(crate) fn prepare_outputs(&self, outputs: &mut [Tensor]) -> Result<(), RunError> {
        if outputs.len() != self.outputs.len() {
            return Err(RunError::OutputCount { expected: self.outputs.len(), found: outputs.len() });
        }
        for (spec, output) in self.outputs.iter().zip(outputs) {
            if output.dtype() != spec.dtype || output.shape() != spec.shape {
                let found = TensorSpec::new(&spec.name, output.dtype(), output.shape());
                return Err(RunError::WrongOutput { expected: spec.clone().into(), found: found.into() });
            }
            if output.bytes_mut().is_none() {
                *output = spec.zeros()?;
            }
        }
        Ok(())
    }
}
