//! Writes small ONNX models, by the field numbers of their messages.

use dnnc::Model;
use prost::encoding::{bytes, int64};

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

pub fn initializer(name: &str, shape: &[i64], elements: &[f32]) -> Vec<u8> {
    let dims = shape.iter().flat_map(|&size| number(1, size)).collect();
    let data: Vec<u8> = elements.iter().flat_map(|element| element.to_le_bytes()).collect();
    nested(5, [dims, number(2, FLOAT), nested(8, name), nested(9, data)].concat())
}

pub fn node(op: &str, inputs: &[&str], output: &str) -> Vec<u8> {
    node_with(op, inputs, output, &[])
}

/// A node with attributes that are lists of integers.
pub fn node_with(op: &str, inputs: &[&str], output: &str, attributes: &[(&str, &[i64])]) -> Vec<u8> {
    const INTS: i64 = 7;
    let attribute = |&(name, values): &(&str, &[i64])| {
        let values = values.iter().flat_map(|&value| number(8, value)).collect();
        nested(5, [nested(1, name), values, number(20, INTS)].concat())
    };
    let inputs = inputs.iter().flat_map(|&input| nested(1, input)).collect();
    let attributes = attributes.iter().flat_map(attribute).collect();
    nested(1, [inputs, nested(2, output), nested(3, op.to_lowercase()), nested(4, op), attributes].concat())
}

/// The model of these parts, whose output is `y`.
pub fn model(parts: &[Vec<u8>]) -> dnnc::Result<Model> {
    Model::from_onnx(&encode(parts))
}

pub fn encode(parts: &[Vec<u8>]) -> Vec<u8> {
    let graph = [parts.concat(), nested(12, nested(1, "y"))].concat();
    [number(1, 8), nested(7, graph), nested(8, number(2, 17))].concat()
}
