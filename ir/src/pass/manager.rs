//! Runs a list of passes, verifying the module after each.

use std::time::{Duration, Instant};

use super::registry::Expansion;
use super::{Pass, PassCall, PassRegistry};
use crate::{Location, Module, Registry, Result, Verdict, verify};

/// How deep named pipelines may include one another.
const MAX_DEPTH: usize = 32;

/// What an observer learns after a pass. The module has not been verified yet, so that a faulty one can be shown.
#[derive(Clone, Copy)]
pub struct PassReport<'a> {
    /// The pass's name.
    pub name: &'a str,
    /// What it made.
    pub module: &'a Module,
    /// How long it took.
    pub elapsed: Duration,
}

/// Passes that are ready to run, on any number of modules.
pub struct PassManager {
    passes: Vec<(PassCall, Box<dyn Pass>)>,
}

impl PassManager {
    /// Makes the passes, expanding named pipelines, or says which name or option is wrong.
    pub fn new(registry: &PassRegistry, calls: &[PassCall]) -> Verdict<Self> {
        let mut manager = Self { passes: Vec::new() };
        manager.extend(registry, calls, 0)?;
        Ok(manager)
    }

    fn extend(&mut self, registry: &PassRegistry, calls: &[PassCall], depth: usize) -> Verdict {
        for call in calls {
            match registry.expand(call)? {
                Expansion::Pass(pass) => self.passes.push((call.clone(), pass)),
                Expansion::Pipeline(_) if depth == MAX_DEPTH => {
                    return Err(format!("pipeline '{}' includes itself", call.name));
                }
                Expansion::Pipeline(inner) => self.extend(registry, &inner, depth + 1)?,
            }
        }
        Ok(())
    }

    /// The passes that will run, with named pipelines expanded.
    pub fn calls(&self) -> impl Iterator<Item = &PassCall> {
        self.passes.iter().map(|(call, _)| call)
    }

    /// Runs the passes on a verified module.
    pub fn run(&self, module: &mut Module, registry: &Registry) -> Result {
        self.run_observed(module, registry, |_| {})
    }

    /// Runs the passes on a verified module, and reports to `observer` after each.
    pub fn run_observed(
        &self,
        module: &mut Module,
        registry: &Registry,
        mut observer: impl FnMut(PassReport<'_>),
    ) -> Result {
        for (PassCall { name, .. }, pass) in &self.passes {
            let start = Instant::now();
            pass.run(module, registry)?;
            observer(PassReport { name, module, elapsed: start.elapsed() });
            verify(module, registry).map_err(|error| {
                error.with_note(
                    &Location::Unknown,
                    format!("pass '{name}' made this invalid IR, which is a bug"),
                )
            })?;
        }
        Ok(())
    }
}
