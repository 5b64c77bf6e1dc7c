//! Tries a fixed set of mutants on each target of `fuzz/`, with no coverage to guide them.

use std::panic::catch_unwind;

use dnnc_fuzz::{TARGETS, Target};
use fastrand::Rng;

use crate::onnx::{self, FLOAT, initializer, input, node, node_with};

fn fuzz(name: &str, count: usize, more_seeds: &[Vec<u8>]) {
    let Target { seeds, mutate, check, .. } = TARGETS.iter().find(|target| target.name == name).unwrap();
    let (seeds, mut rng) = ([&seeds(), more_seeds].concat(), Rng::with_seed(1));
    let mut mutant = || {
        let seed = rng.choice(&seeds).unwrap().clone();
        (0..rng.usize(1..=3)).fold(seed, |input, _| {
            let donor = rng.choice(&seeds).unwrap();
            mutate(&mut rng, &input, donor)
        })
    };
    let is_accepted = |input: &Vec<u8>| {
        let outcome = catch_unwind(|| check(input));
        outcome.unwrap_or_else(|_| panic!("this caused the panic above:\n{}", input.escape_ascii()))
    };
    assert!(seeds.iter().filter(|seed| is_accepted(seed)).count() > seeds.len() / 4);
    // If hardly any are accepted, the later stages have seen too few.
    let accepted = (0..count).map(|_| mutant()).filter(is_accepted).count();
    assert!(accepted > count / 100, "only {accepted} of {count} mutants were accepted");
}

#[test]
fn ir_text() {
    fuzz("ir", 20_000, &[]);
}

#[test]
fn pipelines() {
    fuzz("pipelines", 2000, &[]);
}

#[test]
fn onnx_files() {
    let image = || input("x", FLOAT, &["1", "2", "5", "4"]);
    let window = [
        ("kernel_shape", &[2, 2][..]),
        ("strides", &[1, 2]),
        ("pads", &[1, 0, 0, 1]),
        ("dilations", &[2, 1]),
    ];
    let weight = || initializer("w", &[2, 2, 2, 2], &[0.5; 16]);
    let corpus = [
        vec![image(), weight(), node_with("Conv", &["x", "w"], "y", &window)],
        vec![image(), weight(), node_with("ConvTranspose", &["x", "w"], "y", &window)],
        vec![image(), node_with("MaxPool", &["x"], "p", &window), node("Softmax", &["p"], "y")],
        vec![
            image(),
            node_with("ReduceMean", &["x"], "m", &[("axes", &[1, 3])]),
            node("Sub", &["x", "m"], "y"),
        ],
        vec![
            image(),
            node_with("Transpose", &["x"], "t", &[("perm", &[0, 1, 3, 2])]),
            node("MatMul", &["x", "t"], "y"),
        ],
        vec![
            image(),
            node("Shape", &["x"], "s"),
            node("Flatten", &["x"], "f"),
            node("Reshape", &["f", "s"], "y"),
        ],
    ]
    .map(|parts| onnx::encode(&parts));
    fuzz("onnx", 5000, &corpus);
}

#[test]
fn modules() {
    fuzz("modules", 1000, &[]);
}

#[test]
fn uop_programs() {
    fuzz("uops", 2000, &[]);
}

#[test]
fn chain_files() {
    fuzz("chains", 1000, &[]);
}
