//! The passes that take a module from `graph` to planned loops, in order.

use dnnc_ir::{PassCall, define_enum, define_pass};

use crate::TargetOptions;
use crate::bufferize::Bufferize;
use crate::fold::FoldConstants;
use crate::fuse::Fuse;
use crate::lower::LowerKernels;
use crate::plan::PlanMemory;
use crate::schedule::ScheduleKernels;
use crate::simplify::Simplify;

define_enum! {
    /// A level of the IR.
    pub enum Level {
        /// What the network computes, simplified.
        Graph = "graph",
        /// Scheduled kernels of structured ops.
        Tensor = "tensor",
        /// Loops on buffers in one arena.
        Loop = "loop",
    }
}

define_pass! {
    /// The options of a target's whole pipeline.
    pub struct PipelineOptions = "pipeline" {
        /// An LLVM CPU name; by default this machine's.
        cpu: Option<String> = None,
        /// How many threads to schedule for; by default, the cores that this process may use.
        threads: Option<usize> = None,
        /// A file of results from `dnnc tune`, to follow.
        tuning: Option<String> = None,
        /// Whether to apply the optional rewrite rules.
        optimize: bool = true,
        /// Rules to leave out.
        disable_rule: Vec<String> = Vec::new(),
        /// Leaves out the rules that change rounding by more than reordering a sum does.
        strict_math: bool = false,
        /// The level to stop at.
        until: Level = Level::Loop,
    }
}

impl PipelineOptions {
    /// The options that describe the hardware.
    pub fn target_options(&self) -> TargetOptions {
        TargetOptions { cpu: self.cpu.clone(), threads: self.threads, tuning: self.tuning.clone() }
    }
}

/// The shared pipeline for a target. Each pass leaves alone what is already below its level.
pub fn pipeline(target: &str, options: &PipelineOptions) -> Vec<PassCall> {
    let PipelineOptions { cpu, threads, tuning, optimize, disable_rule, strict_math, until } =
        options.clone();
    let target = target.to_string();
    let simplify = Simplify { disable_rule: disable_rule.clone(), strict_math };
    let fuse = Fuse {
        target: target.clone(),
        cpu: cpu.clone(),
        threads,
        tuning: tuning.clone(),
        optimize,
        disable_rule,
        strict_math,
    };
    let mut calls = vec![PassCall::named("canonicalize")];
    if optimize {
        calls.extend([PassCall::named("cse"), simplify.into()]);
    }
    if until >= Level::Tensor {
        calls.extend([
            fuse.into(),
            LowerKernels.into(),
            ScheduleKernels { target, cpu, threads, tuning }.into(),
        ]);
        // Kernels that share a weight, as the steps of a recurrent layer do, must share its packed form.
        calls.push(PassCall::named("cse"));
    }
    calls.push(FoldConstants.into());
    if until >= Level::Loop {
        calls.extend([Bufferize.into(), PlanMemory.into()]);
    }
    calls
}
