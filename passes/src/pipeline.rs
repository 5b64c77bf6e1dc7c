//! The passes that take a module from `graph` to planned loops, in order.

use dnnc_ir::{PassCall, define_enum, define_pass};

use crate::bufferize::Bufferize;
use crate::fold::FoldConstants;
use crate::fuse::Fuse;
use crate::lower::LowerKernels;
use crate::plan::PlanMemory;
use crate::schedule::ScheduleKernels;
use crate::simplify::Simplify;
use crate::train::{OrderUpdates, UpdateSchedule};
use crate::{RuleOptions, TargetOptions};

define_enum! {
    /// A level of the IR.
    #[non_exhaustive]
    pub enum Level {
        /// What the network computes, simplified.
        Graph = "graph",
        /// Scheduled kernels of structured ops.
        Tensor = "tensor",
        /// Loops on buffers in one arena.
        Loop = "loop",
        /// Transfers and tile operations on an accelerator. Only some targets have it.
        Accel = "accel",
    }
}

impl Level {
    /// No pipeline goes further, so stopping here runs all of any.
    pub const LAST: Self = Self::Accel;
}

define_pass! {
    /// The options of a target's whole pipeline.
    #[non_exhaustive]
    pub struct PipelineOptions = "pipeline" {
        /// The level to stop at.
        until: Level = Level::LAST,
        /// When a training step updates its state: normal or immediate.
        updates: UpdateSchedule = UpdateSchedule::Immediate,
        ..hardware: TargetOptions,
        ..rules: RuleOptions,
    }
}

impl PipelineOptions {
    /// The same options, with another level to stop at.
    #[must_use]
    pub fn stopping_at(&self, until: Level) -> Self {
        Self { until, ..self.clone() }
    }
}

/// The shared pipeline for a target. Each pass leaves alone what is already below its level.
pub fn pipeline(target: &str, options: &PipelineOptions) -> Vec<PassCall> {
    let PipelineOptions { until, updates, hardware, rules } = options.clone();
    let target = target.to_string();
    let simplify =
        Simplify { target: Some(target.clone()), hardware: hardware.clone(), rules: rules.clone() };
    let fuse = Fuse { target: target.clone(), hardware: hardware.clone(), rules };
    let mut calls = vec![PassCall::named("canonicalize")];
    if options.rules.optimize {
        calls.extend([PassCall::named("cse"), simplify.into()]);
    }
    if until >= Level::Tensor {
        calls.extend([
            fuse.into(),
            // Updates move only now, so that either schedule has the same kernels, and the same rounding.
            OrderUpdates { schedule: updates }.into(),
            LowerKernels { target: Some(target.clone()), hardware: hardware.clone() }.into(),
            ScheduleKernels { target, hardware }.into(),
        ]);
        // Kernels that share a weight, as the steps of a recurrent layer do, must share its packed form.
        calls.push(PassCall::named("cse"));
    }
    calls.push(FoldConstants.into());
    if until >= Level::Loop {
        calls.extend([Bufferize::default().into(), PlanMemory.into()]);
    }
    calls
}
