//! Generated programs must give the interpreter's results at every level, however they are compiled.
//!
//! `DNNC_SEEDS=100..5000` chooses the programs, and `make soak` runs many. A failure prints its seed and its IR.

mod erratic;
mod fussy;
mod program;
mod steps;

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use dnnc_dialects::interp;
use dnnc_dialects::tensor::BlockShape;
use dnnc_ir::{Module, PassCall, Tensor, Verdict};
use dnnc_passes::cpu::CpuTarget;
use dnnc_passes::{PipelineOptions, RuleOptions, Sparse};
use fastrand::Rng;

use self::erratic::Erratic;
use self::program::Program;
use crate::oracle::Expected;
use crate::stages::{Compiler, cpu};

/// The seeds that run by default.
const QUICK: Range<u64> = 0..60;
/// How the errors of a program that indexes out of range or divides by zero read.
const FAULTS: [&str; 3] = ["out of range for an axis", "division by zero", "divides by zero"];
/// How the errors for schedules that verify, but do not suit the rest of their kernel, read.
const REFUSALS: [&str; 2] = ["cannot share the loop", "cannot keep partial results"];

#[test]
fn planned_kernels_match_the_interpreter() {
    for_each_seed(|trial| {
        let mut target = cpu(trial.rng.choice([16, 32, 64]).unwrap(), trial.threads);
        if trial.rng.bool() {
            // Small tensors then meet the tiling that large ones get.
            target = CpuTarget { l1_bytes: 1 << 10, l2_bytes: 8 << 10, l3_bytes: 64 << 10, ..target };
        }
        trial.notes = format!("{target:?}");
        trial.run(&Compiler::new(target), |_, _| Ok(()))
    });
}

#[test]
fn any_kernels_layouts_and_schedules_match_the_interpreter() {
    for_each_seed(|trial| {
        // With several softmaxes, most draws share a loop that cannot be shared.
        for _ in 0..200 {
            let mut rng = trial.rng.fork();
            let outcome = trial.run(&Compiler::new(Erratic(rng.u64(..))), |compiler, module| {
                erratic::scramble(module, &mut rng);
                compiler.run_passes(module, &[PassCall::named("lower-kernels")])
            });
            if !outcome.as_ref().is_err_and(|error| REFUSALS.iter().any(|refusal| error.contains(refusal))) {
                return outcome;
            }
        }
        Err("every schedule was refused".into())
    });
}

#[test]
fn any_partition_matches_the_interpreter() {
    for_each_seed(|trial| fussy::check(&trial.program, trial.rng.u64(..)));
}

/// The tests above are only as good as the programs and the bounds.
#[test]
fn programs_have_every_op_and_sharp_bounds() {
    let (registry, seeds) = (dnnc::registry(), 0..1500);
    let ops = registry.dialects().flat_map(|dialect| dialect.ops());
    let mut missing: BTreeSet<&str> =
        ops.map(|op| op.name).filter(|name| name.starts_with("graph.")).collect();
    for Program { module, .. } in seeds.map(Program::generate) {
        module.walk(module.body()).for_each(|op| _ = missing.remove(op.name()));
    }
    assert!(missing.is_empty(), "no program has {missing:?}");
    let is_sharp = |seed: &u64| Trial::new(*seed).expected.is_ok_and(|expected| expected.sharpness() > 0.5);
    let sharp = (0..200).filter(is_sharp).count();
    assert!(sharp >= 160, "only {sharp} of 200 programs have sharp bounds on most of their results");
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("DNNC_SEEDS") else { return QUICK };
    let bounds = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    bounds.filter(|seeds| !seeds.is_empty()).expect("DNNC_SEEDS is a range such as 100..5000")
}

fn for_each_seed(test: impl Fn(&mut Trial) -> Verdict) {
    let fails = |&seed: &u64| {
        let mut trial = Trial::new(seed);
        let outcome = catch_unwind(AssertUnwindSafe(|| test(&mut trial))).unwrap_or(Err("panicked".into()));
        let Trial { program, options, notes, kernels, .. } = &trial;
        let report = |error| {
            eprintln!("seed {seed}: {error}\n{options:?}\n{notes}\n{}\n{kernels}", program.module);
        };
        outcome.map_err(report).is_err()
    };
    let failed: Vec<u64> = seeds().filter(fails).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}; DNNC_SEEDS=7..8 runs only seed 7");
}

/// A program, and how to compile it.
struct Trial {
    rng: Rng,
    program: Program,
    /// An error, if the program must stop with one.
    expected: Verdict<Expected>,
    options: PipelineOptions,
    threads: usize,
    /// For the report of a failure: the target, and the last form of the program before loops.
    notes: String,
    kernels: Module,
}

impl Trial {
    fn new(seed: u64) -> Self {
        let (program, mut rng, registry) = (Program::generate(seed), Rng::with_seed(!seed), dnnc::registry());
        let expect = |strict_math| Expected::of(&registry, &program.module, &program.inputs, strict_math);
        let (mut strict_math, mut expected) = (false, expect(false));
        if expected.as_ref().is_ok_and(|expected| !expected.is_finite) || rng.u8(..8) == 0 {
            (strict_math, expected) = (true, expect(true));
        }
        let optional = dnnc_passes::rules().filter(|rule| rule.optional);
        let disable_rule = optional.filter(|_| rng.u8(..25) == 0).map(|rule| rule.name.to_string()).collect();
        let mut rules =
            RuleOptions { optimize: rng.u8(..6) > 0, strict_math, disable_rule, ..Default::default() };
        if program.is_pruned && !strict_math && rng.u8(..4) > 0 {
            let [rows, columns] = [0, 1].map(|_| rng.choice([1, 1, 2, 3, 4, 5, 8, 16]).unwrap());
            (rules.sparse, rules.sparsity_threshold) =
                (Sparse::Forced(BlockShape { rows, columns }), Some(0.0.into()));
            rules.disable_rule.retain(|name| name != "sparse");
        }
        let options = PipelineOptions { rules, ..Default::default() };
        let threads = rng.usize(1..=3);
        Self { rng, program, expected, options, threads, notes: String::new(), kernels: Module::default() }
    }

    /// Compiles the program and checks it at each level. `meddle` gets it just before it is scheduled.
    fn run(
        &mut self,
        compiler: &Compiler,
        mut meddle: impl FnMut(&Compiler, &mut Module) -> Verdict,
    ) -> Verdict {
        let mut module = self.program.module.clone();
        for call in dnnc_passes::pipeline("host", &self.options) {
            if call.name == "schedule" {
                meddle(compiler, &mut module)?;
            }
            if call.name != "plan-memory" {
                self.kernels = module.clone();
            }
            if let Err(error) = compiler.run_passes(&mut module, std::slice::from_ref(&call)) {
                return self.check(&call.name, Err(error));
            }
        }
        let inputs = &self.program.inputs;
        for (level, module) in [("the tensor level", &self.kernels), ("the loop level", &module)] {
            self.check(
                level,
                interp::run(&compiler.registry, module, inputs).map_err(|error| error.to_string()),
            )?;
        }
        self.check("machine code", compiler.execute(&module, self.threads, inputs))
    }

    fn check(&self, stage: &str, outcome: Verdict<Vec<Tensor>>) -> Verdict {
        let verdict = match (&self.expected, outcome) {
            (Ok(expected), Ok(found)) => expected.check(&found),
            (Err(fault), Ok(_)) => Err(format!("gives a result, but the interpreter says: {fault}")),
            (Err(_), Err(error)) if FAULTS.iter().any(|fault| error.contains(fault)) => Ok(()),
            (_, Err(error)) => Err(error),
        };
        verdict.map_err(|cause| format!("{stage}: {cause}"))
    }
}
