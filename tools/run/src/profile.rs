//! The options of a profile, and its table.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use dnnc_measure::power::Choice;
use dnnc_measure::profile::{self, KernelProfile, Profile, Settings, figure};
use dnnc_runtime::files::{FileError, write_whole};
use dnnc_runtime::trace;
use serde_json::json;

use crate::{Reply, cost, printable, seconds};

/// How thoroughly to measure.
#[derive(Args)]
pub struct Measuring {
    /// For at least how long to time a model's runs [default: 1, and in a sweep 0.2].
    #[arg(long, value_parser = seconds)]
    seconds: Option<Duration>,
    /// The power meter: auto, none, rapl[:ZONE], nvml[:INDEX] or hwmon[:SENSOR].
    #[arg(long, default_value = "auto")]
    meter: Choice,
    /// For how long to read the meter for each kernel [default: as long as it needs].
    #[arg(long, value_name = "SECONDS", value_parser = window)]
    power_seconds: Option<Duration>,
    /// Where the machine that measures has sysfs, for RAPL and hwmon.
    #[arg(long, value_name = "DIR", default_value = "/sys")]
    sysfs: PathBuf,
}

impl Measuring {
    /// What the arguments change of some defaults.
    pub fn over(&self, mut settings: Settings) -> Settings {
        settings.duration = self.seconds.unwrap_or(settings.duration);
        (settings.meter, settings.power_window, settings.sysfs) =
            (self.meter.clone(), self.power_seconds, self.sysfs.clone());
        settings
    }
}

fn window(text: &str) -> Result<Duration, &'static str> {
    seconds(text).ok().filter(|window| !window.is_zero()).ok_or("expected a number of seconds above 0")
}

/// A kind of file that profiles are written to.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Form {
    Csv,
    Html,
    Trace,
}

impl Form {
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::Csv, Self::Html, Self::Trace];

    /// That of its option.
    pub fn name(self) -> &'static str {
        ["csv", "html", "trace"][self as usize]
    }

    /// Writes a file, whole or not at all.
    pub fn save(self, path: &Path, title: &str, profiles: &[Profile]) -> Result<(), FileError> {
        let text = match self {
            Self::Csv => profile::csv(profiles),
            Self::Html => profile::html(title, profiles),
            Self::Trace => return trace::save(path, &profile::timelines(profiles)),
        };
        write_whole(path, |out| out.write_all(text.as_bytes()))
    }
}

/// The files to write a profile to.
#[derive(Args)]
pub struct Forms {
    /// Writes a row for each kernel.
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Writes a page with charts, which needs no other file.
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Writes a timeline, which Perfetto opens.
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

impl Forms {
    /// Writes the files, and gives the rest. In JSON, the profiles after the first are its `others`.
    pub fn reply(&self, model: &Path, profiles: &[Profile]) -> Result<Reply, FileError> {
        let title = model.file_name().unwrap_or_default().to_string_lossy();
        for (form, path) in Form::ALL.into_iter().zip([&self.csv, &self.html, &self.trace]) {
            path.iter().try_for_each(|path| form.save(path, &title, profiles))?;
        }
        let mut json = json!(profiles.first());
        if let [_, others @ ..] = profiles
            && !others.is_empty()
        {
            json["others"] = json!(others);
        }
        Ok(Reply { text: Vec::from_iter(profiles.iter().map(text)).join("\n"), json })
    }
}

/// A heading, and its cell for a kernel. A column with no cell at all is left out.
type Column = (&'static str, fn(&KernelProfile) -> Option<String>);

const COLUMNS: &[Column] = &[
    ("kernel", |k| Some(printable(k.kernel.label()))),
    ("ms", |k| Some(format!("{:.4}", k.time_ms))),
    ("±", |k| k.cycles.is_none().then(|| cost::percent(k.spread.relative()))),
    ("simulated cycles", |k| k.cycles.map(|cycles| cycles.to_string())),
    ("share", |k| Some(cost::percent(k.share))),
    ("GFLOP/s", |k| k.gflop_per_s.map(figure)),
    ("GB/s", |k| k.gb_per_s.map(figure)),
    ("FLOP/B", |k| k.roofline.map(|place| figure(place.flops_per_byte))),
    ("of roof", |k| k.roofline.map(|place| cost::percent(place.share_of_roof))),
    ("bound", |k| k.roofline.map(|place| place.bound.name().into())),
    ("W", |k| k.power_w.map(figure)),
    ("mJ", |k| k.energy_j.map(|joules| figure(1e3 * joules))),
];

fn text(profile: &Profile) -> String {
    let Profile { kernels, total_ms, kernels_ms, spread, .. } = profile;
    let mut text = printable(profile.setting()) + "\n" + &Reply::description(&profile.description).text;
    let columns = Vec::from_iter(
        COLUMNS.iter().filter(|(_, cell)| kernels.iter().any(|kernel| cell(kernel).is_some())),
    );
    let row = |kernel| columns.iter().map(|(_, cell)| cell(kernel).unwrap_or_else(|| "-".into())).collect();
    let heading = columns.iter().map(|(heading, _)| heading.to_string()).collect();
    if !kernels.is_empty() {
        text += &format!(
            "\n{}\n",
            cost::table(&Vec::from_iter([heading].into_iter().chain(kernels.iter().map(row))))
        );
    }
    text += &match profile.simulated {
        true => format!("a run takes {total_ms:.4} ms, simulated\n"),
        false => format!(
            "a run takes {total_ms:.4} ms ± {} ({} runs), and its {} kernel(s) add up to {kernels_ms:.4} ms\n",
            cost::percent(spread.relative()),
            spread.runs,
            kernels.len()
        ),
    };
    let [watts, idle, millijoules] =
        [profile.power_w, profile.idle_power_w, profile.energy_j.map(|joules| 1e3 * joules)].map(figure);
    let notes = [
        profile.transfer_ms.map(|time| format!("copies to and from the device take {time:.4} ms more")),
        kernels
            .iter()
            .find_map(|kernel| kernel.roofline)
            .map(|place| format!("the device computes up to {} GFLOP/s", figure(place.peak_gflop_per_s))),
        profile
            .meter
            .as_ref()
            .map(|meter| format!("{watts} W and {millijoules} mJ a run, and {idle} W idle, by {meter}")),
        profile.power_reason.as_ref().map(|reason| format!("no power: {reason}")),
    ];
    text.extend(notes.into_iter().flatten().map(|note| printable(note) + "\n"));
    text
}
