//! What the shared passes ask of a backend.

use std::sync::Arc;

use dnnc_dialects::tensor::{Layout, Schedule};
use dnnc_ir::{TensorType, Verdict};

use crate::stage::Stages;

/// What the user has said about the hardware. A target ignores what does not concern it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TargetOptions {
    /// An LLVM CPU name; by default this machine's.
    pub cpu: Option<String>,
    /// How many threads to schedule for; by default, the cores that this process may use.
    pub threads: Option<usize>,
    /// A file of tuning results to follow. The passes see to that, so a backend need not.
    pub tuning: Option<String>,
}

/// Gives the target of a name, or says which names there are.
pub type Targets = Arc<dyn Fn(&str, &TargetOptions) -> Verdict<Arc<dyn Target>> + Send + Sync>;

/// The hardware that kernels are chosen and scheduled for.
pub trait Target: Send + Sync {
    /// The layouts, row-major apart, that are worth trying for a tensor with channels along `axis`.
    fn layouts(&self, ty: &TensorType, axis: usize) -> Vec<Layout>;

    /// The layouts worth trying for a matrix product's right-hand side that is computed at run time.
    fn panels(&self, _ty: &TensorType) -> Vec<Layout> {
        Vec::new()
    }

    /// The best way that it knows to run a kernel, or `None` if it cannot run it.
    ///
    /// Fusion asks this of every candidate, so the cost that chooses a kernel is that of the very
    /// schedule that it will get. Schedules that the kernel already has must be kept.
    fn plan(&self, kernel: &Stages) -> Option<Plan>;

    /// What reports should say about the plan for a kernel, if anything.
    fn remark(&self, _kernel: &Stages) -> Option<String> {
        None
    }
}

/// How to run a kernel.
#[derive(Clone, Debug)]
pub struct Plan {
    /// A schedule for each of [`Stages::nests`].
    pub schedules: Vec<Schedule>,
    /// Constant operands, by position, and the layouts to pack them in.
    pub packs: Vec<(usize, Layout)>,
    /// The estimated time, in cycles.
    pub cycles: f64,
}
