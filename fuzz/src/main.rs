//! Hands the target that `DNNC_FUZZ_TARGET` names to libFuzzer, and adds its seeds to the folder `DNNC_FUZZ_SEEDS`.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use dnnc_fuzz::{TARGETS, Target};
use fastrand::Rng;
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("DNNC_FUZZ_TARGET").unwrap_or_default();
    let names = || TARGETS.each_ref().map(|target| target.name).join(", ");
    let found = TARGETS.iter().find(|target| target.name == name);
    found.unwrap_or_else(|| panic!("there is no fuzz target '{name}'; expected one of: {}", names()))
});

static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let folder = PathBuf::from(env::var_os("DNNC_FUZZ_SEEDS").expect("DNNC_FUZZ_SEEDS is set"));
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(folder.join(number.to_string()), seed).unwrap();
    }
    folder.read_dir().unwrap().map(|entry| fs::read(entry.unwrap().path()).unwrap()).collect()
});

fuzz_target!(init: LazyLock::force(&SEEDS), |input: &[u8]| {
    (TARGET.check)(input);
});

// The target's own changes get further, but libFuzzer's find the constants that the code compares with.
fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mut rng = Rng::with_seed(seed.into());
    if rng.u8(..3) == 0 {
        return fuzzer_mutate(data, size, max_size);
    }
    let donor = rng.choice(&*SEEDS).expect("there are seeds");
    let mutant = (TARGET.mutate)(&mut rng, &data[..size], donor);
    let size = mutant.len().min(max_size);
    data[..size].copy_from_slice(&mutant[..size]);
    size
});
