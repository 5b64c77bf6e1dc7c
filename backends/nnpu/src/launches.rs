//! Shares out the repeats of each intrinsic among the two hardware loops, unrolled uops and scalar loops.
//!
//! The hardware loops are free. An unrolled uop costs code, and a further launch costs a place in its pipeline's
//! queue: while the core waits for one, it feeds no other pipeline.

use dnnc_dialects::accel::{Action, Alloc, For, Work, Yield};
use dnnc_ir::{Builder, InsertionPoint, Module, OpId, OpRef, Pass, Registry, Result, define_pass};
use dnnc_nnpu_device::MAX_UOPS;

use crate::design::ACCUMULATOR_NAME;
use crate::dialect::{HARDWARE_LOOPS, Launch};

/// What a launch costs, in uops of code.
const LAUNCH_COST: usize = 2;
/// Only so many of the shortest axes could be unrolled together, since each at least doubles the uops.
const MAX_UNROLLED_AXES: usize = MAX_UOPS.ilog2() as usize;

define_pass! {
    /// Makes each op of tensorized work a micro-kernel, under hardware loops and if need be scalar loops.
    pub(crate) struct FormLaunches = "nnpu-form-launches";
}

impl Pass for FormLaunches {
    fn run(&self, module: &mut Module, _: &Registry) -> Result {
        let is_loose = |op: &OpRef<'_>| op.is::<Work>() && op.parent().is_some_and(OpRef::is::<For>);
        let loose: Vec<OpId> = module.walk(module.body()).filter(is_loose).map(OpRef::id).collect();
        for id in loose {
            let (launch, work) = arrange(module.op(id))?;
            module.set_operator(id, work);
            let body = module.new_region(&[]);
            let end = Builder::at_end(module, body).declared(Yield, &[], &[], &[]);
            Builder::before(module, id).declared(launch, &[], &[], &[body]);
            module.move_op(id, InsertionPoint::Before(end));
        }
        Ok(())
    }
}

/// The same work, with its axes in the order that a launch takes them in.
fn arrange(op: OpRef<'_>) -> Result<(Launch, Work)> {
    let work = op.get::<Work>().expect("the caller gives work");
    let module = op.module();
    let source = op.operands().get(1).and_then(|&buffer| module.producer(buffer)?.get::<Alloc>());
    let intrinsic = match work.intrinsic {
        0 => return Err(op.error("has no intrinsic; run 'accel-tensorize' first")),
        // `CopyAccToBuffer` takes a single row.
        _ if work.action == Action::Copy && source.is_some_and(|own| own.memory == ACCUMULATOR_NAME) => 1,
        axes => axes,
    };
    let first_side = work.shape.len() - intrinsic;
    let Sharing { scalar, hardware, unrolled } = Sharing::best(&work.shape[..first_side]);
    let missing = std::iter::repeat_n(None, HARDWARE_LOOPS - hardware.len());
    let inner = hardware.into_iter().chain(unrolled).chain(first_side..work.shape.len());
    let axes: Vec<Option<usize>> =
        scalar.iter().copied().map(Some).chain(missing).chain(inner.map(Some)).collect();
    let strides = |own: &Vec<i64>| axes.iter().map(|axis| axis.map_or(0, |axis| own[axis])).collect();
    let arranged = Work {
        shape: axes.iter().map(|axis| axis.map_or(1, |axis| work.shape[axis])).collect(),
        strides: work.strides.iter().map(strides).collect(),
        intrinsic,
        ..work.clone()
    };
    Ok((Launch { scalar_loops: scalar.len() }, arranged))
}

/// Which axes go where.
#[derive(Debug, PartialEq)]
struct Sharing {
    scalar: Vec<usize>,
    hardware: Vec<usize>,
    unrolled: Vec<usize>,
}

impl Sharing {
    /// The hardware takes the longest axes. Of the others, those are unrolled that pay for their code.
    fn best(extents: &[usize]) -> Self {
        let mut rest: Vec<usize> = (0..extents.len()).filter(|&axis| extents[axis] > 1).collect();
        rest.sort_by_key(|&axis| extents[axis]);
        let mut hardware = rest.split_off(rest.len().saturating_sub(HARDWARE_LOOPS));
        hardware.sort_unstable();
        let points = |axes: &[usize]| axes.iter().map(|&axis| extents[axis]).product::<usize>();
        let sharing = |chosen: usize| {
            let is_chosen = |position: usize| position < MAX_UNROLLED_AXES && chosen >> position & 1 == 1;
            let part =
                |wanted| (0..rest.len()).filter(|&at| is_chosen(at) == wanted).map(|at| rest[at]).collect();
            Self { scalar: part(false), hardware: hardware.clone(), unrolled: part(true) }
        };
        let all = (0..1 << rest.len().min(MAX_UNROLLED_AXES)).map(sharing);
        let possible = all.filter(|own| points(&own.unrolled) <= MAX_UOPS);
        let best = possible.min_by_key(|own| points(&own.unrolled) + LAUNCH_COST * points(&own.scalar));
        best.expect("unrolling nothing is possible")
    }
}
