//! Tests of the device, through programs in assembly.

mod faults;
mod formats;
mod hardware;
mod races;
mod runs;
mod scalar;
mod timing;
mod uops;

use dnnc_nnpu_device::{Description, Hardware, Image, NnpuExecutable, Simulator};
use dnnc_runtime::{Executable, Probe, RunReport};
use dnnc_tensor::Tensor;

/// A preset with some fields changed.
fn design(mut hardware: Hardware, changes: &[(&str, &str)]) -> Hardware {
    changes.iter().for_each(|(key, value)| hardware.set(key, value).unwrap());
    hardware
}

fn assemble(hardware: &Hardware, text: &str) -> Image {
    Image::assemble(text, hardware.clone(), Vec::new()).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn load(image: &Image, simulator: Simulator) -> NnpuExecutable {
    NnpuExecutable::load(image.clone().try_into().unwrap(), simulator).unwrap()
}

/// Runs on both simulators, which must agree, and gives the outputs and SC's report, or the fault.
fn run(image: &Image, inputs: &[&Tensor]) -> Result<(Vec<Tensor>, RunReport), String> {
    let [functional, timed] = [Simulator::Functional, Simulator::Cycle].map(|simulator| {
        let mut outputs = image.signature.allocate_outputs().unwrap();
        let probe = Probe::default().with_timeline(true);
        let report = load(image, simulator).run_with(inputs, &mut outputs, probe);
        report.map(|report| (outputs, report)).map_err(|error| error.to_string())
    });
    let bits = |(outputs, _): &(Vec<Tensor>, _)| Vec::from_iter(outputs.iter().map(|x| x.bytes().to_vec()));
    assert_eq!(functional.as_ref().map(bits), timed.as_ref().map(bits));
    timed
}

/// Runs with zeros for inputs.
fn run_text(hardware: &Hardware, text: &str) -> Result<RunReport, String> {
    let image = assemble(hardware, text);
    let inputs: Vec<_> = image.signature.inputs.iter().map(|spec| spec.zeros().unwrap()).collect();
    run(&image, &Vec::from_iter(&inputs)).map(|(_, report)| report)
}
