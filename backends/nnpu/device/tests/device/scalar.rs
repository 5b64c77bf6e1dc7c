//! The scalar core's instructions.

use dnnc_nnpu_device::Hardware;
use dnnc_tensor::Tensor;

use crate::{assemble, run};

/// What some code leaves in r3. The input is a table of the bytes 0 to 255, and also at the start of scratchpad 0.
fn result(code: &str) -> i32 {
    let byte = |index: usize| {
        let shift = 8 * index;
        format!("SRLI r4, r3, {shift}\nAndI r4, r4, 255\nSetPipelineReg 1, {}, r4\n", index + 1)
    };
    let store = |index| {
        format!("DMABufStore {{0:0:256:0}}, {{0:0:{index}:0}}, 0, {{0:0:0:{}}}, 0, 1, 1\n", index + 1)
    };
    let text = format!(
        r#".input 0, "table", "u8", [256]
        .output 256, "result", "i32", []
        #0: DMABufLoad {{0:0:0:0}}, {{0:0:0:0}}, 0, {{0:0:0:0}}, 0, 256, 1
        #1: {}
        AddIU r31, r0, 1
        LaunchMicroKernel 1, 0, r31, r31
        DependPush 1, 0
        DependPop 1, 0
        {code}
        {}
        LaunchMicroKernel 1, 1, r31, r31
        ret"#,
        String::from_iter((0..4).map(store)),
        String::from_iter((0..4).map(byte)),
    );
    let table = Tensor::from_slice(&[256], &Vec::from_iter(0..=u8::MAX)).unwrap();
    run(&assemble(&Hardware::I8, &text), &[&table]).unwrap().0[0].get(0).get()
}

#[test]
fn arithmetic() {
    for (on_registers, on_constant, a, b, expected) in [
        ("AddU", "AddIU", i32::MAX, 2, i32::MIN + 1),
        ("SubU", "", 3, 5, -2),
        ("MulU", "MulIU", 0x10001, 0x10001, 0x20001),
        ("Div", "DivI", -7, 2, -3),
        ("Div", "DivI", i32::MIN, -1, i32::MIN),
        ("Mod", "ModI", -7, 2, -1),
        ("And", "AndI", 12, 10, 8),
        ("Or", "OrI", 12, 10, 14),
        ("XOR", "XORI", 12, 10, 6),
        ("Max", "", -1, 1, 1),
        ("Min", "", -1, 1, -1),
        ("SLT", "SLTI", -1, 1, 1),
        ("SLT", "SLTI", 1, 1, 0),
        ("SLTU", "SLTIU", -1, 1, 0),
        ("SLTU", "SLTIU", 1, -1, 1),
        ("SEQ", "SEQI", 4, 4, 1),
        ("SEQ", "SEQI", 4, 5, 0),
        ("", "SHLI", 3, 31, i32::MIN),
        ("", "SRLI", -1, 28, 15),
    ] {
        for (op, second) in [(on_registers, "r2".into()), (on_constant, b.to_string())] {
            if !op.is_empty() {
                let code = format!("AddIU r1, r0, {a}\nAddIU r2, r0, {b}\n{op} r3, r1, {second}");
                assert_eq!(result(&code), expected, "{code}");
            }
        }
    }
}

#[test]
fn memory_and_control() {
    assert_eq!(result("AddIU r0, r0, 5\nAddIU r3, r0, 1"), 1);
    assert_eq!(result("AddIU r1, r0, 4096\nStore r1, -4(r1)\nLoad r3, 4092(r0)"), 4096);
    assert_eq!(result("AddIU r1, r0, 10\nagain: AddU r3, r3, r1\nAddIU r1, r1, -1\nBNEZ r1, again"), 55);
    assert_eq!(result("BEZ r31, end\nAddIU r3, r3, 1\nBEZ r0, end\nAddIU r3, r3, 2\nend:"), 1);
    assert_eq!(result("Jump end\nAddIU r3, r3, 1\nend:"), 0);
    for (mode, expected) in [(0, -128), (1, -128), (2, -128), (3, 0x8382_8180_u32.cast_signed())] {
        assert_eq!(result(&format!("AddIU r1, r0, 128\nMoveFromBuf r3, r1, {mode}")), expected);
    }
}
