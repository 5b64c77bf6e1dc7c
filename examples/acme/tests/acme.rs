//! The extension as its users would use it.

use std::fs;
use std::path::Path;

use dnnc::ops::Conv;
use dnnc::{DType, Form, GraphBuilder, Model, Options, Result, Subject, Tensor};

fn wave(shape: &[usize]) -> Result<Tensor> {
    Ok(Tensor::from_fn(DType::F32, shape, |at| (2.0 * (at as f32 * 0.7).sin()).into())?)
}

/// A field of a protocol buffer, of under 128 bytes.
fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
    let contents = parts.concat();
    [&[number << 3 | 2, contents.len() as u8], &contents[..]].concat()
}

/// `y = com.acme.Swish<beta = 2>(x)`, on 20 floats.
fn onnx_file() -> Vec<u8> {
    let beta = field(5, &[&field(1, &[b"beta"]), &[0x15], &2.0f32.to_le_bytes(), &[0xa0, 1, 1]]);
    let ends = [field(1, &[b"x"]), field(2, &[b"y"])].concat();
    let node = field(1, &[&ends, &field(4, &[b"Swish"]), &field(7, &[b"com.acme"]), &beta]);
    let ty = field(2, &[&field(1, &[&[8, 1], &field(2, &[&field(1, &[&[8, 20]])])])]);
    let graph = field(7, &[&node, &field(11, &[&field(1, &[b"x"]), &ty]), &field(12, &[&field(1, &[b"y"])])]);
    [graph, field(8, &[&field(1, &[b"com.acme"]), &[0x10, 1]])].concat()
}

#[test]
fn the_onnx_operator_runs_on_the_device_on_the_host_and_expanded() -> Result {
    assert!(Model::from_onnx(&onnx_file()).is_err(), "the default context is unchanged");
    let (model, x) = (acme::context().read_onnx(&onnx_file())?, wave(&[20])?);
    let expanded = model.clone().transform("acme-expand", &[], &Options::default())?;
    let text = expanded.clone().emit("graph", &[], &Options::default())?.text(Form::Short);
    assert!(!text.contains("acme.swish"), "{text}");
    for (model, target) in
        [(&model, "acme"), (&model, dnnc::targets()[0]), (&model, "interp"), (&expanded, "interp")]
    {
        let outputs = model.clone().run(&[("x", &x)], &Options::default().target(target))?;
        for (x, y) in x.as_slice::<f32>()?.iter().zip(outputs["y"].as_slice::<f32>()?) {
            assert!((y - x / (1.0 + (-2.0 * x).exp())).abs() < 1e-6, "{target} gives {y} for {x}");
        }
        assert_eq!(outputs.report().fallback, None);
    }
    Ok(())
}

fn network() -> Result<Model> {
    let builder = GraphBuilder::with_context(acme::context());
    let image = builder.input("image", DType::F32, &[1, 5, 9, 9])?;
    let padded = Conv { pads: vec![1; 4], ..Conv::default() };
    let features = image.conv((builder.random(&[12, 5, 3, 3], 1)? * 0.2)?, padded)?;
    let pooled = (features * features.sigmoid()?)?.max_pool(&[3, 3], &[2, 2])?;
    let scores = pooled.merge(1..4)?.matmul((builder.random(&[192, 100], 2)? * 0.1)?)?;
    builder.node("softmax");
    builder.build(&[("probabilities", scores.softmax(1)?)])
}

#[test]
fn a_network_runs_on_the_device_but_for_its_softmax() -> Result {
    let (image, options) = (wave(&[1, 5, 9, 9])?, Options::default().target("acme"));
    let checked = network()?.check(&[("image", &image)], &options)?;
    let report = checked.outputs.report();
    let refusals = &report.fallback.as_ref().unwrap().refusals;
    assert_eq!(Vec::from_iter(refusals.iter().map(|refusal| &refusal.op)), ["graph.softmax"]);

    let simulation = report.simulation.as_ref().unwrap();
    assert!(simulation.macs >= 192 * 100 && simulation.utilization() <= 1.0, "{simulation:?}");
    let kernels = checked.comparisons.iter().filter(|each| matches!(each.subject, Subject::Kernel { .. }));
    assert!(kernels.count() >= simulation.layers.len());

    let without_the_rule = network()?.inspect(&[], &options.disable_rule("swish"))?.fallback.refusals;
    assert_eq!(without_the_rule[0].op, "graph.sigmoid");
    Ok(())
}

#[test]
fn the_guide_quotes_this_crate() {
    let read = |path: &str| fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap();
    let unindented = |text: &str| text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let guide = read("../../docs/extending.md");
    let blocks: Vec<&str> =
        guide.split("```rust\n").skip(1).map(|rest| &rest[..rest.find("```").unwrap()]).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        let (path, code) =
            block.strip_prefix("// ").and_then(|rest| rest.split_once('\n')).expect("a block names its file");
        assert!(unindented(&read(path)).contains(&unindented(code)), "{path} does not have:\n{code}");
    }
}
