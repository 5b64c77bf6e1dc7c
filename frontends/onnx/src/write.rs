//! Writes a model back with other weights. All else, known to us or not, is copied byte for byte.

use std::io::{self, Write};
use std::sync::Arc;

use dnnc_ir::{Tensor, TensorType};
use prost::Message;
use prost::encoding::{self, DecodeContext, WireType};

use crate::{OnnxModel, proto, tensor};

const GRAPH: u32 = 7;
const INITIALIZER: u32 = 5;
const SPARSE_INITIALIZER: u32 = 15;
const RAW_DATA: u32 = 9;
/// No reader takes a longer message.
const MAX_BYTES: usize = i32::MAX as usize;

/// The encoded fields of a model and of its graph, but for the graph itself and its initializers.
#[derive(Default)]
pub(crate) struct Skeleton {
    model: Vec<u8>,
    graph: Vec<u8>,
}

/// Calls `visit` with the number of each field of a message that has been decoded before, and with all of its bytes.
fn for_each_field(mut message: &[u8], mut visit: impl FnMut(u32, &[u8])) {
    while let (field, Ok((number, wire))) = (message, encoding::decode_key(&mut message))
        && encoding::skip_field(wire, number, &mut message, DecodeContext::default()).is_ok()
    {
        visit(number, &field[..field.len() - message.len()]);
    }
}

impl Skeleton {
    pub fn of(model: &[u8]) -> Self {
        let mut skeleton = Self::default();
        for_each_field(model, |number, mut field| {
            if number != GRAPH {
                skeleton.model.extend(field);
            } else if encoding::decode_key(&mut field).and(encoding::decode_varint(&mut field)).is_ok() {
                for_each_field(field, |number, field| {
                    if ![INITIALIZER, SPARSE_INITIALIZER].contains(&number) {
                        skeleton.graph.extend(field);
                    }
                });
            }
        });
        skeleton
    }
}

/// What it takes to write a model back: all of it but the weights that will have changed.
pub struct Template {
    skeleton: Arc<Skeleton>,
    /// Each with its value, unless that is a weight that the caller will give.
    initializers: Vec<(String, TensorType, Option<Tensor>)>,
}

impl OnnxModel {
    /// The model without the initializers that `changes` names, so that it does not keep their old values alive.
    pub fn template(&self, changes: impl Fn(&str) -> bool) -> Template {
        let entry = |(name, value): (&str, &Tensor)| {
            (name.to_string(), TensorType::of(value), (!changes(name)).then(|| value.clone()))
        };
        Template { skeleton: self.skeleton.clone(), initializers: self.initializers().map(entry).collect() }
    }
}

/// The start of a field that holds `len` bytes.
fn heading(number: u32, len: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoding::encode_key(number, WireType::LengthDelimited, &mut bytes);
    encoding::encode_varint(len as u64, &mut bytes);
    bytes
}

/// The bytes of an initializer that come before its elements, and the number of all its bytes.
fn introduction(name: &str, ty: &TensorType) -> (Vec<u8>, usize) {
    let description = proto::Tensor {
        dims: ty.shape().iter().map(|&size| size as i64).collect(),
        data_type: tensor::code(ty.dtype()),
        name: name.into(),
        ..proto::Tensor::default()
    };
    let elements = ty.len() * ty.dtype().size();
    let fields = [description.encode_to_vec(), heading(RAW_DATA, elements)].concat();
    let bytes = [heading(INITIALIZER, fields.len() + elements), fields].concat();
    let len = bytes.len() + elements;
    (bytes, len)
}

impl Template {
    /// Writes the model as one file. `weight` is asked for those that were left out, one at a time.
    pub fn write(&self, out: &mut dyn Write, weight: impl Fn(&str) -> io::Result<Tensor>) -> io::Result<()> {
        let Skeleton { model, graph } = &*self.skeleton;
        let heads: Vec<_> = self.initializers.iter().map(|(name, ty, _)| introduction(name, ty)).collect();
        let len = graph.len() + heads.iter().map(|(_, len)| len).sum::<usize>();
        if model.len() + len > MAX_BYTES {
            return Err(io::Error::other("the model is over 2 GiB, which one ONNX file cannot hold"));
        }
        [model, &heading(GRAPH, len), graph].into_iter().try_for_each(|bytes| out.write_all(bytes))?;
        for ((name, ty, kept), (head, _)) in self.initializers.iter().zip(heads) {
            let value = kept.clone().map_or_else(|| weight(name), Ok)?;
            if TensorType::of(&value) != *ty {
                return Err(io::Error::other(format!("the weight '{name}' is no longer {ty}")));
            }
            out.write_all(&head).and_then(|()| out.write_all(value.bytes()))?;
        }
        Ok(())
    }
}
