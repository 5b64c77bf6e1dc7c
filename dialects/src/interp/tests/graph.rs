use dnnc_ir::DType;

use super::{check, check_error, counting, floats, function, longs, run, tensor};

const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;

#[test]
fn elementwise_ops_broadcast() {
    let (column, row) = (floats(&[2, 1], &[10, 20]), counting(&[3]));
    check("%r = graph.sub %a, %b", &[column.clone(), row.clone()], floats(&[2, 3], &[9, 8, 7, 19, 18, 17]));
    check("%r = graph.sub %b, %a", &[column, row.clone()], floats(&[2, 3], &[-9, -8, -7, -19, -18, -17]));
    check(
        "%r = graph.div %a, %b",
        &[counting(&[2, 3]), row],
        floats(&[2, 3], &[1.0, 1.0, 1.0, 4.0, 2.5, 2.0]),
    );
    check("%r = graph.mul %a, %a", &[floats(&[], &[3])], floats(&[], &[9]));
    let inputs = [tensor(DType::Bool, &[2, 1], &[1, 0]), longs(&[2], &[1, 2]), longs(&[], &[7])];
    check("%r = graph.select %a, %b, %c", &inputs, longs(&[2, 2], &[1, 2, 7, 7]));
}

#[test]
fn integer_division_by_zero_is_an_error() {
    let message = "test:2:6: 'graph.rem' divides by zero, at element 1 of the divisor";
    check_error("%r = graph.rem %a, %a", &[longs(&[2], &[1, 0])], "tensor<2xi64>", message);
}

#[test]
fn batch_norm_works_by_channel() {
    let [gain, shift, mean, variance] = [[2, 3], [0, 1], [1, 3], [3, 8]].map(|pair| floats(&[2], &pair));
    let inputs = [counting(&[1, 2, 2]), gain, shift, mean, variance];
    check(
        "%r = graph.batch_norm %a, %b, %c, %d, %e {epsilon = 1.0}",
        &inputs,
        floats(&[1, 2, 2], &[0, 1, 1, 2]),
    );
}

#[test]
fn matmul_broadcasts_and_sums_widely() {
    let matmul = "%r = graph.matmul %a, %b";
    check(matmul, &[counting(&[2, 3]), counting(&[3, 2])], floats(&[2, 2], &[22, 28, 49, 64]));
    check(matmul, &[counting(&[2, 1, 1, 2]), counting(&[2, 2, 1])], floats(&[2, 2, 1, 1], &[5, 11, 11, 25]));
    check(matmul, &[floats(&[1, 3], &[1e9, 1.0, -1e9]), floats(&[3, 1], &[1; 3])], floats(&[1, 1], &[1]));
    check(matmul, &[counting(&[2, 0]), counting(&[0, 1])], floats(&[2, 1], &[0, 0]));
    let byte = |value| tensor(DType::U8, &[1, 1], &[value]);
    check(matmul, &[byte(200), byte(2)], byte(144));
}

#[test]
fn convolutions_stride_dilate_and_group() {
    let inputs = [counting(&[1, 1, 3, 3]), counting(&[1, 1, 2, 2])];
    check("%r = graph.conv %a, %b", &inputs, floats(&[1, 1, 2, 2], &[37, 47, 67, 77]));
    check("%r = graph.conv %a, %b {dilations = [2, 2]}", &inputs, floats(&[1, 1, 1, 1], &[64]));
    let padded = "%r = graph.conv %a, %b {strides = [2, 2], pads = [1, 0, 0, 1]}";
    check(padded, &inputs, floats(&[1, 1, 2, 2], &[11, 9, 67, 33]));
    let inputs = [counting(&[2, 4, 1]), counting(&[4, 2, 1])];
    check(
        "%r = graph.conv %a, %b {groups = 2}",
        &inputs,
        floats(&[2, 4, 1], &[5, 11, 39, 53, 17, 39, 83, 113]),
    );
}

#[test]
fn padding_is_left_out_and_not_multiplied() {
    let inputs = [counting(&[1, 1, 1]), floats(&[1, 1, 2], &[INFINITY, 3.0])];
    check("%r = graph.conv %a, %b {pads = [1, 0]}", &inputs, floats(&[1, 1, 1], &[3]));
    let pool = r#"%r = graph.pool %a {combiner = "max", sizes = [2], strides = [2], pads = [1, 0]}"#;
    check(pool, &[floats(&[1, 2, 3], &[-1, -3, -2, 4, 6, 5])], floats(&[1, 2, 2], &[-1, -2, 4, 6]));
}

#[test]
fn transposed_convolutions_spread_their_input() {
    let op = "%r = graph.conv_transpose %a, %b {sizes = [5], offsets = [1], strides = [2]}";
    check(op, &[counting(&[1, 1, 2]), counting(&[1, 1, 3])], floats(&[1, 1, 5], &[2, 5, 4, 6, 0]));
    let op = "%r = graph.conv_transpose %a, %b {sizes = [1], offsets = [0], groups = 2}";
    check(op, &[counting(&[1, 4, 1]), counting(&[4, 2, 1])], floats(&[1, 4, 1], &[7, 10, 43, 50]));
}

#[test]
fn reductions_and_scans_follow_their_axes() {
    let cube = [counting(&[2, 2, 2])];
    check(r#"%r = graph.reduce %a {combiner = "add", axes = [0, 2]}"#, &cube, floats(&[1, 2, 1], &[14, 22]));
    let running = floats(&[2, 2, 2], &[1, 2, 3, 8, 5, 6, 35, 48]);
    check(r#"%r = graph.scan %a {combiner = "mul", axis = 1}"#, &cube, running);
    let min = r#"%r = graph.reduce %a {combiner = "min", axes = [1]}"#;
    check(min, &[counting(&[2, 0])], floats(&[2, 1], &[INFINITY; 2]));
}

#[test]
fn nan_wins_and_ties_keep_their_order() {
    let x = [floats(&[2, 3], &[2.0, 1.0, 1.0, 0.0, NAN, 5.0])];
    check(r#"%r = graph.arg_reduce %a {combiner = "min", axis = 1}"#, &x, longs(&[2, 1], &[1, 1]));
    check(
        r#"%r = graph.arg_reduce %a {combiner = "min", axis = 1, last = true}"#,
        &x,
        longs(&[2, 1], &[2, 1]),
    );
    check("%r = graph.arg_sort %a {axis = 1}", &x, longs(&[2, 3], &[1, 2, 0, 0, 2, 1]));
    check("%r = graph.arg_sort %a {axis = 1, descending = true}", &x, longs(&[2, 3], &[0, 1, 2, 1, 2, 0]));
}

#[test]
fn softmax_and_normalize_are_stable() {
    let x = [floats(&[2, 2], &[1e4, 0.0, 1e4, -INFINITY])];
    check("%r = graph.softmax %a {axis = 0}", &x, floats(&[2, 2], &[0.5, 1.0, 0.5, 0.0]));
    check(
        "%r = graph.softmax %a {axis = 0, log = true}",
        &[floats(&[2], &[0, 1000])],
        floats(&[2], &[-1000, 0]),
    );
    let x = [floats(&[1, 2], &[1e7, 1e7 + 2.0])];
    check("%r = graph.normalize %a {axis = 1, epsilon = 3.0}", &x, floats(&[1, 2], &[-0.5, 0.5]));
    let rms = "%r = graph.normalize %a {axis = 0, epsilon = 0.0, center = false}";
    check(rms, &[floats(&[2], &[1, 7])], floats(&[2], &[0.2, 1.4]));
}

#[test]
fn elements_move() {
    let x = [counting(&[2, 3])];
    check("%r = graph.transpose %a {order = [1, 0]}", &x, floats(&[3, 2], &[1, 4, 2, 5, 3, 6]));
    let slice = "%r = graph.slice %a {starts = [1, 2], sizes = [2, 2], steps = [-1, -2]}";
    check(slice, &x, floats(&[2, 2], &[6, 4, 3, 1]));
    let column = [counting(&[2, 1])];
    check(
        "%r = graph.broadcast %a {shape = [2, 2, 2]}",
        &column,
        floats(&[2, 2, 2], &[1, 1, 2, 2, 1, 1, 2, 2]),
    );
    let pad = "%r = graph.pad %a {low = [0, 1], high = [1, 0], value = 9.0 : f32}";
    check(pad, &column, floats(&[3, 2], &[9, 1, 9, 2, 9, 9]));
    let parts = [counting(&[2, 1]), counting(&[2, 0]), counting(&[2, 2])];
    check("%r = graph.concat %a, %b, %c {axis = 1}", &parts, floats(&[2, 3], &[1, 1, 2, 2, 3, 4]));
}

#[test]
fn a_transpose_of_many_tiles_is_whole() {
    let expected: Vec<i32> = (0..131).flat_map(|i| (0..3 * 97).map(move |j| j * 131 + i + 1)).collect();
    let transpose = "%r = graph.transpose %a {order = [2, 0, 1]}";
    check(transpose, &[counting(&[3, 97, 131])], floats(&[131, 3, 97], &expected));
}

#[test]
fn indices_are_wrapped_and_checked() {
    let gather = "%r = graph.gather %a, %b {axis = 1}";
    check(gather, &[counting(&[2, 3]), longs(&[2], &[-1, 0])], floats(&[2, 2], &[3, 1, 6, 4]));
    let message = "test:2:6: 'graph.gather' has the index -4, which is out of range for an axis of size 3";
    check_error(gather, &[counting(&[2, 3]), longs(&[], &[-4])], "tensor<2xf32>", message);
    check("%r = graph.wrap_index %a {size = 3}", &[longs(&[2], &[-3, 2])], longs(&[2], &[0, 2]));

    let inputs = |second| [counting(&[2, 2]), longs(&[2], &[1, second]), counting(&[2, 2])];
    check("%r = graph.scatter %a, %b, %c", &inputs(1), floats(&[2, 2], &[1, 2, 3, 4]));
    check(r#"%r = graph.scatter %a, %b, %c {combiner = "add"}"#, &inputs(1), floats(&[2, 2], &[1, 2, 7, 10]));
    let message = "test:2:6: 'graph.scatter' has the index -1, which is out of range for an axis of size 2";
    check_error("%r = graph.scatter %a, %b, %c", &inputs(-1), "tensor<2x2xf32>", message);
}

#[test]
fn a_seed_decides_numbers_that_fill_the_range() {
    let seeded = |seed| {
        let body = format!("%r = graph.seeded {{seed = {seed}, of = tensor<1000xf32>}}");
        run(&function(&body, &[], "tensor<1000xf32>"), &[]).unwrap()
    };
    assert_eq!(seeded(1), seeded(1));
    assert_ne!(seeded(1), seeded(2));
    let (low, high) =
        seeded(1).iter().fold((0.0, 0.0), |(low, high), x| (x.to_f64().min(low), x.to_f64().max(high)));
    assert!((-1.0..-0.95).contains(&low) && (0.95..1.0).contains(&high));
}

#[test]
fn positions_tell_apart_integers_that_are_the_same_float() {
    let x = dnnc_ir::Tensor::from_slice(&[1, 1, 2], &[1i64 << 60, (1 << 60) + 1]).unwrap();
    let body = r#"%0 = graph.pool %a {combiner = "max", sizes = [2]}
                  %r = graph.pool_positions %a, %0 {window = #graph.window<sizes = [2]>}"#;
    check(body, &[x], tensor(DType::U8, &[1, 1, 1], &[1]));
}

/// Each would take 2⁴⁰ steps, or nearly, if the time went by the sizes of axes and not by the elements.
#[test]
fn windows_cost_nothing_where_there_are_no_elements() {
    const LONG: usize = 1 << 20;
    let (empty, zero) = (|shape: &[usize]| floats::<f64>(shape, &[]), floats(&[1, 1, 1, 1], &[0]));
    check("%r = graph.conv %a, %a", &[empty(&[1, 0, LONG, LONG])], zero.clone());
    let gradient = "%r = graph.conv_gradient %a, %a {sizes = [1, 1], offsets = [0, 0]}";
    check(gradient, &[empty(&[0, 1, LONG, LONG])], zero);

    let pool = |window: String| format!("%r = graph.pool %a {{combiner = \"add\", {window}}}");
    let whole = pool(format!("sizes = [{LONG}, {LONG}, 1], pads = [0, 0, 1, 0, 0, 0]"));
    check(&whole, &[empty(&[1, 1, LONG, LONG, 0])], floats(&[1; 5], &[0]));
    let padded = pool(format!("sizes = [1024, {}], pads = [0, {}, 0, 0]", 16 * LONG, 16 * LONG + 62));
    let sums = [[0; 63].as_slice(), &[1024]].concat();
    check(&padded, &[floats(&[1, 1, 1024, 1], &[1; 1024])], floats(&[1, 1, 1, 64], &sums));
}
