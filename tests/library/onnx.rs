//! Writes small ONNX models, by the field numbers of their messages.

use dnnc::{DType, Model, Tensor};
use prost::encoding::{bytes, float, int64};

const IR_VERSION: i64 = 11;
const OPSET: i64 = 23;

/// ONNX's numbers for element types.
pub const FLOAT: i64 = 1;
pub const INT64: i64 = 7;

fn number(field: u32, value: i64) -> Vec<u8> {
    let mut encoded = Vec::new();
    int64::encode(field, &value, &mut encoded);
    encoded
}

fn nested(field: u32, contents: impl Into<Vec<u8>>) -> Vec<u8> {
    let mut encoded = Vec::new();
    bytes::encode(field, &contents.into(), &mut encoded);
    encoded
}

/// An input. A dimension is a size or a name.
pub fn input(name: &str, dtype: i64, dims: &[&str]) -> Vec<u8> {
    let dim = |dim: &&str| nested(1, dim.parse().map_or_else(|_| nested(2, *dim), |size| number(1, size)));
    let tensor = [number(1, dtype), nested(2, dims.iter().flat_map(dim).collect::<Vec<_>>())].concat();
    nested(11, [nested(1, name), nested(2, nested(1, tensor))].concat())
}

/// ONNX's number for an element type.
pub fn element_type(dtype: DType) -> i64 {
    use DType::*;
    match dtype {
        F32 => FLOAT,
        U8 => 2,
        I8 => 3,
        U16 => 4,
        I16 => 5,
        I32 => 6,
        I64 => INT64,
        Bool => 9,
        F16 => 10,
        F64 => 11,
        U32 => 12,
        U64 => 13,
        BF16 => 16,
        _ => panic!("{dtype} needs its number"),
    }
}

pub fn output(name: &str) -> Vec<u8> {
    nested(12, nested(1, name))
}

pub fn initializer(name: &str, shape: &[usize], elements: &[f32]) -> Vec<u8> {
    constant(name, &Tensor::from_slice(shape, elements).unwrap())
}

pub fn constant(name: &str, tensor: &Tensor) -> Vec<u8> {
    let dims = tensor.shape().iter().flat_map(|&size| number(1, size as i64)).collect();
    let dtype = number(2, element_type(tensor.dtype()));
    nested(5, [dims, dtype, nested(8, name), nested(9, tensor.bytes())].concat())
}

#[derive(Clone)]
pub enum Attribute {
    Float(f32),
    Int(i64),
    Text(&'static str),
    Ints(Vec<i64>),
}

impl Attribute {
    fn encode(&self, name: &str) -> Vec<u8> {
        let (kind, value) = match self {
            Self::Float(value) => {
                let mut encoded = Vec::new();
                float::encode(2, value, &mut encoded);
                (1, encoded)
            }
            Self::Int(value) => (2, number(3, *value)),
            Self::Text(text) => (3, nested(4, *text)),
            Self::Ints(values) => (7, values.iter().flat_map(|&value| number(8, value)).collect()),
        };
        nested(5, [nested(1, name), value, number(20, kind)].concat())
    }
}

/// A node that is named after its operator.
pub fn node(op: &str, inputs: &[&str], output: &str) -> Vec<u8> {
    named_node(&op.to_lowercase(), op, inputs, &[output], &[])
}

pub fn node_with(op: &str, inputs: &[&str], output: &str, attributes: &[(&str, &[i64])]) -> Vec<u8> {
    let attributes = attributes.iter().map(|&(name, values)| (name, Attribute::Ints(values.to_vec())));
    named_node(op, op, inputs, &[output], &Vec::from_iter(attributes))
}

pub fn named_node(
    name: &str,
    op: &str,
    inputs: &[&str],
    outputs: &[&str],
    attributes: &[(&str, Attribute)],
) -> Vec<u8> {
    let names = |field, names: &[&str]| names.iter().flat_map(|&name| nested(field, name)).collect();
    let attributes = attributes.iter().flat_map(|(name, value)| value.encode(name)).collect();
    nested(1, [names(1, inputs), names(2, outputs), nested(3, name), nested(4, op), attributes].concat())
}

/// The model of these parts, whose output is `y`.
pub fn model(parts: &[Vec<u8>]) -> dnnc::Result<Model> {
    Model::from_onnx(&encode(parts))
}

pub fn encode(parts: &[Vec<u8>]) -> Vec<u8> {
    file(&[parts, &[output("y")]].concat())
}

/// The model of these parts, which name its outputs.
pub fn file(parts: &[Vec<u8>]) -> Vec<u8> {
    let graph = [nested(2, "test"), parts.concat()].concat();
    [number(1, IR_VERSION), nested(7, graph), nested(8, number(2, OPSET))].concat()
}
