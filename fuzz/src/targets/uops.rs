//! The accelerators' programs and hardware descriptions. What is accepted must list and encode without loss, and
//! run on both simulators or fail cleanly.

use dnnc_file::Digest;
use dnnc_nnpu_device::{self as nnpu, Contents, Description, Image, NnpuExecutable, Simulator};
use dnnc_runtime::{CompiledModule, Executable};
use dnnc_sparse_train_device::{self as sparse_train, SparseTrainExecutable};
use fastrand::Rng;

use super::{SMALL, zeros};
use crate::{Target, mutate, samples};

pub(super) const TARGET: Target = Target { name: "uops", seeds, mutate, check };

/// A program of the sparse-training device starts with these, its version, and the counts of its words and of its
/// index's bytes.
const MAGIC: &[u8] = b"S2TRAIN\0";
const HEADER_BYTES: usize = 32;
const WORD_BYTES: usize = 16;

const SIMULATORS: [Simulator; 2] = [Simulator::Functional, Simulator::Cycle];

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = vec![include_bytes!("../../seeds/sum.uop").to_vec()];
    seeds.extend(nnpu::Hardware::PRESETS.iter().map(|(_, preset)| preset.to_toml().into()));
    seeds.extend(sparse_train::Hardware::PRESETS.iter().map(|(_, preset)| preset.to_toml().into()));
    for module in samples::accelerator_modules() {
        seeds.extend(module.code.last().cloned());
        // A listing holds no constants, so an input of the same size stands in for each.
        let Ok(mut image) = Image::try_from(module) else { continue };
        for region in &mut image.regions {
            if let Contents::Constant(index) = region.contents {
                let (inputs, constant) = (&mut image.signature.inputs, &image.constants[index]);
                region.contents = Contents::Input(inputs.len());
                inputs.push(dnnc::TensorSpec::new(format!("c{index}"), constant.dtype(), constant.shape()));
            }
        }
        seeds.push(image.listing().into());
    }
    seeds
}

/// The words, the index and the rest of a program of the sparse-training device.
fn sections(program: &[u8]) -> Option<[&[u8]; 3]> {
    let (header, mut rest) = program.split_at_checked(HEADER_BYTES).filter(|_| program.starts_with(MAGIC))?;
    let number = |at: usize| usize::from_le_bytes(header.as_chunks().0[at]);
    Some([rest.split_off(..number(2).checked_mul(WORD_BYTES)?)?, rest.split_off(..number(3))?, rest])
}

/// Also suits any part of a module's code.
pub(super) fn mutate(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8> {
    let Some(own) = sections(input) else {
        let is_text = !input.contains(&0);
        return if is_text { mutate::text(rng, input, donor) } else { mutate::bytes(rng, input, donor) };
    };
    let ([mut words, mut index, rest], foreign) = (own.map(Vec::from), sections(donor).unwrap_or(own));
    match rng.u8(..4) {
        0 => words = mutate::bytes(rng, &words, foreign[0]),
        _ => index = mutate::text(rng, &index, foreign[1]),
    }
    let counts = [words.len() / WORD_BYTES, index.len()].map(usize::to_le_bytes);
    sealed(&[&input[..HEADER_BYTES / 2], counts.as_flattened(), &words, &index, &rest].concat())
}

/// With the last bytes made the checksum of the others, without which any damage would be refused.
pub(super) fn sealed(bytes: &[u8]) -> Vec<u8> {
    let body = &bytes[..bytes.len().saturating_sub(size_of::<Digest>())];
    [body, &Digest::of(body).0].concat()
}

fn check(input: &[u8]) -> bool {
    if input.starts_with(MAGIC) {
        return sparse_train::Program::decode(&sealed(input)).map(check_sparse_train).is_ok();
    }
    if let Ok(program) = nnpu::Program::decode(input) {
        assert_eq!(nnpu::Program::decode(&program.encode()).unwrap(), program);
        return program.check(&nnpu::Hardware::F32).is_ok();
    }
    let Ok(text) = str::from_utf8(input) else { return false };
    check_hardware::<nnpu::Hardware>(text)
        || check_hardware::<sparse_train::Hardware>(text)
        || assemble(text).map(check_nnpu).is_ok()
}

fn check_hardware<D: Description + PartialEq + std::fmt::Debug>(text: &str) -> bool {
    D::parse(text).inspect(|read| assert_eq!(D::parse(&read.to_toml()).unwrap(), *read)).is_ok()
}

fn assemble(text: &str) -> Result<Image, nnpu::AssemblyError> {
    Image::assemble(text, nnpu::Hardware::F32, Vec::new())
}

fn check_nnpu(image: Image) {
    assert_eq!(assemble(&image.listing()).unwrap().listing(), image.listing());
    let code = image.program.encode();
    assert_eq!(nnpu::Program::decode(&code).unwrap().encode(), code);

    let nnpu::Hardware { scratchpads, accumulator, .. } = &image.hardware;
    let arenas = image.regions.iter().map(|region| match region.contents {
        Contents::Arena { bytes } => bytes,
        _ => 0,
    });
    let memories = scratchpads.iter().chain([accumulator]).map(|memory| memory.bytes).chain(arenas);
    let is_small = memories.max().is_some_and(|bytes| bytes <= 4 << 20);
    let module = CompiledModule::try_from(image).unwrap();
    for simulator in SIMULATORS.into_iter().filter(|_| is_small) {
        run(&NnpuExecutable::load(module.clone(), simulator).unwrap().with_step_limit(10_000));
    }
}

fn check_sparse_train(program: sparse_train::Program) {
    let listing = program.listing().unwrap();
    let is_small = program.memory_bytes() <= 16 * SMALL;
    let module = CompiledModule::try_from(program).unwrap();
    assert_eq!(sparse_train::Program::try_from(&module).unwrap().listing().unwrap(), listing);
    for simulator in SIMULATORS.into_iter().filter(|_| is_small) {
        run(&SparseTrainExecutable::load(&module, simulator).unwrap());
    }
}

fn run(executable: &dyn Executable) {
    let signature = executable.signature();
    let mut specs = signature.inputs.iter().chain(&signature.outputs);
    if specs.all(|spec| spec.bytes().is_ok_and(|bytes| bytes <= 16 * SMALL)) {
        let (inputs, mut outputs) = (zeros(&signature.inputs).unwrap(), zeros(&signature.outputs).unwrap());
        _ = executable.run(&Vec::from_iter(&inputs), &mut outputs);
    }
}
