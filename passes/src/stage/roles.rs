//! Decides which ops of a kernel store their results, and which are computed where they are used.

use std::collections::{HashMap, HashSet};

use dnnc_dialects::tensor::{Generic, Yield};
use dnnc_ir::{AffineMap, OpId, OpRef, Use};

/// The ops that store their results, and the anchors among the others. All the rest are inlined.
#[derive(Default)]
pub(super) struct Roles {
    pub stored: HashSet<OpId>,
    /// For a stored element-wise op, the reduction or multiple write whose epilogue it is.
    pub anchors: HashMap<OpId, OpId>,
}

/// How an op's result reaches the one stored op that needs it.
#[derive(Clone, Copy)]
struct Flow {
    /// That op, or `None` if there are several.
    into: Option<OpId>,
    /// Each element goes to the element of the same index, through element-wise ops alone.
    in_step: bool,
    /// Some elements are needed many times.
    repeated: bool,
}

impl Flow {
    fn join(self, other: Self) -> Self {
        let into = self.into.filter(|_| self.into == other.into);
        Self { into, in_step: self.in_step && other.in_step, repeated: self.repeated || other.repeated }
    }
}

fn is_map(generic: &Generic) -> bool {
    generic.combiner.is_none() && generic.writes.is_empty()
}

impl Roles {
    pub fn of(kernel: OpRef<'_>) -> Self {
        let module = kernel.module();
        let mut roles = Self::default();
        let mut flows: HashMap<OpId, Flow> = HashMap::new();
        for id in module.op_ids(kernel.body()).into_iter().rev() {
            let op = module.op(id);
            let Some(generic) = op.get::<Generic>() else { continue };
            let uses: Option<Vec<Flow>> =
                module.uses(op.result()).iter().map(|&usage| flow_through(op, usage, &flows)).collect();
            let computes =
                module.ops(op.body()).any(|inner| !inner.is::<Yield>() && !inner.operands().is_empty());
            let flow = uses.and_then(|uses| uses.into_iter().reduce(Flow::join)).filter(|_| !generic.stored);
            let absorbed = match flow {
                Some(flow) if is_map(generic) => !computes || (flow.into.is_some() && !flow.repeated),
                Some(Flow { into: Some(root), in_step: true, .. }) => {
                    *roles.anchors.entry(root).or_insert(id) == id
                }
                _ => false,
            };
            if !absorbed {
                roles.stored.insert(id);
            }
            let own = Flow { into: Some(id), in_step: true, repeated: false };
            flows.insert(id, flow.filter(|_| absorbed).unwrap_or(own));
        }
        roles
    }
}

/// The flow of `producer`'s result through one use, or `None` if that use needs it in memory.
fn flow_through(producer: OpRef<'_>, usage: Use, flows: &HashMap<OpId, Flow>) -> Option<Flow> {
    let module = producer.module();
    let user = module.op(usage.op).get::<Generic>()?;
    if user.padding.is_some() && user.combiner.is_none() {
        return None;
    }
    let (read, onward) = (module.tensor_type(producer.result()), flows[&usage.op]);
    let identical =
        user.parallel == read.shape() && user.reads[usage.operand] == AffineMap::identity(read.rank());
    let points = user.extents().into_iter().fold(1, usize::saturating_mul);
    Some(Flow {
        into: onward.into,
        in_step: onward.in_step && is_map(user) && identical,
        repeated: onward.repeated || points > read.len(),
    })
}
