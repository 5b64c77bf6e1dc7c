//! Loads, stores, masks, scratch memory and the moving of lanes.

use dnnc_dialects::scalar::Combiner;
use dnnc_ir::{AttributeValue, DType, Scalar, Type};

use crate::harness::{Kernel, check, numbers, tensor};

/// One of each size, and booleans.
const DTYPES: [DType; 5] = [DType::Bool, DType::I8, DType::F16, DType::F32, DType::I64];

/// A phase that copies `%in0` to an output, so that a later store's neighbours are defined.
fn copied(kernel: &mut Kernel) -> String {
    let (dtype, len) = (kernel.inputs[0].dtype(), kernel.inputs[0].len());
    let output = kernel.output(dtype, len);
    kernel.phase(len, &format!("%x = loop.load %in0, %task\nloop.store {output}, %task, %x"));
    output
}

#[test]
fn vectors_of_every_length_leave_their_neighbours_alone() {
    for dtype in DTYPES {
        let mut kernel = Kernel::new([numbers(dtype, 64 * 66)]);
        let output = copied(&mut kernel);
        let copy = |lanes: usize| {
            format!(
                "%v{lanes} = loop.load %in0, %zero {{lanes = {lanes}, offset = {}}}
                 loop.store {output}, %zero, %v{lanes} {{offset = {}}}\n",
                64 * 66 - lanes,
                (lanes - 1) * 66 + 1
            )
        };
        kernel.phase(1, &(1..=64).map(copy).collect::<String>()).check();
    }
}

#[test]
fn masks_choose_lanes() {
    for dtype in DTYPES {
        let mask = tensor(DType::Bool, (0..64).map(|at| (at % 7 % 3 != 1).into()));
        let mut kernel = Kernel::new([numbers(dtype, 64), mask]);
        for lanes in [1, 3, 8, 13] {
            let (loaded, stored) = (kernel.output(dtype, 4 * lanes), copied(&mut kernel));
            let body = format!(
                "%at = loop.affine %task {{map = affine_map<(d0) -> (d0 * {lanes})>}}
                 %mask = loop.load %in1, %at {{lanes = {lanes}}}
                 %inverse = scalar.not %mask
                 %x = loop.load %in0, %at, %mask {{lanes = {lanes}, offset = 2, fill = {fill}}}
                 loop.store {loaded}, %at, %x
                 loop.store {stored}, %at, %x, %inverse {{offset = 1}}",
                fill = Scalar::highest(dtype).to_attribute()
            );
            kernel.phase(4, &body);
        }
        kernel.check();
    }
}

#[test]
fn a_mask_may_be_constant_in_a_whole_register() {
    for dtype in DTYPES {
        let mut kernel = Kernel::new([numbers(dtype, 32)]);
        let output = kernel.output(dtype, 2 * 16);
        let body = format!(
            "%first = scalar.eq %task, %zero
             %yes = scalar.constant {{value = true}} : i1
             %no = scalar.not %yes
             %second_lane = loop.vector %no, %yes{rest}
             %mask = scalar.and %first, %second_lane
             %x = loop.load %in0, %zero, %mask {{lanes = 16, fill = {fill}}}
             %at = loop.affine %task {{map = affine_map<(d0) -> (d0 * 16)>}}
             loop.store {output}, %at, %x",
            rest = ", %no".repeat(14),
            fill = Scalar::one(dtype).to_attribute()
        );
        kernel.phase(2, &body).check();
    }
}

#[test]
fn one_lane_of_a_narrowed_vector_leaves_its_neighbours_alone() {
    use DType::*;
    for (from, to) in [(I64, I32), (I64, I8), (I32, I16), (I16, I8), (F32, BF16), (F32, F16), (I32, Bool)] {
        let mut kernel = Kernel::new([numbers(to, 40), numbers(from, 32)]);
        for lanes in [2, 3, 8, 17] {
            let output = copied(&mut kernel);
            let body = format!(
                "%yes = scalar.constant {{value = true}} : i1
                 %no = scalar.constant {{value = false}} : i1
                 %mask = loop.vector %yes{rest}
                 %x = loop.load %in1, %zero {{lanes = {lanes}}}
                 %sum = scalar.add %x, %x
                 %narrow = scalar.cast %sum {{to = {to}}}
                 loop.store {output}, %zero, %narrow, %mask {{offset = 1}}",
                rest = ", %no".repeat(lanes - 1),
                to = Type::Scalar(to),
            );
            kernel.phase(1, &body);
        }
        kernel.check();
    }
}

#[test]
fn a_false_mask_keeps_an_access_from_a_wild_address() {
    for dtype in DTYPES {
        let mut kernel = Kernel::new([numbers(dtype, 16)]);
        for (lanes, spread) in [(1, false), (5, false), (8, false), (5, true)] {
            let (loaded, stored) = (kernel.output(dtype, 3 * lanes), copied(&mut kernel));
            let mask = if spread { "%each" } else { "%inside" };
            let body = format!(
                "%wild = loop.affine %task {{map = affine_map<(d0) -> (d0 * 100000000000 - 100000000000)>}}
                 %inside = scalar.eq %wild, %zero
                 %each = loop.splat %inside {{lanes = {lanes}}}
                 %x = loop.load %in0, %wild, {mask} {{lanes = {lanes}, offset = 3, fill = {fill}}}
                 %at = loop.affine %task {{map = affine_map<(d0) -> (d0 * {lanes})>}}
                 loop.store {loaded}, %at, %x
                 loop.store {stored}, %wild, %x, {mask}
                 loop.prefetch %in0, %wild {{offset = 64}}",
                fill = Scalar::lowest(dtype).to_attribute()
            );
            kernel.phase(3, &body);
        }
        kernel.check();
    }
}

#[test]
fn a_scalar_mask_fills_at_any_offset() {
    let mut kernel = Kernel::new([numbers(DType::F32, 400)]);
    let mut body = "%inside = scalar.eq %task, %zero
                    %from = loop.affine %task {map = affine_map<(d0) -> (d0 + 100)>}
                    %at = loop.affine %task {map = affine_map<(d0) -> (d0 * 64)>}\n"
        .to_string();
    for offset in [-65, -1, 0, 63, 64, 191] {
        let output = kernel.output(DType::F32, 128);
        body += &format!(
            "{output}_x = loop.load %in0, %from, %inside {{lanes = 64, offset = {offset}, fill = 9.0 : f32}}
             loop.store {output}, %at, {output}_x\n"
        );
    }
    kernel.phase(2, &body).check();
}

#[test]
fn scratch_buffers_are_apart_and_can_be_viewed() {
    let mut kernel = Kernel::new([numbers(DType::F32, 600)]);
    kernel.output(DType::I32, 600);
    let body = "%first = loop.alloc : memref<3xf32>
                %empty = loop.alloc : memref<0xf32>
                %second = loop.alloc : memref<5xf32>
                %bits = loop.view %second {offset = 8} : memref<3xi32>
                %at = loop.affine %task {map = affine_map<(d0) -> (d0 * 3)>}
                %x = loop.load %in0, %at {lanes = 3}
                %square = scalar.mul %x, %x
                %two = loop.affine %task {map = affine_map<(d0) -> (2)>}
                loop.store %second, %two, %square
                loop.store %first, %two, %x {offset = -2}
                %a = loop.load %bits, %zero {lanes = 3}
                %b = loop.load %first, %zero {lanes = 3}
                %c = scalar.cast %b {to = i32}
                %sum = scalar.add %a, %c
                loop.store %out0, %at, %sum";
    kernel.phase(200, body).check();
    assert_eq!(
        dnnc_llvm::compile(&kernel.module(), &dnnc_llvm::Cpu::host().unwrap()).unwrap().scratch_bytes,
        128
    );
}

#[test]
fn lanes_move() {
    for dtype in DTYPES {
        let mut kernel = Kernel::new([numbers(dtype, 64)]);
        for lanes in [1, 3, 8] {
            let output = kernel.output(dtype, 11);
            let (last, very_last) = (lanes - 1, 2 * lanes - 1);
            let body = format!(
                "%a = loop.load %in0, %zero {{lanes = {lanes}, offset = 1}}
                 %b = loop.load %in0, %zero {{lanes = {lanes}, offset = 15}}
                 %five = loop.shuffle %a, %b {{picks = [{very_last}, 0, {lanes}, {last}, 1]}}
                 %one = loop.shuffle %a, %b {{picks = [{lanes}]}}
                 %x = loop.lane %a {{at = {last}}}
                 %y = loop.lane %five {{at = 0}}
                 %three = loop.vector %x, %y, %x
                 %two = loop.splat %y {{lanes = 2}}
                 loop.store {output}, %zero, %five
                 loop.store {output}, %zero, %one {{offset = 5}}
                 loop.store {output}, %zero, %three {{offset = 6}}
                 loop.store {output}, %zero, %two {{offset = 9}}"
            );
            kernel.phase(1, &body);
        }
        kernel.check();
    }
}

#[test]
fn reductions_ignore_padding_and_keep_nan() {
    for dtype in [DType::Bool, DType::I8, DType::U32, DType::BF16, DType::F32, DType::F64] {
        // Sums and products of these are exact in any order.
        let value =
            |at: usize| if at == 70 { f64::NAN } else { [-1.0, -2.0, -1.0, 1.0, 2.0, 1.0, 1.0][at % 7] };
        let mut kernel = Kernel::new([tensor(dtype, (0..80).map(|at| value(at).into()))]);
        let mut body = String::new();
        for &combiner in Combiner::ALL.iter().filter(|combiner| combiner.check(dtype).is_ok()) {
            for lanes in [1, 3, 8, 13] {
                let (output, name) = (kernel.output(dtype, 67), combiner.name());
                body += &format!(
                    "%v{name}{lanes} = loop.load %in0, %task {{lanes = {lanes}}}
                     %r{name}{lanes} = loop.reduce %v{name}{lanes} {{combiner = \"{name}\"}} : {}
                     loop.store {output}, %task, %r{name}{lanes}\n",
                    Type::Scalar(dtype)
                );
            }
        }
        check(&kernel.phase(67, &body).module(), &kernel.inputs, |_, _, found, expected| {
            found == expected || (found.to_f64().is_nan() && expected.to_f64().is_nan())
        });
    }
}
