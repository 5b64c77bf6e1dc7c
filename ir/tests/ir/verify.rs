//! Faults that only a pass can make, since the parser refuses them first.

use dnnc_ir::func::{self, Func, Return};
use dnnc_ir::{Builder, DType, InsertionPoint, MAX_NESTING, Module, OpId, Registry, Result, Type, verify};

use crate::{End, Nest, read, registry};

const TEXT: &str = "
    func.func @f() {
      %0 = test.holder {value = 0} : f32
      test.holder %0 {value = 1}
      test.nest { test.end }
      func.return
    }";

fn fault_after(edit: impl FnOnce(&mut Module, &[OpId])) -> String {
    let mut module = read(TEXT).unwrap();
    let ops: Vec<OpId> = module.walk(module.body()).map(|op| op.id()).collect();
    edit(&mut module, &ops);
    assert!(module.to_string().starts_with("func.func @f"));
    verify(&module, &registry()).unwrap_err().message
}

#[test]
fn a_value_is_defined_before_its_use_and_in_scope() {
    let expected = "'test.holder' uses operand 0 where it is not defined";
    assert_eq!(fault_after(|module, ops| module.move_op(ops[1], InsertionPoint::Before(ops[3]))), expected);
    let hide = |module: &mut Module, ops: &[OpId]| {
        module.move_op(ops[1], InsertionPoint::Before(ops[4]));
        module.move_op(ops[2], InsertionPoint::Before(ops[5]));
    };
    assert_eq!(fault_after(hide), expected);
}

#[test]
fn ops_are_registered() {
    let error = verify(&read(TEXT).unwrap(), &Registry::default()).unwrap_err();
    assert_eq!(error.message, "'test.holder' belongs to no registered dialect");
}

#[test]
fn types_are_within_limits() {
    let fault = fault_after(|module, ops| {
        module.add_argument(module.op(ops[3]).body(), Type::Vector(DType::F32, 0));
    });
    assert_eq!(fault, "'test.nest' defines a vector<0xf32>: a vector has 1 to 4096 lanes, not 0");
}

#[test]
fn nesting_is_limited() {
    fn nest(builder: &mut Builder<'_>, depth: usize) -> Result {
        let region = builder.region(&[], |builder, _| {
            if depth > 1 {
                nest(builder, depth - 1)?;
            }
            builder.inferred(End, &[]).map(drop)
        })?;
        builder.declared(Nest, &[], &[], &[region]);
        Ok(())
    }
    let fault = fault_after(|module, ops| nest(&mut Builder::before(module, ops[5]), MAX_NESTING).unwrap());
    assert_eq!(fault, "'test.nest' nests regions more than 128 deep");
}

#[test]
fn lookup_follows_renaming_and_erasing() {
    let mut module = read(TEXT).unwrap();
    let function = func::lookup(&module, "f").unwrap().id();
    module.set_operator(function, Func::new("g", Vec::new(), Vec::new()));
    assert!(func::lookup(&module, "f").is_none());
    assert!(module.last_op(func::lookup(&module, "g").unwrap().body()).unwrap().is::<Return>());
    module.erase(function);
    assert!(func::lookup(&module, "g").is_none());
}

#[test]
fn a_long_chain_of_calls_needs_no_stack() {
    const COUNT: usize = 20_000;
    let function =
        |n| format!("func.func @f{n}() {{ func.call {{callee = @f{}}} func.return }}\n", (n + 1) % COUNT);
    let error = read(&(0..COUNT).map(function).collect::<String>()).unwrap_err();
    assert_eq!(error.message, "'func.call' calls @f0 recursively");
}
