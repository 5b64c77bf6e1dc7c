//! Sessions: bindings, conversions and errors.

use std::thread;
use std::time::Duration;

use dnnc::{Bench, DType, Error, GraphBuilder, InputError, Model, Options, Outputs, Result, Session, Tensor};

use crate::each_target;
use crate::onnx::{FLOAT, INT64, initializer, input, model, node};

/// `y = relu(x · [[1, -1], [2, 1]])`, for any number of rows.
fn batched() -> Result<Model> {
    model(&[
        input("x", FLOAT, &["batch", "2"]),
        initializer("w", &[2, 2], &[1.0, -1.0, 2.0, 1.0]),
        node("MatMul", &["x", "w"], "product"),
        node("Relu", &["product"], "y"),
    ])
}

/// Rows `[i, 2]`, and what [`batched`] makes of them.
fn rows(batch: usize) -> (Tensor, Tensor) {
    let tensor = |row: fn(f32) -> [f32; 2]| {
        Tensor::from_slice(&[batch, 2], &(0..batch).flat_map(|i| row(i as f32)).collect::<Vec<_>>()).unwrap()
    };
    (tensor(|i| [i, 2.0]), tensor(|i| [i + 4.0, (2.0 - i).max(0.0)]))
}

fn message<T>(result: Result<T>) -> String {
    result.map(drop).unwrap_err().to_string()
}

#[test]
fn a_pipeline_gives_a_model_again() -> Result {
    let (image, options) = (crate::wave(&crate::IMAGE), Options::default());
    let lowered = crate::small_cnn()?.transform("simplify,fuse{threads=1}", &[], &options)?;
    let text =
        lowered.clone().emit("graph", &[], &options.clone().target("interp"))?.text(dnnc::Form::Outline);
    assert!(text.contains("tensor.kernel"), "{text}");
    let [found, expected] =
        [lowered, crate::small_cnn()?].map(|model| model.run(&[("image", &image)], &options));
    crate::assert_matches(&found?["probabilities"], &expected?["probabilities"], "after the pipeline");
    assert!(matches!(crate::small_cnn()?.transform("fuze", &[], &options), Err(dnnc::Error::Option(_))));
    Ok(())
}

#[test]
fn one_session_runs_batches_of_1_3_and_8_from_several_threads() -> Result {
    for options in each_target() {
        let session = &Session::new(batched()?, &options)?;
        thread::scope(|scope| {
            for batch in [1, 3, 8, 3, 1, 8] {
                let (x, y) = rows(batch);
                scope.spawn(move || assert_eq!(session.run(&[("x", &x)]).unwrap()["y"], y));
            }
        });
        // A variant that had been compiled anew would have a time of its own.
        let brief = Bench::new(Duration::ZERO);
        let compile_time = || session.bench(&[("x", &rows(3).0)], brief).map(|timing| timing.compile);
        assert_eq!(compile_time()?, compile_time()?);
    }
    Ok(())
}

#[test]
fn options_fix_a_dimension_and_keep_a_value() -> Result {
    for options in each_target() {
        let session = Session::new(batched()?, &options.dim("batch", 4).keep("product"))?;
        assert_eq!(session.run(&[("x", &rows(4).0)])?["product"].get(7), (-1.0f32).into());
        assert_eq!(
            message(session.run(&[("x", &rows(3).0)])),
            "input 'x' has shape [3, 2], but the model takes [4, 2]"
        );
    }
    Ok(())
}

#[test]
fn inputs_that_decide_a_shape_choose_the_variant() -> Result {
    let parts = [
        input("x", FLOAT, &["3", "2"]),
        input("shape", INT64, &["2"]),
        node("Reshape", &["x", "shape"], "y"),
    ];
    let (x, shape) = (rows(3).0, |sizes: [i64; 2]| Tensor::from_slice(&[2], &sizes).unwrap());
    for options in each_target() {
        let session = Session::new(model(&parts)?, &options)?;
        assert_eq!(session.run(&[("x", &x), ("shape", &shape([1, 6]))])?["y"], x.reshape(&[1, 6])?);
        assert_eq!(session.run(&[("shape", &shape([2, -1])), ("x", &x)])?["y"], x.reshape(&[2, 3])?);

        let fixed = Session::for_inputs(model(&parts)?, &[("shape", &shape([1, 6]))], &options)?;
        let other = fixed.run(&[("x", &x), ("shape", &shape([6, 1]))]);
        assert!(matches!(other, Err(Error::Input(InputError::CompiledIn(name))) if name == "shape"));
    }
    Ok(())
}

#[test]
fn a_default_is_overridden_or_refused_but_never_ignored() -> Result {
    let parts = |size| {
        [
            input("x", FLOAT, &[size]),
            input("b", FLOAT, &["1"]),
            initializer("b", &[1], &[10.0]),
            node("Add", &["x", "b"], "y"),
        ]
    };
    let one = Tensor::from_slice(&[1], &[1.0f32])?;
    let (both, options) = ([("x", &one), ("b", &one)], Options::default());
    let open = Session::new(model(&parts("n"))?, &options)?;
    for (inputs, sum) in [(&both[..1], 11.0), (&both, 2.0), (&both[..1], 11.0)] {
        assert_eq!(open.run(inputs)?["y"].as_slice::<f32>()?, [sum]);
    }
    let fixed = Session::new(model(&parts("1"))?, &options)?;
    assert!(matches!(fixed.run(&both), Err(Error::Input(InputError::CompiledIn(_)))));
    assert_eq!(model(&parts("1"))?.run(&both, &options)?["y"].as_slice::<f32>()?, [2.0]);
    Ok(())
}

#[test]
fn inputs_are_converted_unless_that_loses_them() -> Result {
    let builder = GraphBuilder::new();
    let (data, index) = (builder.input("data", DType::F32, &[2])?, builder.input("index", DType::I32, &[])?);
    builder.node("pick");
    let model = builder.build(&[("y", data.gather(0, index)?)])?;
    let doubles = |second: f64| Tensor::from_slice(&[2], &[0.5, second]).unwrap();
    let long = |index: i64| Tensor::from_slice(&[], &[index]).unwrap();
    for options in each_target() {
        let session = Session::new(model.clone(), &options)?;
        let run = |data: Tensor, index: Tensor| session.run(&[("data", &data), ("index", &index)]);
        let outputs = run(doubles(0.1), long(-1))?;
        assert_eq!(outputs["y"].as_slice::<f32>()?, [0.1]);
        let notes: Vec<String> = outputs.conversions().iter().map(ToString::to_string).collect();
        assert_eq!(
            notes,
            ["input 'data' was converted from f64 to f32", "input 'index' was converted from i64 to i32"]
        );
        assert_eq!(
            message(run(doubles(0.1), long(1 << 32))),
            "input 'index' holds the i64 value 4294967296, which does not fit the model's i32"
        );
        assert!(matches!(run(doubles(1e300), long(0)), Err(Error::Input(InputError::Lossy { .. }))));
        assert!(matches!(
            run(doubles(0.1), long(0).cast(DType::F32)?),
            Err(Error::Input(InputError::WrongType { .. }))
        ));
        assert!(message(run(doubles(0.1), long(2))).starts_with("node 'pick': "));
    }
    Ok(())
}

#[test]
fn outputs_are_reused_unless_they_are_shared() -> Result {
    let (session, mut outputs) = (Session::new(batched()?, &Options::default())?, Outputs::default());
    let (x, y) = rows(3);
    session.run_into(&[("x", &rows(8).0)], &mut outputs)?;
    session.run_into(&[("x", &x)], &mut outputs)?;
    let address = outputs["y"].bytes().as_ptr();
    session.run_into(&[("x", &x)], &mut outputs)?;
    assert_eq!(outputs["y"].bytes().as_ptr(), address);
    let kept = outputs["y"].clone();
    session.run_into(&[("x", &y)], &mut outputs)?;
    assert_eq!(kept, y);
    Ok(())
}

#[test]
fn a_session_with_no_free_dimension_lets_go_of_the_source_weights() -> Result {
    let mut weight = crate::wave(&[64, 64]);
    let builder = GraphBuilder::new();
    let scaled = (builder.constant(weight.clone())? * 2.0)?;
    let model = builder.build(&[("y", builder.input("x", DType::F32, &[1, 64])?.matmul(scaled)?)])?;
    drop(builder);
    assert!(weight.bytes_mut().is_none());
    let _session = Session::new(model, &Options::default())?;
    assert!(weight.bytes_mut().is_some());
    Ok(())
}

#[test]
fn all_unsupported_nodes_are_listed() {
    let text =
        message(model(&[input("x", FLOAT, &["1"]), node("Foo", &["x"], "t"), node("Bar", &["t"], "y")]));
    assert!(text.contains("node 'foo'") && text.contains("node 'bar'"), "{text}");
}
