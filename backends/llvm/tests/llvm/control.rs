//! Loops, branches, index arithmetic and checks.

use dnnc_ir::{DType, Tensor};
use dnnc_runtime::RunError;

use crate::harness::{Kernel, numbers, run, runnable_cpus};

fn integers(values: &[i64]) -> Tensor {
    Tensor::from_slice(&[values.len()], values).unwrap()
}

#[test]
fn loops_carry_values_between_loaded_bounds() {
    let mut kernel = Kernel::new([integers(&[-3, 2, 2, 7, 1, 2]), numbers(DType::F32, 64)]);
    kernel.output(DType::F32, 5 * 12);
    kernel.output(DType::Bool, 5);
    let body = "%first = loop.load %in0, %task
                %last = loop.load %in0, %task {offset = 1}
                %low = loop.affine %first {map = affine_map<(d0) -> (d0)>}
                %high = loop.affine %last {map = affine_map<(d0) -> (d0)>}
                %three = scalar.constant {value = 3} : index
                %ones = scalar.constant {value = 1.0 : f32} : vector<12xf32>
                %twos = scalar.add %ones, %ones
                %even = scalar.eq %zero, %zero
                %a, %b, %parity = loop.for %low, %high, %ones, %twos, %even
                    (%i: index, %x: vector<12xf32>, %y: vector<12xf32>, %flag: i1) {
                  %sum = loop.for %zero, %three, %x (%j: index, %partial: vector<12xf32>) {
                    %at = loop.affine %i, %j {map = affine_map<(d0, d1) -> ((d0 mod 4) * 3 + d1)>}
                    %v = loop.load %in1, %at {lanes = 12}
                    %s = loop.load %in1, %at {offset = 20}
                    %next = scalar.fma %v, %s, %partial
                    loop.yield %next
                  }
                  %flipped = scalar.not %flag
                  loop.yield %y, %sum, %flipped
                }
                %result = loop.if %parity : vector<12xf32> {
                  %difference = scalar.sub %a, %b
                  loop.yield %difference
                } {
                  loop.yield %b
                }
                %at = loop.affine %task {map = affine_map<(d0) -> (d0 * 12)>}
                loop.store %out0, %at, %result
                loop.store %out1, %task, %parity";
    kernel.phase(5, body).check();
}

#[test]
fn quotients_round_down_and_remainders_are_not_negative() {
    let values: Vec<i64> = (-20..20).chain([i64::MIN + 8, i64::MAX - 8]).collect();
    let mut kernel = Kernel::new([integers(&values)]);
    let mut body = "%x = loop.load %in0, %task\n".to_string();
    let dividends = ["d0", "d1", "d1 - 9", "d1 * -3 + 50", "d0 floordiv 5 + d1"];
    let divisions = ["floordiv 4", "floordiv 7", "mod 4", "mod 7"];
    for (dividend, division) in dividends.iter().flat_map(|dividend| divisions.map(|by| (dividend, by))) {
        let output = kernel.output(DType::I64, values.len());
        body += &format!(
            "{output}_index = loop.affine %x, %task {{map = affine_map<(d0, d1) -> (({dividend}) {division})>}}
             {output}_value = scalar.cast {output}_index {{to = i64}}
             loop.store {output}, %task, {output}_value\n"
        );
    }
    kernel.phase(values.len(), &body).check();
}

#[test]
fn a_failed_check_stops_the_run_with_its_message() {
    let mut kernel = Kernel::new([integers(&[1, 2, 3, 4, 5, 6])]);
    kernel.output(DType::I64, 6);
    // The padding of `%x` is zero, which fails the first check if it is looked at.
    let body = r#"%at = loop.affine %task {map = affine_map<(d0) -> (d0 * 3)>}
                  %x = loop.load %in0, %at {lanes = 3}
                  %low = scalar.constant {value = 0} : i64
                  %high = scalar.constant {value = 10} : i64
                  %positive = scalar.lt %low, %x
                  %y = scalar.check %x, %positive {message = "too small"}
                  %last = loop.lane %x {at = 2}
                  %small = scalar.lt %last, %high
                  %z = scalar.check %y, %small {message = "too large"}
                  loop.store %out0, %at, %z"#;
    kernel.phase(2, body).check();
    for cpu in runnable_cpus() {
        for (input, expected) in [([1, 2, 3, 4, 0, 6], "too small"), ([1, 2, 30, 4, 5, 6], "too large")] {
            let error = run(&kernel.module(), &cpu, &[integers(&input)]).unwrap_err();
            assert!(matches!(&error, RunError::Fault { message, .. } if message == expected), "{error}");
        }
    }
}

#[test]
fn empty_buffers_and_loops_do_nothing() {
    let mut kernel = Kernel::new([numbers(DType::F32, 0)]);
    kernel.output(DType::F32, 0);
    let copy = "%x = loop.load %in0, %task\nloop.store %out0, %task, %x";
    kernel
        .phase(0, copy)
        .phase(1, &format!("loop.for %zero, %task (%i: index) {{\n{copy}\nloop.yield\n}}"))
        .check();
}
