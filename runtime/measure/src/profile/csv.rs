//! Profiles as CSV, after RFC 4180.

use super::{KernelProfile, Profile};

type Column = (&'static str, fn(&Profile, &KernelProfile) -> String);

const COLUMNS: &[Column] = &[
    ("name", |_, k| text(&k.kernel.name)),
    ("nodes", |_, k| text(&k.kernel.nodes.join(" "))),
    ("target", |_, k| text(&k.kernel.target)),
    ("algorithm", |_, k| text(&k.kernel.algorithm)),
    ("format", |_, k| text(&k.kernel.format)),
    ("operands", |_, k| text(&Vec::from_iter(k.kernel.operands.iter().map(ToString::to_string)).join(" "))),
    ("result", |_, k| text(&cell(k.kernel.result.as_ref()))),
    ("flops", |_, k| cell(k.kernel.flops)),
    ("bytes", |_, k| cell(k.kernel.bytes)),
    ("time_ms", |_, k| k.time_ms.to_string()),
    ("min_ms", |_, k| k.spread.min_ms.to_string()),
    ("p10_ms", |_, k| k.spread.p10_ms.to_string()),
    ("p90_ms", |_, k| k.spread.p90_ms.to_string()),
    ("max_ms", |_, k| k.spread.max_ms.to_string()),
    ("runs", |_, k| k.spread.runs.to_string()),
    ("simulated_cycles", |_, k| cell(k.cycles)),
    ("share", |_, k| k.share.to_string()),
    ("gflop_per_s", |_, k| cell(k.gflop_per_s)),
    ("gb_per_s", |_, k| cell(k.gb_per_s)),
    ("flops_per_byte", |_, k| cell(k.roofline.map(|place| place.flops_per_byte))),
    ("bound", |_, k| cell(k.roofline.map(|place| place.bound.name()))),
    ("share_of_roof", |_, k| cell(k.roofline.map(|place| place.share_of_roof))),
    ("power_w", |_, k| cell(k.power_w)),
    ("idle_power_w", |profile, _| cell(profile.idle_power_w)),
    ("energy_j", |_, k| cell(k.energy_j)),
    ("power_reason", |_, k| text(&cell(k.power_reason.as_ref()))),
    ("machine", |profile, _| text(&profile.machine.name)),
];

/// A row for each kernel. The keys of the description are columns too, as `description.KEY`.
pub fn csv(profiles: &[Profile]) -> String {
    let keys =
        std::collections::BTreeSet::from_iter(profiles.iter().flat_map(|profile| profile.description.keys()));
    let heading = COLUMNS.iter().map(|(name, _)| name.to_string());
    let mut rows =
        vec![Vec::from_iter(heading.chain(keys.iter().map(|key| text(&format!("description.{key}")))))];
    for profile in profiles {
        for kernel in &profile.kernels {
            let described = keys.iter().map(|&key| text(&cell(profile.description.get(key))));
            rows.push(COLUMNS.iter().map(|(_, value)| value(profile, kernel)).chain(described).collect());
        }
    }
    rows.iter().map(|row| row.join(",") + "\r\n").collect()
}

fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Quotes text, and keeps a spreadsheet from taking it for a formula.
fn text(value: &str) -> String {
    let is_formula =
        value.trim_start().starts_with(['=', '+', '-', '@']) || value.starts_with(['\t', '\r', '\n']);
    let guard = if is_formula && value.parse::<f64>().is_err() { "'" } else { "" };
    format!("\"{guard}{}\"", value.replace('"', "\"\"").replace('\0', "\u{fffd}"))
}
