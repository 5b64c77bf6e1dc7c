//! SC's timeline: a span for each launch, merged with its neighbours when there would be too many to open.

use std::ops::Range;
use std::sync::Arc;

use dnnc_runtime::Simulation;
use dnnc_runtime::trace::{Clock, Span, Timeline};

use crate::{Image, Pipeline, TARGET};

/// About the most spans of one pipeline.
const MAX_SPANS: usize = 20_000;

/// Launches of one layer that followed each other on a pipeline.
struct Stretch {
    layer: usize,
    /// The instruction of the first.
    position: usize,
    cycles: Range<u64>,
    launches: u64,
    busy: u64,
}

impl Stretch {
    /// Takes in the next one, if the two together last no longer than `grain`.
    fn absorb(&mut self, next: &Self, grain: u64) -> bool {
        let fits = self.layer == next.layer && next.cycles.end - self.cycles.start <= grain;
        if fits {
            self.cycles.end = next.cycles.end;
            self.launches += next.launches;
            self.busy += next.busy;
        }
        fits
    }
}

#[derive(Default)]
struct Track {
    stretches: Vec<Stretch>,
    grain: u64,
    /// How many stretches were left by the last merging.
    merged: usize,
}

#[derive(Default)]
pub(super) struct Recorder([Track; Pipeline::COUNT]);

impl Recorder {
    pub fn record(
        &mut self,
        pipeline: Pipeline,
        layer: usize,
        position: usize,
        cycles: Range<u64>,
        busy: u64,
    ) {
        let Track { stretches, grain, merged } = &mut self.0[pipeline.index()];
        let (end, next) = (cycles.end, Stretch { layer, position, cycles, launches: 1, busy });
        if !stretches.last_mut().is_some_and(|last| last.absorb(&next, *grain)) {
            stretches.push(next);
        }
        if stretches.len() > MAX_SPANS.max(2 * *merged) {
            // Two neighbours that stay apart last longer than the grain, so this leaves half at most.
            *grain = 4 * end / MAX_SPANS as u64;
            stretches.dedup_by(|next, last| last.absorb(next, *grain));
            *merged = stretches.len();
        }
    }

    pub fn timeline(self, image: &Image, simulation: &Simulation) -> Timeline {
        let names: Vec<Arc<str>> = image.layers.iter().map(|layer| layer.name.as_str().into()).collect();
        let (mut spans, mut start) = (Vec::new(), 0);
        for (layer, name) in simulation.layers.iter().zip(&names) {
            let details = vec![("nodes", layer.nodes.join(", ")), ("macs", layer.macs.to_string())];
            spans.push(Span { details, ..Span::new("layers", name.clone(), start, layer.cycles) });
            start += layer.cycles;
        }
        for (pipeline, Track { stretches, .. }) in (0..).map(Pipeline).zip(self.0) {
            let track: Arc<str> = pipeline.name().into();
            spans.extend(stretches.into_iter().map(|Stretch { layer, position, cycles, launches, busy }| {
                Span {
                    details: vec![
                        ("instruction", format!("{position}: {}", image.program.code[position])),
                        ("launches", launches.to_string()),
                        ("busy", busy.to_string()),
                    ],
                    ..Span::new(track.clone(), names[layer].clone(), cycles.start, cycles.end - cycles.start)
                }
            }));
        }
        Timeline { name: TARGET.into(), clock: Clock::Cycles, spans }
    }
}
