//! Models that are built in code.

use dnnc::{DType, GraphBuilder, Result, Tensor};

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
