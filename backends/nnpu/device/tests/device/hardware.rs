//! Hardware descriptions.

use dnnc_nnpu_device::{Description, ElementType, Hardware, MatrixUnit};

#[test]
fn presets_are_as_documented() {
    insta::assert_snapshot!(format!("# i8\n{}\n# f32\n{}", Hardware::I8, Hardware::F32));
    for name in ["i8", "f32"] {
        let preset = Hardware::load(name).unwrap();
        assert_eq!(Hardware::parse(&preset.to_string()), Ok(preset));
    }
}

#[test]
fn a_file_overrides_its_preset() {
    let text = "\u{feff}preset = 'i8'\r\ntypes.wide = 'i16'\r\n[matrix]\r\nk = 4\r\nsize = 16\r\n[scratchpad.3]\r\nbytes = '2 MiB'";
    let mut expected =
        Hardware { wide: ElementType::I16, matrix: MatrixUnit { m: 16, k: 4, n: 16 }, ..Hardware::I8 };
    expected.scratchpads[3].bytes = 2 << 20;
    assert_eq!(Hardware::parse(text), Ok(expected));
}

#[test]
fn refusals_name_the_field() {
    let changes = [
        "version = 2",
        "matrix.m = 0",
        "matrix.m = -8",
        "matrix.m = 8.5",
        "matrix.rows = 8",
        "matrix.size = 256",
        "types.narrow = 'f16'",
        "types.wide = 'i32'",
        "scratchpad.5.bytes = 1024",
        "scratchpad.0.bytes = '512MiB'",
        "scratchpad.1.bytes = 1000",
        "accumulator.word_bytes = 24",
        "dma.bytes_per_cycle = 'fast'",
        "[vector",
    ];
    let texts = changes.map(|change| format!("preset = 'f32'\n{change}"));
    let texts = texts.iter().map(String::as_str).chain(["preset = 'f64'", "matrix.m = 8"]);
    let refusal =
        |text: &str| format!("{}\n  {}\n", text.lines().last().unwrap(), Hardware::parse(text).unwrap_err());
    insta::assert_snapshot!(String::from_iter(texts.map(refusal)));

    let built = Hardware { lanes: 0, ..Hardware::I8 };
    assert!(built.check().unwrap_err().to_string().contains("'vector.lanes' is 0"));
    assert!(Hardware::load("f46").unwrap_err().to_string().starts_with("'f46' is not a preset"));
}
