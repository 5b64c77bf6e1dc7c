//! Each operator of the library, built and as text, against loops written from its definition.

use dnnc_ir::func::{Func, MAIN, Return};
use dnnc_ir::text::{self, Source};
use dnnc_ir::{Builder, DType, Module, Registry, Result, Tensor, TensorType, Type};

use super::{Expr, Graph};
use crate::graph::Conv;
use crate::interp;

/// Pseudo-random numbers from -1 to 1.
fn random(shape: &[usize]) -> Tensor {
    let seed = shape.iter().sum::<usize>() as f64;
    Tensor::from_fn(DType::F32, shape, |at| ((at as f64 + seed).powi(2) * 0.37).sin().into()).unwrap()
}

fn at<const N: usize>(tensor: &Tensor, index: [usize; N]) -> f64 {
    tensor.get(index.iter().zip(tensor.shape()).fold(0, |offset, (at, size)| offset * size + at)).to_f64()
}

fn indices<const N: usize>(shape: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    let index = move |at: usize| {
        std::array::from_fn(|axis| at / shape[axis + 1..].iter().product::<usize>() % shape[axis])
    };
    (0..shape.iter().product()).map(index)
}

fn tabulate<const N: usize>(shape: [usize; N], element: impl Fn([usize; N]) -> f64) -> Tensor {
    Tensor::from_slice(&shape, &indices(shape).map(element).collect::<Vec<_>>()).unwrap()
}

fn sum<const N: usize>(shape: [usize; N], term: impl Fn([usize; N]) -> f64) -> f64 {
    indices(shape).map(term).sum()
}

type Body = for<'g> fn(&[Expr<'g>]) -> Result<Expr<'g>>;

fn build(inputs: &[Tensor], body: Body) -> Result<Module> {
    let mut module = Module::default();
    let types: Vec<Type> = inputs.iter().map(|input| TensorType::of(input).into()).collect();
    let (top, region) = (module.body(), module.new_region(&types));
    let arguments = module.arguments(region).to_vec();
    let mut builder = Builder::at_end(&mut module, region);
    let result = Graph::scope(&mut builder, |graph| {
        Ok(body(&arguments.iter().map(|&value| graph.expr(value)).collect::<Result<Vec<_>>>()?)?.value())
    })?;
    builder.declared(Return, &[result], &[], &[]);
    let func = Func::new(MAIN, types, module.types(&[result]));
    Builder::at_end(&mut module, top).declared(func, &[], &[], &[region]);
    Ok(module)
}

/// Checks both what `body` builds and `text`, which defines `%r` from `%a`, `%b` and so on.
#[track_caller]
fn check(inputs: &[Tensor], expected: Tensor, body: Body, text: &str) {
    let mut registry = Registry::default();
    crate::register(&mut registry);
    let argument = |(name, input)| format!("%{name}: {}", TensorType::of(input));
    let arguments = ('a'..).zip(inputs).map(argument).collect::<Vec<_>>().join(", ");
    let result = TensorType::of(&expected).with_dtype(DType::F32);
    let text = format!("func.func @main({arguments}) -> {result} {{\n{text}\nfunc.return %r\n}}");
    for module in [build(inputs, body).unwrap(), text::parse(&Source::new("text", text), &registry).unwrap()]
    {
        dnnc_ir::verify(&module, &registry).unwrap();
        let actual = interp::run(&registry, &module, inputs).unwrap().remove(0);
        assert_eq!(actual.shape(), expected.shape());
        let close = actual.iter().zip(expected.iter()).all(|(a, b)| (a.to_f64() - b.to_f64()).abs() < 1e-5);
        assert!(close, "{actual:?} is not {expected:?}");
    }
}

fn plain() -> Conv {
    Conv { strides: Vec::new(), dilations: Vec::new(), pads: Vec::new(), groups: 1 }
}

#[test]
fn grouped_convolution() {
    let (x, w) = (random(&[2, 6, 5, 5]), random(&[4, 3, 2, 2]));
    let expected = tabulate([2, 4, 4, 4], |[n, k, i, j]| {
        sum([3, 2, 2], |[c, r, s]| at(&x, [n, k / 2 * 3 + c, i + r, j + s]) * at(&w, [k, c, r, s]))
    });
    check(
        &[x, w],
        expected,
        |x| x[0].conv(x[1], Conv { groups: 2, ..plain() }),
        "%r = graph.conv %a, %b {groups = 2}",
    );
}

#[test]
fn dilated_convolution() {
    let (x, w) = (random(&[1, 2, 7, 9]), random(&[3, 2, 3, 3]));
    let expected = tabulate([1, 3, 3, 3], |[n, k, i, j]| {
        sum([2, 3, 3], |[c, r, s]| at(&x, [n, c, i + 2 * r, j + 3 * s]) * at(&w, [k, c, r, s]))
    });
    let body: Body = |x| x[0].conv(x[1], Conv { dilations: vec![2, 3], ..plain() });
    check(&[x, w], expected, body, "%r = graph.conv %a, %b {dilations = [2, 3]}");
}

#[test]
fn depthwise_convolution_with_a_multiplier() {
    let (x, w) = (random(&[1, 3, 7]), random(&[6, 1, 3]));
    let expected =
        tabulate([1, 6, 3], |[n, k, i]| sum([3], |[r]| at(&x, [n, k / 2, 2 * i + r]) * at(&w, [k, 0, r])));
    let body: Body = |x| x[0].depthwise_conv(x[1], Conv { strides: vec![2], ..plain() });
    check(&[x, w], expected, body, "%r = graph.conv %a, %b {strides = [2], groups = 3}");
}

#[test]
fn convolution_on_blocked_operands() {
    let (x, w) = (random(&[1, 2, 5, 6, 4]), random(&[3, 2, 3, 2, 4, 8]));
    let expected = tabulate([1, 3, 3, 5, 8], |[n, ko, i, j, ki]| {
        sum([2, 3, 2, 4], |[co, r, s, ci]| at(&x, [n, co, i + r, j + s, ci]) * at(&w, [ko, co, r, s, ci, ki]))
    });
    let text = "%0 = graph.transpose %a {order = [0, 1, 4, 2, 3]}
                %x = graph.reshape %0 {shape = [1, 8, 5, 6]}
                %1 = graph.transpose %b {order = [0, 5, 1, 4, 2, 3]}
                %w = graph.reshape %1 {shape = [24, 8, 3, 2]}
                %y = graph.conv %x, %w
                %2 = graph.reshape %y {shape = [1, 3, 8, 3, 5]}
                %r = graph.transpose %2 {order = [0, 1, 3, 4, 2]}";
    check(&[x, w], expected, |x| x[0].blocked_conv(x[1], plain()), text);
}

#[test]
fn pointwise_convolution_as_a_matrix_product() {
    let (x, w) = (random(&[2, 5, 3, 4]), random(&[6, 5, 1, 1]));
    let expected =
        tabulate([2, 6, 3, 4], |[n, k, i, j]| sum([5], |[c]| at(&x, [n, c, i, j]) * at(&w, [k, c, 0, 0])));
    let text = "%x = graph.reshape %a {shape = [2, 5, 12]}
                %w = graph.reshape %b {shape = [6, 5]}
                %y = graph.matmul %w, %x
                %r = graph.reshape %y {shape = [2, 6, 3, 4]}";
    check(&[x, w], expected, |x| x[0].pointwise_conv(x[1]), text);
}

#[test]
fn transposed_convolution() {
    let (x, w) = (random(&[1, 2, 4]), random(&[2, 3, 5]));
    let expected = tabulate([1, 3, 8], |[n, k, o]| {
        sum(
            [2, 4, 5],
            |[c, i, r]| if 2 * i + r == o + 1 { at(&x, [n, c, i]) * at(&w, [c, k, r]) } else { 0.0 },
        )
    });
    let body: Body = |x| x[0].conv_transpose(x[1], Conv { strides: vec![2], pads: vec![1, 2], ..plain() });
    check(
        &[x, w],
        expected,
        body,
        "%r = graph.conv_transpose %a, %b {sizes = [8], offsets = [1], strides = [2]}",
    );
}

#[test]
fn bilinear() {
    let (x, w, y) = (random(&[2, 3, 7]), random(&[5, 7, 4]), random(&[2, 3, 4]));
    let expected = tabulate([2, 3, 5], |[m, n, o]| {
        sum([7, 4], |[i, j]| at(&x, [m, n, i]) * at(&w, [o, i, j]) * at(&y, [m, n, j]))
    });
    let text = "%x = graph.reshape %a {shape = [6, 1, 1, 7]}
                %y = graph.reshape %c {shape = [6, 1, 4, 1]}
                %0 = graph.matmul %x, %b
                %1 = graph.matmul %0, %y
                %r = graph.reshape %1 {shape = [2, 3, 5]}";
    check(&[x, w, y], expected, |x| x[0].bilinear(x[1], x[2]), text);
}

/// Defines `%centred` and the unbiased `%variance` down the 10 rows of `%a`.
const STATISTICS: &str = r#"%n = graph.constant {value = dense<10.0> : tensor<f32>}
                            %m = graph.constant {value = dense<9.0> : tensor<f32>}
                            %0 = graph.reduce %a {combiner = "add", axes = [0]}
                            %mean = graph.div %0, %n
                            %centred = graph.sub %a, %mean
                            %1 = graph.mul %centred, %centred
                            %2 = graph.reduce %1 {combiner = "add", axes = [0]}
                            %variance = graph.div %2, %m"#;

/// From the differences of all pairs, with no mean.
fn column_variance(x: &Tensor, column: usize) -> f64 {
    sum([10, 10], |[i, j]| (at(x, [i, column]) - at(x, [j, column])).powi(2)) / (2.0 * 10.0 * 9.0)
}

#[test]
fn unbiased_variance() {
    let x = random(&[10, 3]);
    let expected = tabulate([1, 3], |[_, column]| column_variance(&x, column));
    check(&[x], expected, |x| x[0].variance(&[0], 1), &STATISTICS.replace("%variance", "%r"));
}

#[test]
fn batch_norm_from_batch_statistics() {
    let x = random(&[10, 3]);
    let expected = tabulate([10, 3], |[n, c]| {
        (at(&x, [n, c]) - sum([10], |[i]| at(&x, [i, c])) / 10.0) / (column_variance(&x, c) + 0.01).sqrt()
    });
    let text = "%epsilon = graph.constant {value = dense<0.01> : tensor<f32>}
                %3 = graph.add %variance, %epsilon
                %4 = graph.sqrt %3
                %r = graph.div %centred, %4";
    check(&[x], expected, |x| x[0].batch_statistics_norm(0.01, 1), &format!("{STATISTICS}\n{text}"));
}

#[test]
fn block_circulant_projection() {
    let x = random(&[1024, 40]);
    let expected = tabulate([1024, 40], |[i, j]| match j {
        32.. => 0.0,
        _ => sum([16], |[k]| at(&x, [i / 16 * 16 + (i + k) % 16, j / 16 * 16 + (j + k) % 16])) / 16.0,
    });
    let text = r#"%k = graph.constant {value = dense<[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]> : tensor<16xi64>}
                  %f = graph.constant {value = dense<16> : tensor<i64>}
                  %count = graph.constant {value = dense<16.0> : tensor<f32>}
                  %down = graph.reshape %k {shape = [16, 1]}
                  %0 = graph.add %down, %k
                  %columns = graph.rem %0, %f
                  %starts = graph.mul %k, %f
                  %diagonal = graph.add %starts, %columns
                  %whole = graph.slice %a {starts = [0, 0], sizes = [1024, 32], steps = [1, 1]}
                  %1 = graph.reshape %whole {shape = [64, 16, 2, 16]}
                  %2 = graph.transpose %1 {order = [0, 2, 1, 3]}
                  %blocks = graph.reshape %2 {shape = [64, 2, 256]}
                  %3 = graph.gather %blocks, %diagonal {axis = 2}
                  %4 = graph.reduce %3 {combiner = "add", axes = [3]}
                  %5 = graph.reshape %4 {shape = [64, 2, 16]}
                  %means = graph.div %5, %count
                  // A negative position counts from the end, which wraps the diagonals.
                  %which = graph.sub %k, %down
                  %6 = graph.gather %means, %which {axis = 2}
                  %7 = graph.transpose %6 {order = [0, 2, 1, 3]}
                  %8 = graph.reshape %7 {shape = [1024, 32]}
                  %r = graph.pad %8 {low = [0, 0], high = [0, 8], value = 0.0 : f32}"#;
    check(&[x], expected, |x| x[0].block_circulant(16), text);
}

#[test]
fn misuse_is_an_error() {
    let cases: [(Body, &str); 8] = [
        (|x| x[0].mean(&[2]), "'graph.reduce' has axis 2, but tensor<2x3xf32> has rank 2"),
        (|x| x[0].move_axis(0, 5), "tensor<2x3xf32> has no axis 5"),
        (|x| x[0].squeeze(&[0]), "axis 0 of tensor<2x3xf32> does not have size 1"),
        (|x| x[0].cast(DType::I32)? * 0.5, "needs the number 0.5, which i32 cannot hold"),
        (|x| x[0].gather(0, x[0]), "needs integer indices, but found tensor<2x3xf32>"),
        (|x| x[0].block_circulant(0), "needs a block size above 0"),
        (|x| x[0].apply(dnnc_ir::func::Return), "'func.return' has 0 results, where one is needed"),
        (
            |x| x[0].apply(dnnc_ir::func::Call { callee: "f".into() }),
            "'func.call' does not infer its results, so they must be declared",
        ),
    ];
    for (body, message) in cases {
        assert_eq!(build(&[random(&[2, 3])], body).err().unwrap().message, message);
    }
}
