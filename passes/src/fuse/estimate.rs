//! Prices a candidate by building it, lowering it, and asking the target how it would run it.

use std::collections::HashMap;

use dnnc_dialects::tensor::{Join, KernelInfo, Pack, View};
use dnnc_ir::{Builder, Module, Operator, TensorType, Type};

use super::candidate::{Candidate, inputs};
use super::copy_kernel;
use crate::Target;
use crate::eqsat::{Chosen, Graph, Site};
use crate::lower::lower_kernel;
use crate::stage::flatten;

/// All that a kernel's cost depends on. Networks repeat themselves, so few are distinct.
#[derive(PartialEq, Eq, Hash)]
struct Signature {
    /// Each op, with its operands numbered through the inputs and then the ops.
    ops: Vec<(Operator, Vec<usize>)>,
    algorithm: String,
    /// The type of each input, and whether it is a constant.
    inputs: Vec<(TensorType, bool)>,
    result: TensorType,
}

pub(super) struct Estimator<'g, 'm> {
    graph: &'g Graph<'m>,
    target: &'g dyn Target,
    known: HashMap<Signature, Option<f64>>,
}

impl<'g, 'm> Estimator<'g, 'm> {
    pub fn new(graph: &'g Graph<'m>, target: &'g dyn Target) -> Self {
        Self { graph, target, known: HashMap::new() }
    }

    /// The time that a node takes, or `None` if it is no kernel that the target can run.
    pub fn cycles(&mut self, site: Site<'_>) -> Option<f64> {
        let candidate = site.operator.get::<Candidate>();
        if candidate.is_none() && !site.operator.is::<Pack>() {
            return (site.operator.is::<View>() || site.operator.is::<Join>()).then_some(0.0);
        }
        let (graph, target) = (self.graph, self.target);
        let signature = Signature {
            ops: candidate.map(|candidate| numbered(graph.source, candidate)).unwrap_or_default(),
            algorithm: candidate.map(|candidate| candidate.algorithm.clone()).unwrap_or_default(),
            inputs: site
                .children
                .iter()
                .map(|&child| (graph.ty(child).clone(), graph.is_constant(child)))
                .collect(),
            result: graph.ty(site.class).clone(),
        };
        *self.known.entry(signature).or_insert_with_key(|signature| plan(graph, target, candidate, signature))
    }
}

fn numbered(source: &Module, candidate: &Candidate) -> Vec<(Operator, Vec<usize>)> {
    let mut values = inputs(source, &candidate.members);
    let number = |&member| {
        let op = source.op(member);
        let operands = op.operands().iter().filter_map(|operand| values.get_index_of(operand)).collect();
        values.insert(op.result());
        (op.operator().clone(), operands)
    };
    candidate.members.iter().map(number).collect()
}

/// The cycles of a candidate, or of a copy if there is none.
fn plan(
    graph: &Graph<'_>,
    target: &dyn Target,
    candidate: Option<&Candidate>,
    signature: &Signature,
) -> Option<f64> {
    let mut module = Module::default();
    let region =
        module.new_region(&signature.inputs.iter().map(|(ty, _)| Type::from(ty.clone())).collect::<Vec<_>>());
    let operands = module.arguments(region).to_vec();
    let (b, info) = (
        &mut Builder::at_end(&mut module, region),
        KernelInfo { algorithm: signature.algorithm.clone(), ..KernelInfo::named("") },
    );
    let kernel = match candidate {
        Some(candidate) => candidate.build(b, graph.source, &operands, info),
        None => copy_kernel(b, operands[0], signature.result.clone().into(), info),
    };
    lower_kernel(&mut module, graph.registry(), kernel).ok()?;
    // An operand that is not an input is a weight that the algorithm has transformed.
    let is_constant =
        |operand| operands.iter().position(|&input| input == operand).is_none_or(|at| signature.inputs[at].1);
    let (stages, _) = flatten(module.op(kernel), is_constant).ok()?;
    target.plan(&stages).map(|plan| plan.cycles)
}

/// Why a candidate was chosen: its estimate, beside the best for the same ops by each other algorithm.
pub(super) fn reason(chosen: &Chosen<'_>) -> String {
    let own = chosen.site.operator.get::<Candidate>();
    let mut estimates: Vec<(&str, f64)> = Vec::new();
    for &(rival, cycles) in chosen.rivals {
        let rival = rival.operator.get::<Candidate>().filter(|_| rival.children == chosen.site.children);
        if let Some((rival, own)) = rival.zip(own).filter(|(rival, own)| rival.members == own.members) {
            let position = if rival == own { 0 } else { estimates.len() };
            estimates.insert(position, (&rival.algorithm, cycles));
        }
    }
    let describe = |(position, (algorithm, cycles)): (usize, (&str, f64))| match position {
        0 => format!("estimated {:.0} kilocycles", (cycles / 1e3).ceil()),
        _ => format!("{algorithm} would take {:.0}", (cycles / 1e3).ceil()),
    };
    estimates.into_iter().enumerate().map(describe).collect::<Vec<_>>().join("; ")
}
