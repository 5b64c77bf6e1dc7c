//! Work, with its axes shared out among the core's loops, the hardware's loops and the uops of a micro-kernel.

use dnnc_dialects::accel::{For, Work, Yield};
use dnnc_dialects::interp::{Interpret, Planner, Step};
use dnnc_ir::{Op, OpRef, Result, Results, Type, Verdict, define_op, operands};
use dnnc_nnpu_device::MAX_UOPS;

/// The depth of the loops that repeat a micro-kernel.
pub(crate) const HARDWARE_LOOPS: usize = 2;

define_op! {
    /// Runs the one op of work in its region as a micro-kernel.
    ///
    /// The work's first axes are loops of the scalar core, and the next two are the hardware's. The micro-kernel
    /// has a uop for each point of those that are left before the intrinsic's.
    pub(crate) struct Launch = "nnpu.launch" {
        /// How many axes the scalar core loops over.
        scalar_loops: usize = 0,
    }
}

impl Launch {
    /// The work of a verified launch.
    pub fn work(op: OpRef<'_>) -> (OpRef<'_>, &Work) {
        op.module().ops(op.body()).find_map(|op| Some((op, op.get()?))).expect("a launch holds work")
    }
}

impl Op for Launch {
    fn infer(&self, types: &[Type]) -> Verdict<Results> {
        operands(types).map(|[]| Results::none())
    }

    fn verify(&self, op: OpRef<'_>) -> Verdict {
        let inner: Vec<OpRef<'_>> = op.module().ops(op.body()).collect();
        let work = match inner[..] {
            [work, end] if end.is::<Yield>() && op.module().arguments(op.body()).is_empty() => {
                work.get::<Work>()
            }
            _ => None,
        };
        let work = work.ok_or("must hold one op of work, and then 'accel.yield'")?;
        let repeats = &work.shape[..work.shape.len() - work.intrinsic];
        let unrolled = repeats.get(self.scalar_loops.saturating_add(HARDWARE_LOOPS)..);
        match unrolled.map(|unrolled| unrolled.iter().product()) {
            _ if !op.parent().is_some_and(OpRef::is::<For>) => {
                Err("must be directly in an 'accel.for'".into())
            }
            None => Err("needs an axis for each scalar loop and both hardware loops".into()),
            Some(..=MAX_UOPS) => Ok(()),
            Some(uops) => Err(format!("has {uops} uops, but a micro-kernel holds at most {MAX_UOPS}")),
        }
    }

    fn regions(&self) -> usize {
        1
    }
}

impl Interpret for Launch {
    fn plan<'m>(&'m self, op: OpRef<'m>, planner: &mut Planner<'m>) -> Result<Step<'m>> {
        let body = planner.block(op, op.body())?;
        Ok(Box::new(move |frame| body.run(frame, &mut Vec::new())))
    }
}
