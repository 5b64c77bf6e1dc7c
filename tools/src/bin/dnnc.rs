//! `dnnc`.

fn main() -> std::process::ExitCode {
    dnnc_tools::command::main_with(std::env::args_os(), &dnn_run::runner::this_program())
}
