//! Builds a small CNN, shows what each level of the compiler makes of it, runs it and checks the result.

use std::time::Duration;

use dnnc::ops::Conv;
use dnnc::{Bench, DType, Expr, Form, GraphBuilder, Model, Options, Result, Session, Tensor};

const IMAGE: [usize; 4] = [1, 3, 32, 32];

fn main() -> Result {
    let (model, options) = (network()?, Options::default());

    for (level, start, summary) in [
        ("graph", "graph.conv", "what the network computes, with batch norm folded into the weights"),
        ("tensor", "tensor.kernel", "fused kernels, with their layouts and schedules"),
        ("loop", "loop.for", "loops and vectors, on buffers in one arena"),
        ("llvm", "call <", "what LLVM turns into machine code"),
    ] {
        println!("== {level}: {summary}");
        excerpt(&model.clone().emit(level, &[], &options)?.text(Form::Outline), start);
    }

    let report = model.clone().inspect(&[], &options)?;
    println!("== {} kernels, in an arena of {} bytes", report.kernels.len(), report.arena_bytes);
    for kernel in &report.kernels {
        println!("{} ({}): {}", kernel.name, kernel.nodes.join(", "), kernel.algorithm);
        kernel.schedules.iter().for_each(|schedule| println!("    {schedule}"));
    }

    let image = Tensor::from_fn(DType::F32, &IMAGE, |position| (position as f32 * 0.01).sin().into())?;
    let inputs = [("image", &image)];
    let session = Session::new(model.clone(), &options)?;
    let timing = session.bench(&inputs, Bench::new(Duration::from_millis(200)))?;
    println!("\n== compiled in {:.0?}; a run takes {:.3} ms", timing.compile, timing.times.run.median_ms);
    println!("{:.3?}", session.run(&inputs)?["probabilities"].as_slice::<f32>()?);

    let checked = model.check(&inputs, &options)?;
    let error = checked.comparisons.iter().map(|comparison| comparison.error).fold(0.0, f64::max);
    println!("\n== every kernel and the output match the interpreter, within {error:.1e}");
    Ok(())
}

/// A stem, a residual block and a classifier.
fn network() -> Result<Model> {
    let builder = GraphBuilder::new();
    let image = builder.input("image", DType::F32, &IMAGE)?;
    let stem = layer(&builder, "stem", image, 1)?.relu()?;
    builder.node("pool");
    let pooled = stem.max_pool(&[2, 2], &[2, 2])?;
    let inner = layer(&builder, "block.1", pooled, 2)?.relu()?;
    let block = (layer(&builder, "block.2", inner, 3)? + pooled)?.relu()?;
    builder.node("classifier");
    let scores = block.mean(&[2, 3])?.merge(1..4)?.matmul(builder.random(&[32, 10], 0)?)?;
    builder.build(&[("probabilities", scores.softmax(1)?)])
}

/// A 3×3 convolution to 32 channels, and a batch norm.
fn layer<'b>(builder: &'b GraphBuilder, name: &str, x: Expr<'b>, seed: u32) -> Result<Expr<'b>> {
    builder.node(name);
    let random = |shape: &[usize], part: u32| builder.random(shape, 10 * seed + part);
    let weight = (random(&[32, x.size(1)?, 3, 3], 0)? * 0.1)?;
    let [gain, shift, mean, deviation] = [1, 2, 3, 4].map(|part| random(&[32], part));
    let features = x.conv(weight, Conv { pads: vec![1; 4], ..Conv::default() })?;
    Ok(features.batch_norm([gain?, shift?], [mean?, deviation?.exp()?], 1e-5)?)
}

/// Prints a few lines of a listing, from the first that holds `start`, leaving out mere data.
fn excerpt(text: &str, start: &str) {
    const LINES: usize = 10;
    const WIDTH: usize = 118;
    let lines = text.lines().skip_while(|line| !line.contains(start));
    for line in lines.filter(|line| !line.contains(".constant") && !line.is_empty()).take(LINES) {
        let shown: String = line.chars().take(WIDTH).collect();
        println!("{shown}{}", if shown.len() < line.len() { "…" } else { "" });
    }
    println!("… ({} lines in all)\n", text.lines().count());
}
