//! Common subexpression elimination.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{
    Effect, Location, Module, OpId, OpRef, Operator, Pass, RegionId, Registry, Result, Value, ValueMap,
};
use crate::{Type, define_pass};

define_pass! {
    /// Merges each op that has no effect into an equal one before it.
    pub struct Cse = "cse";
}

/// The interface of ops that [`Cse`] does not look into, because equal ops inside them have different parts to play.
pub trait Sealed {}

impl Pass for Cse {
    fn run(&self, module: &mut Module, registry: &Registry) -> Result {
        merge_region(module, registry, module.body(), &mut Available::default());
        Ok(())
    }
}

/// All of an op but its regions.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    operator: Operator,
    operands: SmallVec<[Value; 3]>,
    results: Vec<Type>,
}

/// The ops without effects whose results are in scope. Those of one key differ in their regions.
type Available = FxHashMap<Key, SmallVec<[OpId; 1]>>;

fn merge_region(module: &mut Module, registry: &Registry, region: RegionId, available: &mut Available) {
    let mut added = Vec::new();
    let mut duplicates = Vec::new();
    let mut locations: FxHashMap<OpId, Vec<Location>> = FxHashMap::default();
    for id in module.op_ids(region) {
        let is_open = registry.interface::<dyn Sealed>(module.op(id).operator()).is_none();
        for inner in module.op(id).regions().to_vec().into_iter().filter(|_| is_open) {
            if module.op(id).operator().is_isolated() {
                merge_region(module, registry, inner, &mut Available::default());
            } else {
                merge_region(module, registry, inner, available);
            }
        }
        let op = module.op(id);
        if op.effect() != Effect::None {
            continue;
        }
        let key = Key {
            operator: op.operator().clone(),
            operands: op.operands().into(),
            results: module.types(op.results()),
        };
        let candidates = available.entry(key.clone()).or_default();
        let mut originals = candidates.iter().map(|&candidate| module.op(candidate));
        let Some(original) = originals.find(|&candidate| same_regions(op, candidate, &mut ValueMap::new()))
        else {
            candidates.push(id);
            added.push(key);
            continue;
        };
        for (op, original) in op.walk().zip(original.walk()) {
            locations.entry(original.id()).or_default().push(op.location().clone());
        }
        let replacements: Vec<_> =
            op.results().iter().copied().zip(original.results().iter().copied()).collect();
        replacements.into_iter().for_each(|(old, new)| module.replace_uses(old, new));
        duplicates.push(id);
    }
    // One op may stand for thousands. Fusing once, and erasing the latest uses first, keeps that linear.
    for (op, others) in locations {
        module.set_location(op, Location::fuse([module.op(op).location()].into_iter().chain(&others)));
    }
    duplicates.into_iter().rev().for_each(|op| module.erase(op));
    for key in added {
        available.get_mut(&key).and_then(SmallVec::pop);
    }
}

/// Whether two ops of one operator hold the same code. `values` maps those of `a` to those of `b`.
fn same_regions(a: OpRef<'_>, b: OpRef<'_>, values: &mut ValueMap) -> bool {
    let module = a.module();
    let pair = |a: &[Value], b: &[Value], values: &mut ValueMap| {
        values.extend(a.iter().copied().zip(b.iter().copied()));
        module.types(a) == module.types(b)
    };
    a.regions().iter().zip(b.regions()).all(|(&a, &b)| {
        // Both regions end with their only terminator, so if one is shorter some pair of ops differs.
        pair(module.arguments(a), module.arguments(b), values)
            && module.ops(a).zip(module.ops(b)).all(|(a, b)| {
                a.operator() == b.operator()
                    && a.operands()
                        .iter()
                        .map(|operand| values.get(operand).unwrap_or(operand))
                        .eq(b.operands())
                    && same_regions(a, b, values)
                    && pair(a.results(), b.results(), values)
            })
    })
}
