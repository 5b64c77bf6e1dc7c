//! OpenCL C must compute each function of the `scalar` dialect as the interpreter does. Masks must change no result.

use std::fmt::Write;

use dnnc::{DType, Scalar, Tensor};
use dnnc_dialects::scalar::{Function, Level};
use dnnc_ir::Type;
use dnnc_ir::text::{self, Source};
use dnnc_passes::PipelineOptions;

use crate::stages::Compiler;

const EDGES: usize = 17;
const PAIRS: usize = EDGES * EDGES;
/// One of each way in which elements are held.
const TYPES: [DType; 10] = {
    use DType::*;
    [Bool, I8, U16, I32, I64, U64, F16, BF16, F32, F64]
};

fn edges(dtype: DType) -> Vec<Scalar> {
    let floats = [0.0, -0.0, 1.0, -1.0, 0.5, -0.75, 2.0, 2.5, -3.0, 1e-3, 20.3, -95.5, -129.0, 3e9, f64::NAN];
    let width = 8 * dtype.size() as i128;
    let integers = [0, 1, -1, 2, -2, 3, -3, 7, -100, -128, 255, (1 << 24) + 1, width - 1, width, width + 1];
    let inner = match dtype.is_float() {
        true => floats.map(|value| Scalar::from_f64(dtype, value)),
        false => integers.map(|value| Scalar::from_i128(dtype, value)),
    };
    [Scalar::lowest(dtype), Scalar::highest(dtype)].into_iter().chain(inner).collect()
}

/// The unsigned type that holds a type's bits.
fn bits(dtype: DType) -> DType {
    [DType::U8, DType::U16, DType::U32, DType::U64][dtype.size().ilog2() as usize]
}

/// The op that turns an element into its bits or back.
fn reinterpret(value: &str, dtype: DType, to: DType) -> String {
    format!(
        "scalar.{} {value} {{to = {}}}",
        if dtype == DType::Bool { "cast" } else { "bitcast" },
        Type::Scalar(to)
    )
}

fn agrees(function: Function, found: Scalar, expected: Scalar) -> bool {
    use Function::*;
    let (x, y, dtype) = (found.to_f64(), expected.to_f64(), expected.dtype());
    let is_exact = matches!(
        function,
        Add | Sub | Mul | Rem | Max | Min | Neg | Abs | Relu | Floor | Ceil | Round | Cast(_)
    );
    // OpenCL allows its functions 16 units in the last place.
    let ulps = found.bits().abs_diff(expected.bits());
    let is_close =
        x == y || (x.is_nan() && y.is_nan()) || (!is_exact && ulps <= if dtype.size() == 2 { 1 } else { 16 });
    ulps == 0 || (dtype.is_float() && is_close)
}

#[test]
fn every_function_agrees_on_edge_values() {
    let (mut body, mut operands, mut cases) = (String::new(), Vec::new(), Vec::new());
    for dtype in TYPES {
        for (name, pick) in [("a", 1), ("b", EDGES)] {
            let narrow = Type::Scalar(bits(dtype));
            writeln!(body, "%{name}{dtype}_wide = loop.load %in, %at {{offset = {}}}", operands.len())
                .unwrap();
            writeln!(body, "%{name}{dtype}_bits = scalar.cast %{name}{dtype}_wide {{to = {narrow}}}")
                .unwrap();
            writeln!(body, "%{name}{dtype} = {}", reinterpret(&format!("%{name}{dtype}_bits"), dtype, dtype))
                .unwrap();
            operands.extend((0..PAIRS).map(|at| edges(dtype)[at / pick % EDGES].bits()));
        }
        // A product and a sum may be rounded once or twice, and the other two only move bits.
        let others = Function::all(dtype)
            .into_iter()
            .filter(|function| !matches!(function, Function::Fma | Function::Select | Function::Bitcast(_)));
        for function in others.chain(TYPES.map(Function::Cast)) {
            let Ok(result) = function.result(&vec![dtype; function.arity()]) else { continue };
            let arguments = [format!("%a{dtype}"), format!("%b{dtype}")][..function.arity()].join(", ");
            let to = if matches!(function, Function::Cast(_)) {
                format!("{{to = {}}}", Type::Scalar(result))
            } else {
                String::new()
            };
            let (n, name) = (cases.len(), function.name(Level::Scalar));
            writeln!(
                body,
                "%r{n} = {name} {arguments} {to}\n%s{n} = {}",
                reinterpret(&format!("%r{n}"), result, bits(result))
            )
            .unwrap();
            writeln!(
                body,
                "%t{n} = scalar.cast %s{n} {{to = ui64}}\nloop.store %out, %at, %t{n} {{offset = {}}}",
                n * PAIRS
            )
            .unwrap();
            cases.push((function, dtype, result));
        }
    }
    let (given, count) = (operands.len(), cases.len() * PAIRS);
    let source = format!(
        r#"func.func @kernel(%in: memref<{given}xui64>, %out: memref<{count}xui64>) {{
             loop.parallel {{tasks = {PAIRS}}} (%at: index) {{
               {body}
               loop.yield
             }}
             func.return
           }}
           func.func @main(%x: tensor<{given}xui64>) -> tensor<{count}xui64> {{
             %in = loop.to_buffer %x
             %out = loop.alloc : memref<{count}xui64>
             loop.launch %in, %out {{callee = "kernel", info = #tensor.info<name = "kernel">}}
             %y = loop.to_tensor %out {{shape = [{count}]}}
             func.return %y
           }}"#
    );
    let compiler = Compiler::for_gpu(1, true);
    let module = text::parse(&Source::new("functions.mlir", &source), &compiler.registry).unwrap();
    let inputs = [Tensor::from_slice(&[given], &operands).unwrap()];
    let expected = dnnc_dialects::interp::run(&compiler.registry, &module, &inputs).unwrap();
    let found = compiler.execute(&module, 1, &inputs).unwrap();
    let mut wrong = Vec::new();
    for (position, (found, expected)) in found[0].iter().zip(expected[0].iter()).enumerate() {
        let ((function, dtype, result), at) = (cases[position / PAIRS], position % PAIRS);
        let [found, expected] = [found, expected].map(|value| Scalar::from_bits(result, value.bits()));
        if !agrees(function, found, expected) {
            let [a, b] = [at % EDGES, at / EDGES].map(|edge| edges(dtype)[edge]);
            wrong.push(format!("{function:?}({a}, {b}) of {dtype} is {found}, not {expected}"));
        }
    }
    assert!(
        wrong.is_empty(),
        "{} results are wrong, such as\n{}",
        wrong.len(),
        wrong[..wrong.len().min(40)].join("\n")
    );
}

#[test]
fn an_infinite_constant_does_not_meet_the_zeros_past_the_end_of_a_sum() {
    let source = r#"func.func @main(%x: tensor<2x1001xf32>) -> tensor<2x1xf32> {
      %c = graph.constant {value = dense<[[0x7F800000], [2.0]]> : tensor<2x1xf32>}
      %0 = graph.mul %x, %c
      %1 = graph.reduce %0 {axes = [1], combiner = "add"}
      func.return %1
    }"#;
    let compiler = Compiler::for_gpu(2, true);
    let module = text::parse(&Source::new("sum.mlir", source), &compiler.registry).unwrap();
    let compiled = compiler.compile(&module, &PipelineOptions::default()).unwrap();
    let ones = Tensor::from_slice(&[2, 1001], &[1f32; 2002]).unwrap();
    let found = compiler.execute(&compiled, 1, &[ones]).unwrap();
    assert_eq!(found[0].as_slice::<f32>().unwrap(), [f32::INFINITY, 2002.0]);
}
