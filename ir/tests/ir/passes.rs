//! Options, pipelines, the pass manager and the pattern driver.

use dnnc_ir::transforms::{self, Canonicalize, Canonicalizer, Cse};
use dnnc_ir::{AttributeValue, Convergence, DType, Module, OpRef, Pass, PassCall, PassManager, PassOptions};
use dnnc_ir::{
    PassRegistry, Registry, Result, Rewrite, Scalar, Verdict, attach, define_pass, rewrite_greedily,
};

use crate::{Holder, read, registry};

define_pass! {
    /// Erases the last op of the first function.
    pub struct Break = "break" {
        /// A number.
        tile_size: usize = 3,
        /// A flag.
        fast: bool = false,
        /// A string.
        cpu: Option<String> = None,
        /// Strings.
        rules: Vec<String> = Vec::new(),
        /// Lists of numbers.
        blocks: Vec<Vec<i64>> = Vec::new(),
        /// A float.
        ratio: Scalar = 0.5.into(),
        /// A type.
        dtype: DType = DType::F32,
    }
}

impl Pass for Break {
    fn run(&self, module: &mut Module, _: &Registry) -> Result {
        let function = module.ops(module.body()).next().unwrap();
        module.erase(module.last_op(function.body()).unwrap().id());
        Ok(())
    }
}

fn options(text: &str) -> Verdict<Break> {
    Break::from_attributes(&PassCall::with_options("break", text)?.options)
}

fn passes() -> PassRegistry {
    let mut passes = PassRegistry::default();
    transforms::register(&mut passes);
    passes.add::<Break>();
    passes.add_pipeline("clean", "Cleans.", |options| {
        let max_rewrites = Some(Break::from_attributes(options)?.tile_size);
        Ok(vec![Canonicalizer { max_rewrites }.into(), Cse.into()])
    });
    passes.add_pipeline("endless", "Never ends.", |_| Ok(vec![PassCall::named("endless")]));
    passes
}

fn manager(pipeline: &str) -> Verdict<PassManager> {
    PassManager::new(&passes(), &PassCall::parse_pipeline(pipeline)?)
}

#[test]
fn values_are_fitted_to_their_options() {
    let expected = Break {
        tile_size: 8,
        fast: true,
        cpu: Some("x86-64-v3".into()),
        rules: vec!["one".into()],
        blocks: vec![vec![1, -2], vec![]],
        ratio: 0.25.into(),
        dtype: DType::BF16,
    };
    assert_eq!(
        options("tile-size=8 fast cpu=x86-64-v3 rules=one blocks=[1,-2],[] ratio=0.25 dtype=bf16"),
        Ok(expected)
    );
    assert_eq!(options("cpu=486").unwrap().cpu.unwrap(), "486");
    assert_eq!(options("rules=007,\"a, b}\",true,1").unwrap().rules, ["007", "a, b}", "true", "1"]);
    assert_eq!(options("fast=false rules=[]"), Ok(Break::default()));
}

#[test]
fn calls_read_back_from_their_text() {
    for word in ["", "plain", "a b", "true", "12", "1.5", "1e3", "\"{[(,=\n", "é"] {
        let pass = Break {
            cpu: Some(word.into()),
            rules: vec![word.into(); word.len() % 3],
            blocks: vec![vec![1]; word.len() % 3],
            ratio: if word.is_empty() { f32::NAN.into() } else { 1e-9.into() },
            fast: true,
            dtype: DType::U8,
            ..Break::default()
        };
        let text = PassCall::new(&pass).to_string();
        let [call] = &PassCall::parse_pipeline(&text).unwrap()[..] else { panic!("{text} is not one call") };
        assert_eq!(Break::from_attributes(&call.options), Ok(pass), "{text}");
    }
}

#[test]
fn wrong_pipelines_say_why() {
    let wrong = [
        "cse,",
        "cse dce",
        "func.func(cse)",
        "builtin.module(cse",
        "break{fast fast}",
        "break{cpu=}",
        "break{cpu=\"open}",
        "brake",
        "unheard-of",
        "cse{fast}",
        "break{tile-sise=1}",
        "break{other}",
        "break{tile-size=-1}",
        "clean{fast=1}",
        "endless",
    ];
    insta::assert_snapshot!(wrong.map(|text| manager(text).err().unwrap()).join("\n"));
    assert!(manager(&"builtin.module(".repeat(100_000)).is_err());
    assert!(options(&format!("blocks={}", "[".repeat(100_000))).is_err());
}

#[test]
fn the_manager_expands_reports_and_verifies() {
    let manager = manager("clean{tile-size=5},break,dce").unwrap();
    let calls: Vec<String> = manager.calls().map(PassCall::to_string).collect();
    assert_eq!(calls, ["canonicalize{max-rewrites=5}", "cse", "break", "dce"]);

    let (mut module, mut seen) = (read("func.func @f() { func.return }").unwrap(), Vec::new());
    let outcome = manager.run_observed(&mut module, &registry(), |report| seen.push(report.name.to_string()));
    assert_eq!(seen, ["canonicalize", "cse", "break"]);
    assert_eq!(outcome.unwrap_err().notes[0].1, "pass 'break' made this invalid IR, which is a bug");
}

const COUNTER: &str = "func.func @f() -> f32 { %0 = test.holder {value = 5} : f32 func.return %0 }";

fn set_value(value: i64) -> Rewrite {
    Rewrite::new(move |rewriter| {
        let types = rewriter.root().module().types(rewriter.root().results());
        let new = rewriter.build(|builder| {
            let op = builder.declared(Holder { value: value.to_attribute() }, &[], &types, &[]);
            Ok(builder.module.op(op).result())
        })?;
        rewriter.replace(&[new])
    })
}

#[test]
fn new_ops_are_rewritten_up_to_the_limit() {
    let count_down = |op: OpRef<'_>| {
        let value = i64::from_attribute(&op.get::<Holder>()?.value).ok()?;
        (value > 0).then(|| set_value(value - 1))
    };
    for (limit, left) in [(3, 2), (5, 0), (6, 0)] {
        let mut module = read(COUNTER).unwrap();
        let convergence = rewrite_greedily(&mut module, &[&count_down], limit).unwrap();
        assert_eq!(convergence == Convergence::Reached, left == 0);
        assert!(module.to_string().contains(&format!("{{value = {left}}}")));
    }
}

#[test]
fn a_replacement_keeps_the_type() {
    let mut module =
        read("func.func @f(%x: i8) -> f32 { %0 = test.holder %x {value = 5} : f32 func.return %0 }").unwrap();
    let forward = |op: OpRef<'_>| op.is::<Holder>().then(|| Rewrite::forward(op.operands()[0]));
    let error = rewrite_greedily(&mut module, &[&forward], 1).unwrap_err();
    assert!(error.message.contains("has results (f32), but needs (i8)"), "{error}");
}

impl Canonicalize for Holder {
    fn canonicalize(&self, _: OpRef<'_>) -> Option<Rewrite> {
        Some(set_value(0))
    }
}

#[test]
fn rules_that_never_end_are_an_error() {
    let mut registry = registry();
    attach!(registry, dyn Canonicalize: Holder);
    let error = Canonicalizer::default().run(&mut read(COUNTER).unwrap(), &registry).unwrap_err();
    assert!(error.message.contains("some rules undo each other"), "{error}");
}
