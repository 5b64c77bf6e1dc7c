//! `dnn-opt`, with this project's dialects and passes.

fn main() -> std::process::ExitCode {
    dnnc_tools::opt::main(&dnnc::registry(), &dnnc::passes())
}
