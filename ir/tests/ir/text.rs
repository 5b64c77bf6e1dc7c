//! Printing and parsing of more values, and of deeper nests, than can be typed.

use dnnc_ir::text::{PrintOptions, Source, parse, print, save};
use dnnc_ir::{Attribute, AttributeValue, DType, Elements, MAX_NESTING, Module, Scalar, Tensor};

use crate::{Holder, read, registry};

fn holding(value: &Attribute) -> String {
    format!("func.func @f() {{\n  test.holder {{value = {value:#}}}\n  func.return\n}}\n")
}

fn held(module: &Module) -> Attribute {
    module.walk(module.body()).find_map(|op| op.get::<Holder>()).unwrap().value.clone()
}

fn assert_reads_back(value: Attribute) {
    assert!(held(&read(&holding(&value)).unwrap()) == value);
}

#[test]
fn numbers_keep_their_bits() {
    for dtype in DType::ALL {
        // An odd multiplier reaches every value of 16 bits or fewer, and spreads over the wider ones.
        let spread = (0..1u64 << 16).map(|n| n.wrapping_mul(0x9E37_79B9_7F4A_7C15));
        let values = spread.map(|bits| Scalar::from_bits(dtype, bits)).take(1 << (8 * dtype.size().min(2)));
        let values: Vec<Scalar> = values.chain([Scalar::lowest(dtype), Scalar::highest(dtype)]).collect();
        assert_reads_back(values.to_attribute());
    }
}

#[test]
fn strings_and_names_keep_their_characters() {
    let text: String = ('\0'..'\u{3000}').chain(['\u{feff}', char::MAX]).collect();
    assert_reads_back(Attribute::Dictionary([(text.as_str(), text.to_attribute())].into_iter().collect()));
}

#[test]
fn large_tensors_keep_their_bits_and_their_sharing() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a \"model\".mlir");
    for dtype in DType::ALL {
        let tensor =
            Tensor::from_fn(dtype, &[3, 101], |at| Scalar::from_bits(dtype, at as u64 % 7 * 0x1357_9BDF));
        let tensor = tensor.unwrap();
        let inline = read(&holding(&vec![Elements(tensor.clone()); 2].to_attribute())).unwrap();
        save(&inline, PrintOptions::default(), &path).unwrap();
        let mapped = parse(&Source::read(&path).unwrap(), &registry()).unwrap();
        for module in [inline, mapped] {
            let uses = Vec::<Elements>::from_attribute(&held(&module)).unwrap();
            assert_eq!(uses[0].0, tensor);
            assert_eq!(uses[0].0.bytes().as_ptr(), uses[1].0.bytes().as_ptr());
            assert_eq!(uses[0].0.bytes().as_ptr().addr() % dnnc_tensor::ALIGNMENT, 0);
        }
    }
}

#[test]
fn the_deepest_nest_parses_and_prints() {
    let (open, close) = ("test.nest {".repeat(MAX_NESTING - 1), "test.end }".repeat(MAX_NESTING - 1));
    let value = format!("{}{}", "{a = ".repeat(63) + "1", "}".repeat(63));
    let module =
        read(&format!("func.func @f() {{ {open} test.holder {{value = {value}}} {close} func.return }}"));
    let module = module.unwrap();
    let generic = print(&module, PrintOptions { generic: true, ..PrintOptions::default() });
    assert_eq!(read(&generic).unwrap().to_string(), module.to_string());
}

#[test]
fn deeper_nests_are_refused() {
    for (start, level) in [
        ("func.func @f() {", "test.nest {"),
        ("", "\"test.nest\"() ({"),
        ("#a = ", "["),
        ("#a = ", "{a = "),
        ("#a = ", "#test.a<a = "),
        ("!t = ", "("),
        ("!t = ", "tensor<1xf32, "),
        ("#a = affine_map<(i) -> (", "("),
        ("#a = affine_map<(i) -> (", "-"),
        ("#a = affine_map<(i) -> (i", " floordiv 2"),
        ("#a = loc(", "fused["),
        ("#a = loc(", "\"a\"("),
    ] {
        let error = read(&(start.to_string() + &level.repeat(100_000))).unwrap_err();
        assert!(error.message.contains("nested more than"), "{level}: {error}");
    }
}

#[test]
fn aliases_do_not_get_around_the_limits() {
    let chain = |start: &str, link: fn(usize) -> String| {
        read(&(1..1000).map(link).fold(start.to_string(), |text, line| text + &line)).unwrap_err().message
    };
    assert!(chain("#a0 = 1\n", |n| format!("#a{n} = [#a{}]\n", n - 1)).contains("nested more than"));
    assert!(
        chain("#a0 = 1\n", |n| format!("#a{n} = [#a{0}, #a{0}]\n", n - 1)).contains("expands to more than")
    );
    assert!(
        chain("#a0 = loc(#a1)\n", |n| format!("#a{n} = loc(#a{})\n", n + 1)).contains("nested more than")
    );
}
