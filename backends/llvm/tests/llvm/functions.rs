//! Every scalar function on every type that it takes, on edge values.

use dnnc_dialects::scalar::{Function, Level};
use dnnc_ir::{AttributeValue, DType, Scalar, Tensor, Type};

use crate::harness::{Kernel, check, lanes_attribute, tensor};

/// How many edge values each type has. Its square is a multiple of each tested vector length.
const EDGES: usize = 24;

fn edges(dtype: DType) -> Vec<Scalar> {
    let (width, lowest, highest) = (8 * dtype.size() as i128, Scalar::lowest(dtype), Scalar::highest(dtype));
    let mut edges =
        vec![lowest, highest, Scalar::from_bits(dtype, 1), Scalar::from_bits(dtype, highest.bits() - 1)];
    if dtype.is_float() {
        let values =
            [0.0, -0.0, 1.0, -1.0, 0.5, -0.75, 1.5, 2.0, 2.5, -3.0, 1e-5, 20.3, -95.0, 127.5, -129.0];
        let large = [256.0, 65519.0, 2f64.powi(31), 2f64.powi(63), f64::NAN];
        edges.extend(values.into_iter().chain(large).map(|value| Scalar::from_f64(dtype, value)));
    } else {
        let values = [0, -1, 2, -2, 3, -3, 5, 7, -100, 255, 256, 2049, 65520, (1 << 24) + 1, (1 << 53) + 1];
        let limits = [width - 1, width, width + 1, lowest.to_i128() + 1, highest.to_i128() / 2 + 1];
        edges.extend(values.into_iter().chain(limits).map(|value| Scalar::from_i128(dtype, value)));
    }
    assert_eq!(edges.len(), EDGES);
    edges
}

/// Three operands, of which the first two make every pair, and a condition.
fn operands(dtype: DType) -> [Tensor; 4] {
    let edges = edges(dtype);
    let column =
        |pick: fn(usize) -> usize| tensor(dtype, (0..EDGES * EDGES).map(|at| edges[pick(at) % EDGES]));
    let condition = tensor(DType::Bool, (0..EDGES * EDGES).map(|at| (at % 5 < 2).into()));
    [column(|at| at), column(|at| at / EDGES), column(|at| at * 7 / 5), condition]
}

fn functions() -> Vec<Function> {
    let casts = DType::ALL.into_iter().flat_map(|to| [Function::Cast(to), Function::Bitcast(to)]);
    let others = Function::all(DType::F32).into_iter();
    others
        .filter(|function| !matches!(function, Function::Cast(_) | Function::Bitcast(_)))
        .chain(casts)
        .collect()
}

/// How many representable values apart two floats are. NaNs are all alike, and so are zeros.
pub fn ulps(a: Scalar, b: Scalar) -> u64 {
    let sign = 1 << (8 * a.dtype().size() - 1);
    let order = |x: Scalar| if x.bits() & sign == 0 { x.bits() as i64 } else { -((x.bits() ^ sign) as i64) };
    match (a.to_f64().is_nan(), b.to_f64().is_nan()) {
        (true, true) => 0,
        (false, false) => order(a).abs_diff(order(b)),
        _ => u64::MAX,
    }
}

fn agree(function: Function, operands: [Scalar; 3], found: Scalar, expected: Scalar) -> bool {
    use Function::*;
    match function {
        _ if found == expected => true,
        Select | Bitcast(_) => false,
        _ if !found.dtype().is_float() => false,
        Max | Min | Relu => ulps(found, expected) == 0,
        Fma => {
            let [a, b, c] = operands.map(|operand| operand.cast(operand.dtype().accumulator()));
            let fused = Scalar::from_f64(found.dtype(), a.to_f64().mul_add(b.to_f64(), c.to_f64()));
            let unfused = Add.evaluate(&[Mul.evaluate(&[a, b]), c]).cast(found.dtype());
            ulps(found, fused) == 0 || ulps(found, unfused) == 0
        }
        _ if expected.to_f64().is_nan() => found.to_f64().is_nan(),
        Add | Sub | Mul | Div | Rem | Neg | Abs | Floor | Ceil | Round | Sqrt | Cast(_) => false,
        _ => {
            let (a, b) = (found.to_f64(), expected.to_f64());
            let alike = a.is_sign_negative() == b.is_sign_negative() && a.is_finite() == b.is_finite();
            alike && ulps(found, expected) <= if found.dtype().size() == 2 { 1 } else { 3 }
        }
    }
}

/// Applies each function that takes the type to `%a`, `%b` and `%c`. `second` defines `%b`.
fn check_functions(dtype: DType, lanes: Option<usize>, functions: &[Function], second: Second) {
    let mut kernel = Kernel::new(operands(dtype));
    let (step, vector) = (lanes.unwrap_or(1), lanes_attribute(lanes));
    let b = match second {
        Second::Alike => format!("loop.load %in1, %at {vector}"),
        Second::Scalar => "loop.load %in1, %at".into(),
        Second::Constant(value) => {
            format!("scalar.constant {{value = {}}} : {}", value.to_attribute(), Type::Scalar(dtype))
        }
    };
    let mut body = format!(
        "%at = loop.affine %task {{map = affine_map<(d0) -> (d0 * {step})>}}
         %a = loop.load %in0, %at {vector}
         %b = {b}
         %c = loop.load %in2, %at {vector}
         %condition = loop.load %in3, %at {}\n",
        if second == Second::Alike { &vector } else { "" }
    );
    let mut applied = Vec::new();
    for (n, &function) in functions.iter().enumerate() {
        let (mut types, mut names) = (vec![dtype; function.arity()], ["%a", "%b", "%c"]);
        if function == Function::Select {
            (types[0], names) = (DType::Bool, ["%condition", "%a", "%b"]);
        }
        let Ok(result) = function.result(&types) else { continue };
        let attributes = match function {
            Function::Cast(to) | Function::Bitcast(to) => format!("{{to = {}}}", Type::Scalar(to)),
            _ => String::new(),
        };
        let (name, names) = (function.name(Level::Scalar), names[..types.len()].join(", "));
        let output = kernel.output(result, EDGES * EDGES);
        body += &format!("%r{n} = {name} {names} {attributes}\nloop.store {output}, %at, %r{n}\n");
        applied.push(function);
    }
    let module = kernel.phase(EDGES * EDGES / step, &body).module();
    check(&module, &kernel.inputs, |output, at, found, expected| {
        let [a, b, c] = [0, 1, 2].map(|input| kernel.inputs[input].get(at));
        let b = if let Second::Constant(value) = second { value } else { b };
        agree(applied[output], [a, b, c], found, expected)
    });
}

#[derive(Clone, Copy, PartialEq)]
enum Second {
    /// Has as many lanes as the first operand.
    Alike,
    Scalar,
    Constant(Scalar),
}

fn check_all_types(lanes: Option<usize>) {
    for dtype in DType::ALL {
        check_functions(dtype, lanes, &functions(), Second::Alike);
    }
}

#[test]
fn on_scalars() {
    check_all_types(None);
}

#[test]
fn on_odd_vectors() {
    check_all_types(Some(3));
}

#[test]
fn on_full_vectors() {
    check_all_types(Some(8));
}

#[test]
fn on_the_shortest_and_longest_vectors() {
    use Function::*;
    let functions = [Add, Max, Lt, Select, Shr, Relu, Cast(DType::F16), Cast(DType::I32), Cast(DType::Bool)];
    for dtype in [DType::Bool, DType::I8, DType::BF16, DType::F32] {
        for lanes in [1, 24, 64] {
            check_functions(dtype, Some(lanes), &functions, Second::Alike);
        }
    }
}

#[test]
fn with_a_scalar_beside_vectors() {
    let functions: Vec<_> = functions().into_iter().filter(|function| function.arity() > 1).collect();
    for dtype in [DType::Bool, DType::I16, DType::F16, DType::F32] {
        check_functions(dtype, Some(6), &functions, Second::Scalar);
    }
}

#[test]
fn with_a_constant_operand() {
    use Function::*;
    let floats = [0.0, 2.0, f64::NAN].map(|value| Scalar::from_f64(DType::F32, value));
    let integers = [0, -1, 5, 32].map(|value: i32| value.into());
    for value in floats.into_iter().chain(integers).chain([Scalar::one(DType::F16), u8::MAX.into()]) {
        check_functions(
            value.dtype(),
            Some(4),
            &[Max, Min, Pow, Div, Rem, Shl, Shr],
            Second::Constant(value),
        );
    }
}

#[test]
fn conversions_of_every_16_bit_float_and_of_the_ties_between_them() {
    for dtype in [DType::F16, DType::BF16] {
        let all: Vec<Scalar> = (0..1 << 16).map(|bits| Scalar::from_bits(dtype, bits)).collect();
        let near_tie = |bits: u64| {
            let [low, high] = [bits, bits + 1].map(|bits| Scalar::from_bits(dtype, bits).to_f64());
            let tie = Scalar::from_f64(DType::F32, (low + high) / 2.0);
            Scalar::from_bits(DType::F32, tie.bits() + bits % 3 - 1)
        };
        let mut kernel = Kernel::new([tensor(dtype, all), tensor(DType::F32, (0..1 << 16).map(near_tie))]);
        let (wide, narrow) = (kernel.output(DType::F32, 1 << 16), kernel.output(dtype, 1 << 16));
        let body = format!(
            "%at = loop.affine %task {{map = affine_map<(d0) -> (d0 * 16)>}}
             %a = loop.load %in0, %at {{lanes = 16}}
             %b = loop.load %in1, %at {{lanes = 16}}
             %wide = scalar.cast %a {{to = f32}}
             %narrow = scalar.cast %b {{to = {dtype}}}
             loop.store {wide}, %at, %wide
             loop.store {narrow}, %at, %narrow"
        );
        check(&kernel.phase(1 << 12, &body).module(), &kernel.inputs, |output, _, found, expected| {
            // Widening may leave a signalling NaN as it is.
            found == expected || (output == 0 && found.to_f64().is_nan() && expected.to_f64().is_nan())
        });
    }
}
