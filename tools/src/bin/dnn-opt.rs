//! `dnn-opt`, with this project's dialects and passes.

use std::process::ExitCode;

use dnnc_ir::{PassRegistry, Registry};

fn main() -> ExitCode {
    let (mut registry, mut passes) = (Registry::default(), PassRegistry::default());
    dnnc_dialects::register(&mut registry);
    dnnc_ir::transforms::register(&mut passes);
    dnnc_tools::opt::main(&registry, &passes)
}
