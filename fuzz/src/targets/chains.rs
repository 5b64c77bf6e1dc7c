//! Chain files. Those that are accepted must choose instructions for a training step.

use std::sync::LazyLock;

use dnnc_ir::Module;

use crate::samples::{self, REGISTRY};
use crate::{Target, mutate};

pub(super) const TARGET: Target = Target { name: "chains", seeds, mutate: mutate::text, check };

/// Each paragraph and each line of the device's own file.
fn seeds() -> Vec<Vec<u8>> {
    let text = include_str!("../../../backends/sparse-train/chains.txt");
    text.split("\n\n").chain(text.split_inclusive('\n')).map(Vec::from).collect()
}

fn check(input: &[u8]) -> bool {
    static STEP: LazyLock<Module> = LazyLock::new(|| samples::module(samples::NETWORK, samples::GRADIENTS));
    let file = samples::file(input);
    let pipeline = format!("select-instructions{{target=sparse-train chains={:?}}}", file.path());
    samples::passes(&pipeline).inspect(|passes| passes.run(&mut STEP.clone(), &REGISTRY).unwrap()).is_ok()
}
