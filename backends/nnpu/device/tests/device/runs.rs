//! A whole program, as a compiler would make it.

use dnnc_nnpu_device::{Hardware, Image, Instruction, Simulator};
use dnnc_runtime::Executable;
use dnnc_tensor::Tensor;

use crate::{load, run};

/// `y = max(x·wᵀ, 0)`, eight rows at a time, through two buffers that the scalar code takes in turn.
const DENSE: &str = r#"
    .input 0x1000, "x", "f32", [32, 16]
    .output 0x2000, "y", "f32", [32, 8]
    .constant 0x3000, 0, 512
    #0: DMABufLoad {0:0:0x3000:0}, {0:0:0:0}, 0, {0:0:0x20000000:0}, 0, 512, 1
    #1: DMABufLoad {0:0:0x1000:0}, {0:0:0:1}, 0, {0:0:0x10000000:2}, 0, 512, 1
    #2: AccMemset {0:0:0:0}, 32, 8, 8, 0, 3
    #3: GEMM 8, 8, 8, {0:0:0:0}, 32, {0:32:0x10000000:1}, 64, {0:32:0x20000000:0}, 64, 3, 1, 1
    #4: CopyAccToBuffer {0:0:0:2}, {0:0:0:0}, 64, 3
    #5: VGTMI {256:64:0:0}, {256:64:0:0}, 0, 16, 3
    #6: DMABufStore {0:0:0x2000:0}, {0:0:0:0}, 0, {0:0:0:0}, 0, 1024, 1
    .layer "dense", ["MatMul_0", "Relu_1"], 4096
    .argument 0x3000, 512
    .argument 0x2000, 1024
        AddIU r1, r0, 1
        AddIU r2, r0, 2
        AddIU r4, r0, 4
        LaunchMicroKernel 1, 0, r1, r1
    tile:
        SHLI r6, r5, 9
        SetPipelineReg 1, 1, r6
        AndI r6, r6, 512
        SetPipelineReg 1, 2, r6
        SetPipelineReg 2, 1, r6
        SHLI r6, r5, 8
        SetPipelineReg 2, 2, r6
        SLT r6, r5, r2
        BNEZ r6, free
        DependPop 2, 1
    free:
        LaunchMicroKernel 1, 1, r1, r1
        DependPush 1, 2
        LaunchMicroKernel 2, 2, r1, r1
        DependPop 1, 2
        LaunchMicroKernel 2, 3, r1, r2
        DependPush 2, 1
        LaunchMicroKernel 2, 4, r1, r1
        AddIU r5, r5, 1
        SLT r6, r5, r4
        BNEZ r6, tile
        DependPush 2, 3
        DependPop 2, 3
        LaunchMicroKernel 3, 5, r4, r4
        DependPush 3, 1
        DependPop 3, 1
        LaunchMicroKernel 1, 6, r1, r1
        ret"#;

/// The image, its input, and the output that it should give.
fn dense() -> (Image, Tensor, Tensor) {
    let numbers = |count: i16| Vec::from_iter((0..count).map(|index| f32::from(index * 7 % 11 - 5)));
    let (x, w) = (numbers(512), numbers(128));
    let y = (0..256)
        .map(|at| (0..16).map(|k| x[at / 8 * 16 + k] * w[at % 8 * 16 + k]).sum::<f32>().max(0.0) + 0.0);
    let image =
        Image::assemble(DENSE, Hardware::F32, vec![Tensor::from_slice(&[8, 16], &w).unwrap()]).unwrap();
    (
        image,
        Tensor::from_slice(&[32, 16], &x).unwrap(),
        Tensor::from_slice(&[32, 8], &Vec::from_iter(y)).unwrap(),
    )
}

#[test]
fn computes_and_shows_its_layers() {
    let (image, x, y) = dense();
    assert_eq!(run(&image, &[&x]).unwrap().0[0], y);

    let (mut outputs, mut seen) = (image.signature.allocate_outputs().unwrap(), Vec::new());
    let executable = load(&image, Simulator::Functional);
    let ran = executable.run_observed(&[&x], &mut outputs, &mut |layer| {
        seen.push((layer.name.to_owned(), [0, 1, 2].map(|at| (layer.argument)(at).map(<[u8]>::to_vec))));
    });
    ran.unwrap();
    assert_eq!(
        seen,
        [("dense".into(), [Some(image.constants[0].bytes().into()), Some(y.bytes().into()), None])]
    );
}

#[test]
fn every_token_is_needed() {
    let (image, x, _) = dense();
    let mut removed = 0;
    for (position, instruction) in image.program.code.iter().enumerate() {
        let causes = match instruction {
            Instruction::Push { .. } => ["deadlock"; 2],
            Instruction::Pop { .. } => ["race", "never written"],
            _ => continue,
        };
        let mut damaged = image.clone();
        damaged.program.code[position] = Instruction::Jump { target: position as u32 + 1 };
        let fault = run(&damaged, &[&x]).unwrap_err();
        assert!(fault.starts_with("nodes 'MatMul_0', 'Relu_1': instruction "), "{fault}");
        assert!(causes.iter().any(|cause| fault.contains(cause)), "without {instruction}: {fault}");
        removed += 1;
    }
    assert_eq!(removed, 8);
}

#[test]
fn listing() {
    insta::assert_snapshot!(dense().0.listing());
}

/// Whatever a program is changed to, it is refused, faults or runs, and the same on both simulators.
#[test]
fn damaged_programs_never_panic() {
    let (image, x, _) = dense();
    let (mut random, mut faults) = (fastrand::Rng::with_seed(2), 0);
    let listing = image.listing().replace(".preset f32", ".preset f32\n.set scratchpad.0.bytes, 4KiB");
    let numbers: Vec<_> = listing.match_indices(|c: char| c.is_ascii_digit()).map(|(at, _)| at).collect();
    for _ in 0..1500 {
        let at = numbers[random.usize(..numbers.len())];
        let number = random
            .choice(["0", "1", "3", "9", "-1", "77", "2147483647", "4294967295", "-2147483648"])
            .unwrap();
        let text = format!("{}{number}{}", &listing[..at], &listing[at + 1..]);
        let Ok(damaged) = Image::assemble(&text, Hardware::F32, image.constants.clone()) else { continue };
        let [functional, timed] = [Simulator::Functional, Simulator::Cycle].map(|simulator| {
            let mut outputs = damaged.signature.allocate_outputs().unwrap();
            let ran = load(&damaged, simulator).with_step_limit(10_000).run(&[&x], &mut outputs);
            ran.map(|()| outputs[0].bytes().to_vec()).map_err(|error| error.to_string())
        });
        assert_eq!(functional, timed);
        faults += u32::from(functional.is_err());
    }
    assert!(faults > 100, "{faults}");
}
