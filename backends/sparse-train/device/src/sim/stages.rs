//! What an instruction of each stage does to the memory.

use super::array::Patches;
use super::random::RandomStream;
use super::{Fault, Operands, post};
use crate::{Dropout, Loss, LossScale, Operation, Plan, Pruning, Role, Stage};

type Outcome = Result<(), Fault>;

pub(crate) fn execute(operation: &Operation, plan: &Plan, operands: &mut Operands<'_, '_>) -> Outcome {
    match operation.stage {
        Stage::Forward => forward(operation, plan, operands),
        Stage::Backward => backward(operation, plan, operands),
        Stage::WeightGradient => weight_gradient(operation, plan, operands),
        Stage::Update => update(operation, operands),
    }
}

fn random(operands: &Operands<'_, '_>, stream: usize) -> RandomStream {
    RandomStream::new(operands.integers(Role::Seed)[0], operands.integers(Role::Step)[0], stream)
}

fn forward(operation: &Operation, plan: &Plan, operands: &mut Operands<'_, '_>) -> Outcome {
    let (len, filters) = (plan.layer.sweep.outputs(), plan.layer.filters);
    let mut values =
        Patches::new(plan.layer).forward(&operands.floats(Role::Input), &operands.floats(Role::Weight));
    if operation.bias {
        let bias = operands.floats(Role::Bias);
        post::by_channel(&mut values, len, filters, |value, filter| value + bias[filter]);
    }
    if operation.norms > 0 {
        let norm = operands.floats(Role::Norm);
        post::by_channel(&mut values, len, filters, |value, filter| {
            value * norm[filter] + norm[filters + filter]
        });
    }
    if operation.residual {
        post::add(&mut values, &operands.floats(Role::Residual));
    }
    // So masks, positions and the loss are those of the values that are stored, wherever the chain ends.
    operands.round(Role::Output, &mut values);
    if operation.relu {
        operands.set_codes(Role::ReluMask, &post::relu(&mut values));
    }
    if let Some(sweep) = &plan.pool {
        let positions;
        (values, positions) = post::pool(&values, sweep);
        operands.set_codes(Role::Positions, &positions);
    }
    if let Some(Dropout { ratio, gain, stream }) = operation.dropout {
        let random = random(operands, stream);
        let kept: Vec<u8> =
            (0..values.len()).map(|position| u8::from(random.uniform(position) >= ratio)).collect();
        post::mask(&mut values, &kept, gain);
        operands.set_codes(Role::DropoutMask, &kept);
    }
    operands.set_floats(Role::Output, &values)?;
    match operation.loss {
        None => Ok(()),
        Some(Loss::Sum) => operands.set_floats(Role::Loss, &[sum(&values) as f32]),
        Some(Loss::CrossEntropy) => {
            let (loss, gradient) = post::cross_entropy(&values, operands.integers(Role::Labels))?;
            operands.set_floats(Role::Loss, &[loss])?;
            operands.set_floats(Role::LossGradient, &gradient)
        }
    }
}

fn sum(values: &[f32]) -> f64 {
    values.iter().copied().map(f64::from).sum()
}

fn backward(operation: &Operation, plan: &Plan, operands: &mut Operands<'_, '_>) -> Outcome {
    let (gradient, weight) = (operands.floats(Role::OutputGradient), operands.floats(Role::Weight));
    let mut values = Patches::new(plan.layer).backward(&gradient, &weight);
    if operation.residual {
        post::add(&mut values, &operands.floats(Role::Residual));
    }
    if let Some(Dropout { gain, .. }) = operation.dropout {
        post::mask(&mut values, &operands.codes(Role::DropoutMask), gain);
    }
    if let Some(sweep) = &plan.pool {
        values = post::unpool(&values, &operands.codes(Role::Positions), sweep);
    }
    if operation.relu {
        post::mask(&mut values, &operands.codes(Role::ReluMask), 1.0);
    }

    let outputs = [(Role::InputGradient, Role::Norm), (Role::SecondGradient, Role::SecondNorm)];
    for (number, (output, norm)) in outputs.into_iter().enumerate().take(1 + usize::from(operation.second)) {
        let mut values = values.clone();
        if number < operation.norms {
            let (scales, len) = (operands.floats(norm), plan.shape(output).iter().skip(2).product());
            post::by_channel(&mut values, len, scales.len(), |value, channel| value * scales[channel]);
        }
        if let Some(Pruning { factor, stream }) = operation.pruning[number] {
            let history = operands.floats(Role::History(number));
            let next = post::prune(&mut values, &history, factor, random(operands, stream));
            operands.set_floats(Role::NextHistory(number), &next)?;
        }
        operands.set_floats(output, &values)?;
    }
    Ok(())
}

fn weight_gradient(operation: &Operation, plan: &Plan, operands: &mut Operands<'_, '_>) -> Outcome {
    let gradient = operands.floats(Role::OutputGradient);
    let sums = Patches::new(plan.layer).weight_gradient(&gradient, &operands.floats(Role::Input));
    operands.set_floats(Role::WeightGradient, &sums)?;
    if !operation.bias {
        return Ok(());
    }
    let mut sums = vec![0.0; plan.layer.filters];
    for (run, filter) in gradient.chunks(plan.layer.sweep.outputs()).zip((0..plan.layer.filters).cycle()) {
        sums[filter] += sum(run) as f32;
    }
    operands.set_floats(Role::BiasGradient, &sums)
}

fn update(operation: &Operation, operands: &mut Operands<'_, '_>) -> Outcome {
    let Operation { momentum, decay, .. } = *operation;
    let all = [
        (Role::WeightGradient, Role::Weight, Role::Velocity),
        (Role::BiasGradient, Role::Bias, Role::BiasVelocity),
    ];
    let parameters = &all[..1 + usize::from(operation.bias)];
    let gradients: Vec<Vec<f32>> =
        parameters.iter().map(|&(gradient, ..)| operands.floats(gradient)).collect();
    if operation.scaled {
        let overflowed =
            gradients.iter().any(|all| all.iter().filter(|value| !value.is_finite()).count() > 0);
        let so_far = if operation.follows { operands.floats(Role::ScaleSoFar)[0] } else { f32::INFINITY };
        let next = LossScale(operands.floats(Role::Scale)[0]).next(overflowed);
        operands.set_floats(Role::NextScale, &[next.min(so_far)])?;
        if overflowed {
            return Ok(());
        }
    }

    let rate = operands.floats(Role::Rate)[0];
    for (&(_, weight, velocity), mut direction) in parameters.iter().zip(gradients) {
        let mut weights = operands.floats(weight);
        let add = |sums: &mut [f32], factor: f32, terms: &[f32]| {
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
        };
        if decay != 0.0 {
            add(&mut direction, decay, &weights);
        }
        if momentum != 0.0 {
            add(&mut direction, momentum, &operands.floats(velocity));
            operands.set_floats(velocity, &direction)?;
        }
        add(&mut weights, -rate, &direction);
        operands.set_floats(weight, &weights)?;
    }
    Ok(())
}
