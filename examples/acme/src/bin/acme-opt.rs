//! `dnn-opt`, with this crate's dialect, pass and backend.

fn main() -> std::process::ExitCode {
    let (registry, passes) = acme::context().registries();
    dnnc_tools::opt::main(&registry, &passes)
}
