//! SC's counts, against counts that are worked out from the manual.

use dnnc_sparse_train_device::Role::*;
use dnnc_sparse_train_device::{Array, Hardware, Operation, Program, Pruning, Stage};

use crate::{CONV, program, run};

/// The times of the array, the post-processors and the memory; then `cycles`, `dense_cycles` and `macs`.
fn counts(program: &Program, element: impl Fn(&str, usize) -> f32) -> ([u64; 3], [u64; 3]) {
    let report = run(program, element).unwrap().1;
    let time = |unit| {
        report.timelines[0].spans.iter().find(|span| &*span.track == unit).map_or(0, |span| span.length)
    };
    let simulation = report.simulation.as_ref().unwrap();
    (
        ["array", "post", "memory"].map(time),
        [simulation.cycles, simulation.dense_cycles.unwrap(), simulation.macs],
    )
}

fn unless(is_zero: bool) -> f32 {
    f32::from(!is_zero)
}

#[test]
fn a_tile_takes_as_long_as_its_slowest_element() {
    let operation = Operation { array: CONV, ..Operation::default() };
    let program = program(Hardware::F16, operation, &[(Input, &[1, 32, 4, 16]), (Weight, &[64, 32, 1, 1])]);
    // One tile of 16 × 32 products an element. There are 2048 inputs, 2048 weights and 4096 outputs.
    assert_eq!(counts(&program, |_, _| 1.0), ([514, 64, 256], [514, 514, 512 * 256]));
    // Three empty rows do not help the fourth, but they and their outputs travel as bitmaps: 1280 + 4096 + 2560 bytes.
    let one_row = |name: &str, at: usize| unless(name == "input" && at % 64 >= 16);
    assert_eq!(counts(&program, one_row), ([514, 64, 124], [514, 514, 512 * 64]));
    // With one channel in eight left, the memory is the slowest: 768 + 4096 + 8192 bytes.
    let few_channels = |name: &str, at: usize| unless(name == "input" && at >= 4 * 64);
    assert_eq!(counts(&program, few_channels), ([66, 64, 204], [204, 514, 64 * 256]));
}

#[test]
fn tiles_follow_the_hardware() {
    let array = |hardware, input: &[usize], weight: &[usize]| {
        let operation = Operation {
            array: if weight.len() == 4 { CONV } else { Array::default() },
            ..Operation::default()
        };
        counts(&program(hardware, operation, &[(Input, input), (Weight, weight)]), |_, _| 1.0).0[0]
    };
    // Two groups of filters, two of rows, and 16 outputs and then 4.
    assert_eq!(array(Hardware::F16, &[1, 1, 5, 20], &[65, 1, 1, 1]), 2 * 2 * (18 + 6));
    // The 16 rows of four narrow images fold into one tile.
    assert_eq!(array(Hardware::F16, &[4, 3, 4, 4], &[1, 3, 1, 1]), 16 * 3 + 2);
    // A batch of 4 takes a row each, and 5000 weights take two turns in 8 KiB, or three as f32.
    assert_eq!(array(Hardware::F16, &[4, 5000], &[2, 5000]), 5000 + 2 * 2);
    assert_eq!(array(Hardware::F32, &[4, 5000], &[2, 5000]), 5000 + 3 * 2);
    assert_eq!(array(Hardware { rows: 1, outputs: 2, ..Hardware::F16 }, &[4, 10], &[2, 10]), 2 * (20 + 2));
}

#[test]
fn padding_and_inserted_zeros_are_in_neither_count() {
    let operation = Operation { array: Array::Conv { stride: 1, pads: [1; 4] }, ..Operation::default() };
    let forward = program(Hardware::F16, operation, &[(Input, &[1, 1, 4, 4]), (Weight, &[1, 1, 3, 3])]);
    // Along each axis the outputs have 2, 3, 3 and 2 taps.
    assert_eq!(counts(&forward, |_, _| 1.0).1, [3 * 10 + 2, 3 * 10 + 2, 100]);

    let operation = Operation {
        stage: Stage::Backward,
        array: Array::Conv { stride: 2, pads: [1, 1, 0, 0] },
        ..operation
    };
    let shapes: [(_, &[usize]); 3] =
        [(OutputGradient, &[1, 8, 2, 2]), (Weight, &[8, 1, 3, 3]), (InputGradient, &[1, 1, 4, 4])];
    // Here they have 1, 2, 1 and 1.
    assert_eq!(
        counts(&program(Hardware::F16, operation, &shapes), |_, _| 1.0).1,
        [2 * 5 * 8 + 2, 2 * 5 * 8 + 2, 25 * 8]
    );
}

#[test]
fn gradients_skip_zeros_on_both_sides() {
    // Of 10 channels, 6 are not zero. Every row has 16 outputs, of which the first filter keeps 8 and the second 4.
    let channels = |at: usize| unless(at >= 6 * 64);
    let outputs = |at: usize| unless(at % 16 >= if at < 64 { 8 } else { 4 });
    let expected = [8 * 6 + 2, (8 + 4) * 6 * 4];

    let operation = Operation { stage: Stage::Backward, array: CONV, relu: true, ..Operation::default() };
    let shapes: [(_, &[usize]); 3] =
        [(OutputGradient, &[1, 10, 4, 16]), (Weight, &[10, 2, 1, 1]), (InputGradient, &[1, 2, 4, 16])];
    let element = |name: &str, at| if name == "relu-mask" { outputs(at) } else { channels(at) };
    let ([array, ..], [_, dense, macs]) = counts(&program(Hardware::F16, operation, &shapes), element);
    assert_eq!(([array, macs], dense), (expected, 162));

    let operation = Operation { stage: Stage::WeightGradient, array: CONV, ..Operation::default() };
    let shapes: [(_, &[usize]); 3] =
        [(OutputGradient, &[1, 2, 4, 16]), (Input, &[1, 10, 4, 16]), (WeightGradient, &[2, 10, 1, 1])];
    let element = |name: &str, at| if name == "input" { channels(at) } else { outputs(at) };
    let ([array, ..], [_, dense, macs]) = counts(&program(Hardware::F16, operation, &shapes), element);
    assert_eq!(([array, macs], dense), (expected, 162));
}

#[test]
fn pruning_with_no_history_takes_two_passes() {
    let pruning = [Some(Pruning { factor: 2.0, stream: 0 }), None];
    let operation = Operation { stage: Stage::Backward, pruning, ..Operation::default() };
    let shapes: [(_, &[usize]); 3] =
        [(OutputGradient, &[4, 1]), (Weight, &[1, 640]), (InputGradient, &[4, 640])];
    let program = program(Hardware::F16, operation, &shapes);
    assert_eq!(counts(&program, |_, _| 1.0).0[1], 40);
    assert_eq!(counts(&program, |name, _| unless(name == "history0")).0[1], 80);
}

#[test]
fn an_update_is_the_same_in_both_totals() {
    let operation = Operation { stage: Stage::Update, momentum: 0.5, ..Operation::default() };
    // The gradient is read, and the weight and the velocity read and written: 10 bytes each, and 4 for the rate.
    let program = program(Hardware::F16, operation, &[(Weight, &[64, 10])]);
    assert_eq!(counts(&program, |_, _| 0.0), ([0, 10, 101], [101, 101, 0]));
}
