//! The word, the file, and what is refused.

use dnnc_file::Digest;
use dnnc_sparse_train_device::Role::{Input, Weight};
use dnnc_sparse_train_device::*;
use dnnc_tensor::Tensor;

use crate::{program, run};

/// `conv bias bn add relu pool`, whose weight is data.
fn block() -> Program {
    let pool = Some(Window { sizes: [2; 2], strides: [2; 2], pads: [0; 4] });
    let array = Array::Conv { stride: 2, pads: [1; 4] };
    let operation =
        Operation { array, bias: true, norms: 1, residual: true, relu: true, pool, ..Operation::default() };
    let mut program = program(Hardware::F16, operation, &[(Input, &[1, 2, 8, 8]), (Weight, &[3, 2, 3, 3])]);
    program.signature.inputs.remove(1);
    program.inputs.remove(1);
    program.initialize(1, &Tensor::from_slice(&[54], &[0.5f32; 54]).unwrap()).unwrap();
    program
}

fn first_word(program: &Program) -> String {
    format!("{:0128b}", u128::from_be_bytes(program.encode().unwrap()[32..48].try_into().unwrap()))
}

#[test]
fn the_word_is_as_documented() {
    let indices: String = (0..7).map(|index| format!("{index:09b}")).collect();
    let header = "1 00 0 1 00 01 1 1 01 1 0 0".replace(' ', "");
    assert_eq!(first_word(&block()), format!("{header}{indices}{}", "0".repeat(49)));
    insta::assert_snapshot!(block().listing().unwrap());
}

#[test]
fn a_page_reaches_past_512_tensors() {
    let mut program = block();
    program.table.resize(3 * 512 + 6, program.table[0].clone());
    program.instructions[0].operands[0] = 3 * 512 + 5;
    let word = first_word(&program);
    assert_eq!((&word[16..25], &word[79..84]), ("000000101", "00011"));
    assert_eq!(Program::decode(&program.encode().unwrap()).unwrap(), program);
    program.table.resize(16385, program.table[0].clone());
    assert!(program.encode().unwrap_err().to_string().contains("needs 16385 tensors"));
}

#[test]
fn a_damaged_file_is_refused() {
    let code = block().encode().unwrap();
    for at in 0..code.len() {
        let mut damaged = code.clone();
        damaged[at] ^= 1 << (at % 8);
        assert!(Program::decode(&damaged).is_err() && Program::decode(&code[..at]).is_err(), "{at}");
    }
}

/// A writer with a fault of its own would compute the checksum afterwards.
#[test]
fn a_wrong_program_with_a_right_checksum_is_refused_or_runs() {
    let (code, mut refusals) = (block().encode().unwrap(), 0);
    let body = &code[..code.len() - 16];
    for (at, bit) in
        (16..body.len()).flat_map(|at| (0..if at < 48 { 8 } else { 2 }).map(move |bit| (at, bit)))
    {
        let mut changed = body.to_vec();
        changed[at] ^= 1 << bit;
        changed.extend(Digest::of(&changed).0);
        match Program::decode(&changed) {
            Ok(program) => drop(run(&program, |_, at| at as f32 / 64.0)),
            Err(_) => refusals += 1,
        }
    }
    assert!(refusals > body.len());
}

#[test]
fn refusals_say_where_and_why() {
    let refusal = |change: fn(&mut Program)| {
        let mut program = block();
        change(&mut program);
        run(&program, |_, _| 1.0).unwrap_err() + "\n"
    };
    let refusals = String::from_iter([
        refusal(|program| program.instructions[0].operands[0] = 99),
        refusal(|program| program.instructions[0].operands.swap(2, 3)),
        refusal(|program| program.instructions[0].operation.decay = 1.0),
        refusal(|program| program.table[6].address = 0),
        refusal(|program| program.table[0].address = 3),
        refusal(|program| program.table[0].scaled = true),
        refusal(|program| program.outputs[0] = 0),
        refusal(|program| program.hardware.memory_bytes = 100),
        refusal(|program| program.hardware.weight_bytes = 16),
        refusal(|program| program.initialize(1, &Tensor::from_slice(&[54], &[6e4f32; 54]).unwrap()).unwrap()),
    ]);
    insta::assert_snapshot!(refusals);
}

#[test]
fn a_wrong_layout_gives_wrong_numbers() {
    let mut program = block();
    let output =
        |program: &Program| run(program, |_, at| (1 + at) as f32 / 64.0).unwrap().0[2].bytes().to_vec();
    let right = output(&program);
    program.table[7].address = program.table[1].address;
    assert_ne!(output(&program), right);
}
