//! What the simulators say of each kind of bad program.

use dnnc_nnpu_device::{Hardware, Simulator};
use dnnc_runtime::Executable;

use crate::{assemble, load, run_text};

const KERNELS: &str = r#"
    .input 0x100, "x", "i8", [16]
    .arena 0x200, 64
    #0: Memset {0:0:0:1}, 1, 3, 0, 0, 0
    #1: VAddI {0:0:64:0}, {0:1:0:1}, 1, 3, 0
    #2: DMABufLoad {0:0:0:1}, {0:0:0:0}, -8, {0:0:0:0}, 8, 8, 2
    #3: DMABufStore {0:0:0:1}, {0:0:0:0}, 0, {0:0:0:0}, 0, 3, 1
    #4: IDivV {0:0:0:0}, {0:0:0:0}, 1, 3, 0
    #5: GEMM 1, 1, 1, {0:0:0:1}, 0, {0:0:0:0}, 0, {0:0:0:0}, 0, 1, 1, 1
    AddIU r1, r0, 1
    AddIU r2, r0, 2
    LaunchMicroKernel 4, 0, r1, r1"#;

#[test]
fn faults_name_the_instruction() {
    let after_fill = |pipeline: u8| format!("DependPush 4, {pipeline}\nDependPop 4, {pipeline}");
    let launch = |pipeline: u8, kernel: u8, address: u32| {
        let set = format!("AddIU r3, r0, {address}\nSetPipelineReg {pipeline}, 1, r3");
        format!("{}\n{set}\nLaunchMicroKernel {pipeline}, {kernel}, r1, r2\nret", after_fill(pipeline))
    };
    let cases = [
        ("past a scratchpad", launch(4, 0, (1 << 20) - 2)),
        ("in no scratchpad", launch(3, 1, 0x5000_0000)),
        ("past the accumulator", launch(2, 5, 32 << 10)),
        ("another pipeline's scratchpad", launch(4, 0, 0x1000_0000)),
        ("below all host memory", launch(1, 2, 8)),
        ("before a region", launch(1, 2, 0x104)),
        ("writing an input", launch(1, 3, 0x100)),
        ("one byte never written", launch(3, 1, 0)),
        ("an arena never written", launch(1, 2, 0x208)),
        ("an accumulator never written", launch(2, 5, 0)),
        ("an output never written", format!(".output 0, \"y\", \"i8\", [4]\n{}", launch(1, 3, 0))),
        ("a vector divided by zero", launch(3, 4, 0)),
        ("a read after a write", "LaunchMicroKernel 3, 1, r1, r1".into()),
        (
            "a write after a read",
            format!("{}\nLaunchMicroKernel 3, 1, r1, r1\nLaunchMicroKernel 4, 0, r1, r1", after_fill(3)),
        ),
        (
            "a write after the token",
            format!("{}\nLaunchMicroKernel 4, 0, r1, r1\nLaunchMicroKernel 3, 1, r1, r1", after_fill(3)),
        ),
        ("the core's read", "MoveFromBuf r3, r0, 0".into()),
        ("pops in a circle", "DependPop 2, 3\nDependPush 3, 2\nDependPop 3, 2\nDependPush 2, 3\nret".into()),
        ("a full queue", format!("DependPop 1, 4\n{}DependPush 1, 4", "DependPush 4, 2\n".repeat(16))),
        ("the core's pop", "DependPop 3, 0\nDependPush 3, 0".into()),
        ("a scalar divided by zero", "Mod r3, r1, r0".into()),
        ("past scalar memory", "Store r1, 4093(r0)".into()),
        ("scalar memory never written", "Store r1, 0(r0)\nLoad r1, 1(r0)".into()),
        ("no end", "AddU r1, r1, r1".into()),
        ("an endless launch", "AddIU r3, r0, -1\nLaunchMicroKernel 4, 0, r3, r3".into()),
        ("endless tokens", "again: DependPush 1, 2\nJump again".into()),
    ];
    let fault = |(name, code)| {
        format!("{name}:\n  {}\n", run_text(&Hardware::I8, &format!("{KERNELS}\n{code}")).unwrap_err())
    };
    insta::assert_snapshot!(String::from_iter(cases.map(fault)));
}

#[test]
fn these_are_no_faults() {
    for code in [
        // The queue has room for exactly these, so the core reaches the push.
        format!("DependPop 1, 4\n{}DependPush 1, 4", "DependPush 4, 2\n".repeat(15)),
        "LaunchMicroKernel 3, 1, r0, r1\nLaunchMicroKernel 3, 1, r1, r0".into(),
        // What the core has waited for is before all that it then issues.
        "DependPush 4, 0\nDependPop 4, 0\nMoveFromBuf r3, r0, 0\nLaunchMicroKernel 4, 0, r1, r1".into(),
        "DependPush 4, 0\nDependPop 4, 0\nLaunchMicroKernel 3, 1, r1, r1".into(),
        // A launch that waits keeps the registers that it was issued with.
        "DependPop 4, 3\nLaunchMicroKernel 3, 1, r1, r1\nSetPipelineReg 3, 1, r2\nDependPush 4, 3".into(),
    ] {
        assert_eq!(run_text(&Hardware::I8, &format!("{KERNELS}\n{code}\nret")).err(), None, "{code}");
    }
}

#[test]
fn an_endless_loop_meets_the_limit() {
    let image = assemble(&Hardware::I8, "again: AddIU r1, r1, 1\nJump again");
    for simulator in [Simulator::Functional, Simulator::Cycle] {
        let fault = load(&image, simulator).with_step_limit(1001).run(&[], &mut []).unwrap_err();
        let expected = "instruction 1 `Jump L0`: the program does not end within its limit of 1001 steps";
        assert_eq!(fault.to_string(), format!("kernel 'program': {expected}"));
    }
}
