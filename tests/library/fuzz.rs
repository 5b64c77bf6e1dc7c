//! Damages at random whatever we parse ourselves. Nothing may panic, and what is still accepted must be sound.
//!
//! Each test tries a fixed set of mutants, and then goes on for `DNNC_FUZZ_SECONDS`, which `make fuzz` sets.

mod mutate;

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::{Duration, Instant};

use dnnc::{Form, Model, Options};
use dnnc_ir::text::{PrintOptions, Source, parse, print, render};
use dnnc_ir::{PassCall, PassManager, Registry};
use dnnc_nnpu_device::{Description, Hardware, Image, Program};
use dnnc_runtime::CompiledModule;
use fastrand::Rng;

use crate::onnx::{self, FLOAT, initializer, input, node, node_with};
use crate::small_cnn;

/// `check` says whether a mutant was accepted. If hardly any are, the later stages have seen too few.
fn fuzz<T: Debug>(count: usize, mutant: impl Fn(&mut Rng) -> T, check: impl Fn(&T) -> bool) {
    let seconds = std::env::var("DNNC_FUZZ_SECONDS").map_or(Ok(0), |text| text.parse());
    let duration = Duration::from_secs(seconds.expect("DNNC_FUZZ_SECONDS is a whole number"));
    let (start, mut rng, mut tried, mut accepted) = (Instant::now(), Rng::with_seed(1), 0, 0);
    while tried < count || start.elapsed() < duration {
        let mutant = mutant(&mut rng);
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&mutant)));
        accepted +=
            usize::from(outcome.unwrap_or_else(|_| panic!("this caused the panic above:\n{mutant:?}")));
        tried += 1;
    }
    println!("{accepted} of {tried} mutants were accepted");
    assert!(accepted > tried / 100);
}

fn fuzz_text(count: usize, texts: &[String], check: impl Fn(&str) -> bool) {
    let corpus =
        Vec::from_iter(texts.iter().map(|text| mutate::tokens(text)).filter(|text| !text.is_empty()));
    fuzz(count, |rng| mutate::text(rng, &corpus), |text| check(text));
}

/// The parts of the lit tests in a folder.
fn lit_parts(folder: &Path) -> Vec<Source> {
    let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join("lit").join(folder).read_dir().unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let parts = |path: std::path::PathBuf| match path.extension() {
        None if path.is_dir() => lit_parts(&path),
        Some(extension) if extension == "mlir" => Source::read(&path).unwrap().split(),
        _ => Vec::new(),
    };
    paths.into_iter().flat_map(parts).collect()
}

/// Each part without its comments, and each function of the valid ones alone, in both forms.
fn ir_corpus(registry: &Registry) -> Vec<String> {
    let mut texts = Vec::new();
    for part in ["ir", "dialects"].into_iter().flat_map(|folder| lit_parts(folder.as_ref())) {
        texts.push(
            part.text().split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect(),
        );
        let Ok(module) = parse(&part, registry) else { continue };
        for generic in [false, true] {
            let text = print(&module, PrintOptions { generic, ..PrintOptions::default() });
            texts.extend(text.split("\n\n").map(String::from));
        }
    }
    texts
}

/// What verifies must print, parse back, and stay valid through the passes that work on any dialect.
#[test]
fn ir_text() {
    let (registry, calls) = (dnnc::registry(), PassCall::parse_pipeline("cse,canonicalize").unwrap());
    let passes = PassManager::new(&dnnc::passes(), &calls).unwrap();
    fuzz_text(30_000, &ir_corpus(&registry), |text| {
        let source = Source::new("mutant", text);
        let mut module = match parse(&source, &registry) {
            Ok(module) => module,
            Err(error) => {
                assert!(render(&error, Some(&source)).starts_with("mutant:"), "{error} has no place");
                return false;
            }
        };
        for generic in [false, true] {
            let printed =
                Source::new("printed", print(&module, PrintOptions { generic, ..PrintOptions::default() }));
            assert_eq!(parse(&printed, &registry).unwrap().to_string(), module.to_string());
        }
        passes.run(&mut module, &registry).unwrap();
        true
    });
}

#[test]
fn pipelines() {
    let corpus = [
        "canonicalize,cse,simplify{strict-math disable-rule=winograd,sparse}",
        "builtin.module(fuse{sparse=4x4 sparsity-threshold=0.5 threads=2},lower-kernels)",
        "host{until=tensor optimize=false threads=3},bufferize,plan-memory",
        "partition{target=host host=interp threads=1},schedule{threads=16}",
    ];
    let passes = dnnc::passes();
    fuzz_text(3000, &corpus.map(String::from), |text| {
        let Ok(calls) = PassCall::parse_pipeline(text) else { return false };
        let Ok(manager) = PassManager::new(&passes, &calls) else { return false };
        let expanded = Vec::from_iter(manager.calls().map(ToString::to_string)).join(",");
        PassManager::new(&passes, &PassCall::parse_pipeline(&expanded).unwrap()).unwrap();
        true
    });
}

/// What is imported must also run, or fail cleanly.
#[test]
fn onnx_files() {
    let image = || input("x", FLOAT, &["1", "2", "5", "4"]);
    let window = [
        ("kernel_shape", &[2, 2][..]),
        ("strides", &[1, 2]),
        ("pads", &[1, 0, 0, 1]),
        ("dilations", &[2, 1]),
    ];
    let weight = || initializer("w", &[2, 2, 2, 2], &[0.5; 16]);
    let corpus = [
        vec![image(), weight(), node_with("Conv", &["x", "w"], "y", &window)],
        vec![image(), weight(), node_with("ConvTranspose", &["x", "w"], "y", &window)],
        vec![image(), node_with("MaxPool", &["x"], "p", &window), node("Softmax", &["p"], "y")],
        vec![
            image(),
            node_with("ReduceMean", &["x"], "m", &[("axes", &[1, 3])]),
            node("Sub", &["x", "m"], "y"),
        ],
        vec![
            image(),
            node_with("Transpose", &["x"], "t", &[("perm", &[0, 1, 3, 2])]),
            node("MatMul", &["x", "t"], "y"),
        ],
        vec![
            image(),
            node("Shape", &["x"], "s"),
            node("Flatten", &["x"], "f"),
            node("Reshape", &["f", "s"], "y"),
        ],
    ]
    .map(|parts| onnx::encode(&parts));
    let registry = dnnc::registry();
    let run = |bytes: &[u8]| {
        let module =
            dnnc_onnx::OnnxModel::from_bytes(bytes).ok()?.import(&registry, &Default::default()).ok()?;
        let inputs = dnnc_backend::signature(&module).ok()?.inputs;
        let is_small = |value| module.ty(value).tensor().is_ok_and(|ty| ty.len() < 1000);
        let ops = || module.walk(module.body());
        if ops().all(|op| op.operands().iter().chain(op.results()).copied().all(is_small)) {
            let inputs = inputs.iter().map(|input| input.zeros().ok()).collect::<Option<Vec<_>>>()?;
            dnnc_dialects::interp::run(&registry, &module, &inputs).ok()?;
        }
        Some(())
    };
    assert!(corpus.iter().all(|bytes| run(bytes).is_some()));
    fuzz(5000, |rng| mutate::bytes(rng, &corpus), |bytes| run(bytes).is_some());
}

/// The checksum would refuse any damage, so each mutant is sealed anew. Its code is never run.
#[test]
fn module_indexes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.dnn");
    small_cnn().unwrap().emit("module", &[], &Options::default()).unwrap().save(&path, Form::Short).unwrap();
    let file = std::fs::read(&path).unwrap();
    let index_end = 32 + usize::from_le_bytes(file[16..24].try_into().unwrap());
    let checksum = size_of::<dnnc_file::Digest>();
    let data = &file[index_end.next_multiple_of(64)..file.len() - checksum];
    fuzz_text(1000, &[String::from_utf8(file[32..index_end].to_vec()).unwrap()], |index| {
        let data_start = (32 + index.len()).next_multiple_of(64);
        let lengths = [index.len(), data_start + data.len() + checksum].map(usize::to_le_bytes);
        let mut sealed = [&file[..16], lengths.as_flattened(), index.as_bytes()].concat();
        sealed.resize(data_start, 0);
        sealed.extend(data);
        sealed.extend(dnnc_file::Digest::of(&sealed).0);
        std::fs::write(&path, sealed).unwrap();
        let Ok(module) = CompiledModule::load(&path) else { return false };
        module.write(&mut std::io::sink()).unwrap();
        dnnc::Session::new(Model::load(&path).unwrap(), &Options::default().threads(1)).is_ok()
    });
}

const UOPS: &str = r#".preset i8
.set types.wide, i16
.input 0, "x", "i16", [2, 32]
.output 128, "y", "i16", [32]
.arena 0x100, 4096
#0: NNPU.DMABufLoad {0:0:0:0}, {0:0:0:0}, 0, {0:0:0:0}, 0, 128, 1
#1: NNPU.VAddV {0:32:128:0}, {0:32:0:0}, {0:32:64:0}, 16, 3
.layer "sum", ["add"], 7
.argument 0x100, 16
start: AddIU r1, r0, 1
    LaunchMicroKernel 1, 0, r1, r1
    DependPush 1, 3
    DependPop 1, 3 ; a comment
    LaunchMicroKernel 3, 1, r1, r1
    ret
"#;

/// What assembles must list and encode without loss.
#[test]
fn uop_programs() {
    let assemble = |text: &str| Image::assemble(text, Hardware::F32, Vec::new());
    fuzz_text(5000, &[UOPS.into()], |text| {
        let Ok(image) = assemble(text) else { return false };
        assert_eq!(assemble(&image.listing()).unwrap().listing(), image.listing());
        let code = image.program.encode();
        assert_eq!(Program::decode(&code).unwrap().encode(), code);
        true
    });
}

#[test]
fn hardware_descriptions() {
    fuzz_text(2000, &[Hardware::F32, Hardware::I8].map(|preset| preset.to_toml()), |text| {
        Hardware::parse(text)
            .inspect(|read| assert_eq!(Hardware::parse(&read.to_toml()).unwrap(), *read))
            .is_ok()
    });
}
