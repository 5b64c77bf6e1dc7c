//! Turns gradients into updates: the device's own for SGD, and otherwise those of `add-optimizer`.

use std::collections::HashMap;

use dnnc_dialects::graph::build::Graph;
use dnnc_ir::{Builder, DType, Location, Module, OpId, Pass, Registry, Result, Value, define_pass};
use dnnc_passes::train::{self, AddOptimizer, Boundary, LOSS_SCALE, Optimizer, RATE, UPDATE};
use dnnc_sparse_train_device::{Role, Stage};

use crate::dialect::{Fused, Settings, is_finite, next_scale};
use crate::matching::unshaped;

define_pass! {
    /// Does what `add-optimizer` does, with the device's instructions. A gradient that overflows is skipped.
    pub(crate) struct AddUpdates = "sparse-train-add-updates" {
        ..optimizer: AddOptimizer,
    }
}

/// A tensor that is trained.
#[derive(Clone)]
struct Parameter {
    name: String,
    value: Value,
    gradient: Value,
}

impl Parameter {
    /// What marks an op as its update.
    fn location(&self) -> Location {
        Location::node(&format!("{UPDATE}{}", self.name))
    }
}

/// The loss scale, and the next one as the updates so far have left it.
type Scale = Option<(Value, Option<Value>)>;

/// The next values of the state that goes with each parameter, by its name.
type Nexts = HashMap<String, Vec<(String, Value)>>;

impl Pass for AddUpdates {
    fn run(&self, module: &mut Module, registry: &Registry) -> Result {
        let mut boundary = Boundary::of(module)?;
        let parameter = |(result, gradient): &(String, Value)| {
            let name = train::Role::Gradient.input(result)?;
            Some(Parameter { name: name.into(), value: boundary.input(name)?, gradient: *gradient })
        };
        let (own, others): (Vec<_>, Vec<_>) =
            boundary.results.iter().filter_map(parameter).partition(|each| {
                let ty = module.tensor_type(each.value);
                self.optimizer.optimizer == Optimizer::Sgd && ty.dtype() == DType::F32 && !ty.is_empty()
            });
        let (mut scale, mut nexts) = (boundary.input(LOSS_SCALE).map(|scale| (scale, None)), Nexts::new());
        for (place, layer) in layers(module, &boundary, own) {
            self.update(module, &mut boundary, place, &layer, &mut scale, &mut nexts)?;
        }
        // The results keep their order, which is then the same for any batch.
        let replace = |result: (String, Value)| {
            train::Role::Gradient.input(&result.0).and_then(|name| nexts.remove(name)).unwrap_or(vec![result])
        };
        boundary.results = std::mem::take(&mut boundary.results).into_iter().flat_map(replace).collect();
        boundary.commit(module)?;

        if !others.is_empty() {
            self.optimizer.run(module, registry)?;
        }
        let mut boundary = Boundary::of(module)?;
        others.iter().try_for_each(|parameter| guard(module, &mut boundary, parameter, &mut scale))?;
        if let Some((scale, next)) = scale {
            boundary.results.push((train::Role::Next.of(LOSS_SCALE), next.unwrap_or(scale)));
        }
        boundary.commit(module)
    }
}

/// Each weight with its bias, and the op before which their update may first run, in the order of those.
///
/// The next loss scale goes from one update to the next, so no other order would let each run that early.
fn layers(module: &Module, boundary: &Boundary, parameters: Vec<Parameter>) -> Vec<(OpId, Vec<Parameter>)> {
    let ops = module.op_ids(boundary.body);
    let positions: HashMap<OpId, usize> = ops.iter().copied().zip(0..).collect();
    let maker = |parameter: &Parameter| module.producer(unshaped(module, parameter.gradient));
    let is_layer =
        |op: OpId| module.op(op).get::<Fused>().is_some_and(|op| op.stage == Stage::WeightGradient);
    let mut layers: Vec<Vec<Parameter>> = Vec::new();
    for parameter in parameters {
        let own = maker(&parameter).map(|op| op.id()).filter(|&op| is_layer(op));
        let is_partner = |layer: &&mut Vec<Parameter>| {
            layer.len() == 1 && own.is_some() && maker(&layer[0]).map(|op| op.id()) == own
        };
        match layers.iter_mut().find(is_partner) {
            Some(layer) => layer.push(parameter),
            None => layers.push(vec![parameter]),
        }
    }
    let mut placed: Vec<(usize, Vec<Parameter>)> = Vec::new();
    for mut layer in layers {
        layer.sort_by_key(|each| std::cmp::Reverse(module.tensor_type(each.value).rank()));
        let awaited =
            layer.iter().flat_map(|each| module.users(each.value).chain(module.producer(each.gradient)));
        let place = awaited.map(|op| positions[&op.id()] + 1).max().unwrap_or(0);
        placed.push((place.min(ops.len() - 1), layer));
    }
    placed.sort_by_key(|&(place, _)| place);
    placed.into_iter().map(|(place, layer)| (ops[place], layer)).collect()
}

impl AddUpdates {
    fn update(
        &self,
        module: &mut Module,
        boundary: &mut Boundary,
        place: OpId,
        layer: &[Parameter],
        scale: &mut Scale,
        nexts: &mut Nexts,
    ) -> Result {
        let maker = module.producer(unshaped(module, layer[0].gradient)).filter(|op| op.is::<Fused>());
        let location = maker.and_then(|op| op.location().nodes().next().map(Location::node));
        let settings = Settings {
            linear: module.tensor_type(layer[0].value).rank() < 3,
            bias: layer.len() == 2,
            momentum: self.optimizer.momentum,
            decay: self.optimizer.weight_decay,
            scaled: scale.is_some(),
            follows: matches!(scale, Some((_, Some(_)))),
            ..Settings::default()
        };
        let fused = Fused { stage: Stage::Update, settings };
        let (reads, writes) = (fused.reads(), fused.writes());

        let mut operands = HashMap::from([(Role::Rate, boundary.scalar_input(module, RATE, DType::F32)?)]);
        operands.extend(scale.map(|(scale, _)| (Role::Scale, scale)));
        operands.extend(scale.and_then(|(_, so_far)| Some((Role::ScaleSoFar, so_far?))));
        let roles = [
            [Role::WeightGradient, Role::Weight, Role::Velocity],
            [Role::BiasGradient, Role::Bias, Role::BiasVelocity],
        ];
        // Each role that is state, with the names of its parameter and its input.
        let mut state = Vec::new();
        for (Parameter { name, value, gradient }, [gradient_role, role, velocity]) in layer.iter().zip(roles)
        {
            operands.extend([(gradient_role, *gradient), (role, *value)]);
            if reads.contains(&velocity) {
                let (input, ty) = (format!("momentum:{name}"), module.tensor_type(*value).clone());
                operands.insert(velocity, boundary.add_input(module, &input, ty)?);
                state.push((velocity, name, input));
            }
            state.push((role, name, name.clone()));
        }

        let b = &mut Builder::before(module, place);
        b.location = Location::fuse(location.iter().chain([&layer[0].location()]));
        let op = b.inferred(fused, &Vec::from_iter(reads.iter().map(|role| operands[role])))?;
        let results: HashMap<Role, Value> =
            writes.into_iter().zip(module.op(op).results().iter().copied()).collect();
        for (role, parameter, input) in state {
            nexts.entry(parameter.clone()).or_default().push((train::Role::Next.of(&input), results[&role]));
        }
        scale.iter_mut().for_each(|(_, next)| *next = Some(results[&Role::NextScale]));
        Ok(())
    }
}

/// Makes an update of `add-optimizer` do nothing, and the loss scale fall, if its gradient has overflowed.
fn guard(module: &mut Module, boundary: &mut Boundary, parameter: &Parameter, scale: &mut Scale) -> Result {
    let Some((scale, next)) = scale else { return Ok(()) };
    let b = &mut Builder::before(module, boundary.terminator);
    b.location = parameter.location();
    Graph::scope(b, |graph| {
        let finite = is_finite(graph.expr(parameter.gradient)?)?;
        for input in ["", "momentum:", "square:"].map(|kind| format!("{kind}{}", parameter.name)) {
            let (old, result) = (boundary.input(&input), train::Role::Next.of(&input));
            if let Some((old, (_, new))) =
                old.zip(boundary.results.iter_mut().find(|(name, _)| *name == result))
            {
                *new = finite.select(graph.expr(*new)?, graph.expr(old)?)?.value();
            }
        }
        let so_far = next.map(|so_far| graph.expr(so_far)).transpose()?;
        *next = Some(next_scale(graph.expr(*scale)?, finite, so_far)?.value());
        Ok(())
    })
}
