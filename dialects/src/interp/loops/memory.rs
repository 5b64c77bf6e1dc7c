//! Addresses, loads and stores.

use dnnc_ir::{OpRef, Result, Scalar};
use smallvec::SmallVec;

use crate::interp::{Datum, Frame, Interpret, Planner, Slot, Step};
use crate::loops::{Affine, Load, Prefetch, Store};

/// The position that one lane of an access touches, unless the mask is false for it.
fn position(frame: &Frame, index: Slot, offset: i64, mask: Option<&Slot>, lane: usize) -> Option<i64> {
    let active = mask.is_none_or(|&mask| frame.get(mask).holds(lane));
    active.then(|| frame.get(index).index().saturating_add(offset).saturating_add(lane as i64))
}

impl Interpret for Affine {
    fn plan<'m>(&'m self, op: OpRef<'m>, planner: &mut Planner<'m>) -> Result<Step<'m>> {
        planner.computed(op, |frame, operands| {
            let dims: SmallVec<[i64; 8]> = operands.iter().map(|&slot| frame.get(slot).index()).collect();
            Ok(Datum::Scalar(self.map.results[0].evaluate(&dims).into()))
        })
    }
}

impl Interpret for Load {
    fn plan<'m>(&'m self, op: OpRef<'m>, planner: &mut Planner<'m>) -> Result<Step<'m>> {
        let dtype = op.module().ty(op.result()).dtype().expect("a load gives elements");
        let fill = self.fill.unwrap_or(Scalar::zero(dtype));
        planner.computed(op, move |frame, operands| {
            let buffer = frame.get(operands[0]).buffer();
            Datum::from_lanes(self.lanes, |lane| {
                let position = position(frame, operands[1], self.offset, operands.get(2), lane);
                position.map_or(Ok(fill), |position| buffer.load(position, frame.clock))
            })
        })
    }
}

impl Interpret for Store {
    fn plan<'m>(&'m self, op: OpRef<'m>, planner: &mut Planner<'m>) -> Result<Step<'m>> {
        let operands = planner.slots(op.operands());
        Ok(Box::new(move |frame| {
            let buffer = frame.get(operands[0]).buffer();
            for (lane, &value) in frame.get(operands[2]).lanes().iter().enumerate() {
                if let Some(position) = position(frame, operands[1], self.offset, operands.get(3), lane) {
                    buffer.store(position, value, frame.clock).map_err(|cause| op.error(cause))?;
                }
            }
            Ok(())
        }))
    }
}

impl Interpret for Prefetch {
    fn plan<'m>(&'m self, _: OpRef<'m>, _: &mut Planner<'m>) -> Result<Step<'m>> {
        Ok(Box::new(|_| Ok(())))
    }
}
