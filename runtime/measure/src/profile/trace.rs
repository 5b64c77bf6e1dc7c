//! Profiles as timelines.

use dnnc_runtime::trace::{Clock, Span, Timeline};

use super::{Profile, figure};

/// For each profile, a run in which every kernel takes its median time.
pub fn timelines(profiles: &[Profile]) -> Vec<Timeline> {
    let timeline = |profile: &Profile| {
        let spans = profile.kernels.iter().scan(0u64, |end, each| {
            let (kernel, length) = (&each.kernel, (each.time_ms * 1e6).round() as u64);
            let start = std::mem::replace(end, end.saturating_add(length));
            let figures = [("GFLOP/s", each.gflop_per_s), ("GB/s", each.gb_per_s), ("W", each.power_w)];
            let mut details =
                vec![("nodes", kernel.nodes.join(", ")), ("algorithm", kernel.algorithm.clone())];
            details.extend(figures.into_iter().filter_map(|(unit, value)| Some((unit, figure(value?)))));
            let track = format!("{} kernels, at their median times", kernel.target);
            Some(Span { details, ..Span::new(track, kernel.name.as_str(), start, length) })
        });
        let clock = if profile.simulated { Clock::Cycles } else { Clock::Nanoseconds };
        Timeline { name: profile.setting(), clock, spans: spans.collect() }
    };
    profiles.iter().map(timeline).collect()
}
