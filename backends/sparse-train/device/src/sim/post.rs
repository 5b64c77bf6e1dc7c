//! The ops of the post-processors.

use super::Fault;
use super::random::RandomStream;
use crate::window::Sweep;

/// Calls `change` on each element and its channel, in a tensor whose channels are runs of `len` elements.
pub(super) fn by_channel(
    values: &mut [f32],
    len: usize,
    channels: usize,
    change: impl Fn(f32, usize) -> f32,
) {
    for (run, channel) in values.chunks_mut(len).zip((0..channels).cycle()) {
        run.iter_mut().for_each(|value| *value = change(*value, channel));
    }
}

pub(super) fn add(values: &mut [f32], others: &[f32]) {
    values.iter_mut().zip(others).for_each(|(value, other)| *value += other);
}

/// Zeroes the elements whose bits are clear, and multiplies the others.
pub(super) fn mask(values: &mut [f32], bits: &[u8], gain: f32) {
    values.iter_mut().zip(bits).for_each(|(value, &bit)| *value = if bit != 0 { *value * gain } else { 0.0 });
}

/// Gives the mask. NaN stays.
pub(super) fn relu(values: &mut [f32]) -> Vec<u8> {
    values.iter_mut().for_each(|value| *value = if *value <= 0.0 { 0.0 } else { *value });
    values.iter().map(|&value| u8::from(value > 0.0)).collect()
}

/// The maximum of each window, and the first tap that holds it. NaN is the greatest.
pub(super) fn pool(values: &[f32], sweep: &Sweep) -> (Vec<f32>, Vec<u8>) {
    let (sources, mut pooled) = (sweep.sources(), (Vec::new(), Vec::new()));
    for channel in values.chunks(sweep.inputs()) {
        pooled.extend(sources.chunks(sweep.window.taps()).map(|sources| {
            let taps =
                sources.iter().zip(0..).filter_map(|(&source, tap)| Some((*channel.get(source)?, tap)));
            let best =
                taps.reduce(|best, next| if best.0 >= next.0 || best.0.is_nan() { best } else { next });
            best.expect("a pool is larger than its padding")
        }));
    }
    pooled
}

/// For each element of a pool's result, the element of its input that it was.
pub(super) fn origins<'a>(positions: &'a [u8], sweep: &'a Sweep) -> Vec<Option<usize>> {
    let (sources, mut origins) = (sweep.sources(), Vec::with_capacity(positions.len()));
    for (channel, positions) in positions.chunks(sweep.outputs()).enumerate() {
        origins.extend(sources.chunks(sweep.window.taps()).zip(positions).map(|(sources, &tap)| {
            let source = sources.get(usize::from(tap)).filter(|&&source| source < sweep.inputs());
            source.map(|source| channel * sweep.inputs() + source)
        }));
    }
    origins
}

pub(super) fn unpool(values: &[f32], positions: &[u8], sweep: &Sweep) -> Vec<f32> {
    let mut spread = vec![0.0; values.len() / sweep.outputs() * sweep.inputs()];
    for (value, origin) in values.iter().zip(origins(positions, sweep)) {
        origin.into_iter().for_each(|origin| spread[origin] += value);
    }
    spread
}

/// The mean loss, and its gradient.
pub(super) fn cross_entropy(logits: &[f32], labels: &[i64]) -> Result<(f32, Vec<f32>), Fault> {
    let (classes, share) = (logits.len() / labels.len(), 1.0 / labels.len() as f64);
    let (mut loss, mut gradient) = (0.0, Vec::with_capacity(logits.len()));
    for (logits, &label) in logits.chunks(classes).zip(labels) {
        let class = usize::try_from(label).ok().filter(|&class| class < classes);
        let class = class.ok_or_else(|| format!("has the label {label}, but there are {classes} classes"))?;
        let most = f64::from(logits.iter().copied().fold(f32::NEG_INFINITY, f32::max));
        let powers: Vec<f64> = logits.iter().map(|&logit| libm::exp(f64::from(logit) - most)).collect();
        let total: f64 = powers.iter().sum();
        loss += libm::log(total) + most - f64::from(logits[class]);
        let slope = |(at, power): (usize, &f64)| ((power / total - f64::from(at == class)) * share) as f32;
        gradient.extend(powers.iter().enumerate().map(slope));
    }
    Ok(((loss * share) as f32, gradient))
}

/// The mean of the thresholds that a history holds, if it holds any.
pub(super) fn predicted_threshold(history: &[f32]) -> Option<f32> {
    let known = history.iter().filter(|&&threshold| threshold > 0.0).count();
    (known > 0).then(|| history.iter().sum::<f32>() / known as f32)
}

/// Prunes a gradient, and gives the next history.
pub(super) fn prune(values: &mut [f32], history: &[f32], factor: f32, random: RandomStream) -> Vec<f32> {
    let total: f64 = values.iter().map(|value| f64::from(value.abs())).sum();
    let count = values.iter().filter(|&&value| value != 0.0).count();
    let own = total as f32 / count.max(1) as f32 * factor;
    let threshold = predicted_threshold(history).unwrap_or(own);
    for (position, value) in values.iter_mut().enumerate() {
        if value.abs() < threshold && *value != 0.0 {
            let survives = random.uniform(position) * threshold < value.abs();
            *value = if survives { threshold.copysign(*value) } else { 0.0 };
        }
    }
    if own.is_finite() { [&[own], &history[..history.len() - 1]].concat() } else { history.to_vec() }
}
