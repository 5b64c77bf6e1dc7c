//! Makes a failing program small, and writes it as a lit test.

use std::collections::HashMap;

use dnnc_dialects::graph::Constant;
use dnnc_dialects::interp;
use dnnc_ir::func::{self, Func};
use dnnc_ir::{Builder, InsertionPoint, Module, OpRef, Tensor, Value, ValueMap};

use super::program::Program;

/// A program of which no part, and no variant with one op less, still `fails`.
pub fn shrink(mut program: Program, fails: impl Fn(&Program) -> bool) -> Program {
    while let Some(smaller) = variants(&program).into_iter().find(&fails) {
        program = smaller;
    }
    program
}

fn computations(module: &Module) -> impl Iterator<Item = OpRef<'_>> {
    let ops = module.ops(func::entry(module).unwrap().0.body());
    ops.filter(|op| !op.operands().is_empty() && !op.is::<func::Return>())
}

fn size(Program { module, .. }: &Program) -> (usize, usize) {
    (computations(module).count(), module.yielded(func::entry(module).unwrap().0.body()).len())
}

/// The smaller programs, smallest first: one value alone, an output less, or a value given as an input.
fn variants(program: &Program) -> Vec<Program> {
    let module = &program.module;
    let (outputs, known) = (module.yielded(func::entry(module).unwrap().0.body()), values(program));
    let without = |at: usize| [&outputs[..at], &outputs[at + 1..]].concat();
    let results = || computations(module).map(OpRef::result);

    let alone = results().map(|value| (vec![value], None));
    let fewer = (0..outputs.len()).filter(|_| outputs.len() > 1).map(|at| (without(at), None));
    let given =
        results().filter(|value| known.contains_key(value)).map(|value| (outputs.to_vec(), Some(value)));
    let all =
        alone.chain(fewer).chain(given).map(|(outputs, given)| extract(program, &known, &outputs, given));
    let mut smaller: Vec<Program> = all.filter(|variant| size(variant) < size(program)).collect();
    smaller.sort_by_key(size);
    smaller
}

/// Every value, up to the first op that fails.
fn values(Program { module, inputs, .. }: &Program) -> HashMap<Value, Tensor> {
    let (registry, body) = (dnnc::registry(), func::entry(module).unwrap().0.body());
    let mut values: HashMap<Value, Tensor> =
        module.arguments(body).iter().copied().zip(inputs.clone()).collect();
    for op in module.ops(body).filter(|op| !op.is::<func::Return>()) {
        let operands: Vec<Tensor> = op.operands().iter().map(|operand| values[operand].clone()).collect();
        let Ok(results) = interp::evaluate(&registry, module, op.id(), &operands) else { break };
        values.extend(op.results().iter().copied().zip(results));
    }
    values
}

/// What `outputs` need of a program, if `given` is an input.
fn extract(
    program: &Program,
    known: &HashMap<Value, Tensor>,
    outputs: &[Value],
    given: Option<Value>,
) -> Program {
    let source = &program.module;
    let old = func::entry(source).unwrap().0.body();
    let (mut needed, mut ops) = (outputs.to_vec(), Vec::new());
    for op in source.op_ids(old).into_iter().rev().map(|op| source.op(op)) {
        if op.results().iter().any(|result| needed.contains(result) && given != Some(*result)) {
            needed.extend(op.operands());
            ops.push(op.id());
        }
    }

    let (mut module, mut copies, mut inputs) = (Module::default(), ValueMap::default(), Vec::new());
    let body = module.new_region(&[]);
    for value in source.arguments(old).iter().copied().chain(given).filter(|value| needed.contains(value)) {
        copies.insert(value, module.add_argument(body, source.ty(value).clone()));
        inputs.push(known[&value].clone());
    }
    for op in ops.into_iter().rev() {
        module.copy_from(source, op, InsertionPoint::End(body), &mut copies);
    }
    let outputs: Vec<Value> = outputs.iter().map(|output| copies[output]).collect();
    Program::new(module, body, &outputs, inputs, program.is_pruned)
}

/// A lit test that checks a module on the inputs of a program, with these flags of `dnnc run`.
pub fn lit_test(heading: &str, module: &Module, inputs: &[Tensor], flags: &str) -> String {
    let heading: String = heading.lines().map(|line| format!("// {line}\n")).collect();
    let (make, give) = match inputs {
        [] => ("", ""),
        _ => ("// RUN: dnnc run %t/inputs.mlir --target interp -o %t/inputs.npz\n", " -i %t/inputs.npz"),
    };
    format!(
        "{heading}// RUN: split-file %s %t\n{make}// RUN: dnnc run %t/model.mlir{give} --check {flags}\n\n\
         //--- model.mlir\n{module}\n//--- inputs.mlir\n{}",
        source_of(inputs)
    )
}

/// A model whose outputs are these inputs of another.
fn source_of(inputs: &[Tensor]) -> Module {
    let mut module = Module::default();
    let (top, body) = (module.body(), module.new_region(&[]));
    let mut b = Builder::at_end(&mut module, body);
    let values: Vec<Value> =
        inputs.iter().map(|input| b.op(Constant::from(input.clone()), &[]).unwrap()).collect();
    b.inferred(func::Return, &values).unwrap();
    let main = Func::new(func::MAIN, Vec::new(), module.types(&values));
    let output_names = (0..inputs.len()).map(|at| main.input_name(at)).collect();
    Builder::at_end(&mut module, top).declared(Func { output_names, ..main }, &[], &[], &[body]);
    module
}

#[test]
fn a_failure_shrinks_to_its_op_and_its_lit_test_has_its_inputs() {
    let has_product = |program: &Program| computations(&program.module).any(|op| op.name() == "graph.matmul");
    let failing = (0..).map(Program::generate).filter(|program| size(program).0 > 5 && has_product(program));
    for small in failing.take(5).map(|program| shrink(program, has_product)) {
        assert_eq!(size(&small), (1, 1), "{}", small.module);
        let test = lit_test("a product", &small.module, &small.inputs, "");
        let (model, inputs) = test.split_once("//--- inputs.mlir").unwrap();
        let options = dnnc::Options::default().target("interp");
        let inputs = dnnc::Model::from_text(inputs).unwrap().run(&[], &options).unwrap();
        assert!(inputs.iter().map(|(_, input)| input.bytes()).eq(small.inputs.iter().map(Tensor::bytes)));
        dnnc::Model::from_text(model).unwrap().run(&Vec::from_iter(inputs.iter()), &options).unwrap();
    }
}
