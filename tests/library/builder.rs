//! Models that are built in code.

use dnnc::train::Loss;
use dnnc::{DType, GraphBuilder, Options, Result, Tensor};

use crate::each_target;

#[test]
fn a_named_node_can_be_kept() -> Result {
    let builder = GraphBuilder::new();
    let x = builder.input("x", DType::F32, &[3])?;
    builder.node("shifted");
    let shifted = ((x * 2.0)? - 3.0)?;
    builder.node("rectified");
    let model = builder.build(&[("y", shifted.relu()?)])?;
    for options in each_target() {
        let x = Tensor::from_slice(&[3], &[1.0f32, 2.0, 3.0])?;
        let outputs = model.clone().run(&[("x", &x)], &options.keep("shifted"))?;
        assert_eq!(outputs["y"].as_slice::<f32>()?, [0.0, 1.0, 3.0]);
        assert_eq!(outputs["shifted"].as_slice::<f32>()?, [-1.0, 1.0, 3.0]);
    }
    Ok(())
}

#[test]
fn mistakes_are_errors_that_name_the_node() -> Result {
    let (builder, other) = (GraphBuilder::new(), GraphBuilder::new());
    let (x, foreign) = (builder.input("x", DType::F32, &[2])?, other.input("x", DType::F32, &[2])?);
    builder.node("sum");
    let longer = builder.input("x", DType::F32, &[3])?;
    let message = |result: Result<_, dnnc::Diagnostic>| result.map(drop).unwrap_err().to_string();
    assert_eq!(message(x + longer), "node 'sum': 'graph.add' cannot broadcast the shapes [2] and [3]");
    assert_eq!(message(x + foreign), "node 'sum': uses a value of another graph");
    assert_eq!(builder.build(&[("y", x)]).err().unwrap().to_string(), "'func.func' has two inputs named 'x'");
    Ok(())
}

#[test]
fn no_output_hides_another_of_its_name() -> Result {
    let builder = GraphBuilder::new();
    let x = builder.input("x", DType::F32, &[])?;
    builder.node("x");
    let y = x.exp()?;
    let error = builder.build(&[("y", y), ("y", x)]).unwrap_err().to_string();
    assert!(error.ends_with("two different outputs are named 'y'"), "{error}");

    let (model, one) = (builder.build(&[("y", y), ("y", y)])?, Tensor::from_slice(&[], &[1.0f32])?);
    let keeping = Options::default().keep("x");
    let error = model.gradients(&[("x", &one)], None, &Loss::Sum.into(), &keeping).unwrap_err();
    assert_eq!(error.to_string(), "'x' cannot be kept, since its gradient has that name");
    Ok(())
}
