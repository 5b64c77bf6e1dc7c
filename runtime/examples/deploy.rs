//! Runs a compiled module with the runtime alone: `deploy MODEL.dnn INPUTS.npz OUTPUTS.npz`.
#![allow(unsafe_code)]

use std::error::Error;
use std::process::ExitCode;

use dnnc_runtime::host::HostExecutable;
use dnnc_runtime::{CompiledModule, Executable, ThreadPool, files};

fn main() -> ExitCode {
    let Ok([module, inputs, outputs]) = <[String; 3]>::try_from(Vec::from_iter(std::env::args().skip(1)))
    else {
        eprintln!("usage: deploy MODEL.dnn INPUTS.npz OUTPUTS.npz");
        return ExitCode::from(2);
    };
    let Err(error) = run(&module, &inputs, &outputs) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn run(module: &str, inputs: &str, outputs: &str) -> Result<(), Box<dyn Error>> {
    let (module, inputs) = (CompiledModule::load(module)?, files::read_named(inputs)?);
    if let Some((name, _)) = module.fixed_inputs.iter().find(|fixed| !inputs.contains(fixed)) {
        return Err(format!("the module was compiled for another value of input '{name}'").into());
    }
    let pool = ThreadPool::new(ThreadPool::available_threads())?;
    // SAFETY: whoever names a module trusts it as they would a program.
    let executable = unsafe { HostExecutable::load(module.try_into()?, pool.into()) }?;

    let signature = executable.signature();
    let inputs = signature.order_inputs(inputs.iter().map(|(name, tensor)| (name, tensor)))?;
    let mut results = signature.allocate_outputs()?;
    executable.run(&inputs, &mut results)?;
    Ok(files::write_npz(outputs, signature.outputs.iter().map(|spec| spec.name.as_str()).zip(&results))?)
}
