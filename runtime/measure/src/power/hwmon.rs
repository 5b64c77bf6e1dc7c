//! Sensors on a board, through Linux's hwmon.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Counter, Found, Meter, Pace, Reading, attribute, entries};

/// Chips that are known not to measure the CPU, and so are used only if they are named.
const GPU_CHIPS: [&str; 5] = ["amdgpu", "i915", "nouveau", "radeon", "xe"];
/// How often a chip is taken to update if it does not say, and the least that it is taken to if it does.
const INTERVAL_MS: (u64, u64) = (100, 25);
/// The longest interval that is waited for.
const MAX_INTERVAL_MS: u64 = 10_000;

struct Sensor {
    chip: String,
    /// Such as `power1`.
    channel: String,
    label: Option<String>,
    folder: PathBuf,
    /// The file of its value.
    file: PathBuf,
}

enum Source {
    Microwatts(PathBuf),
    Microjoules(Counter),
    MillivoltsAndMilliamperes(PathBuf, PathBuf),
}

struct Hwmon {
    name: String,
    interval: Duration,
    source: Source,
}

pub(super) fn open(sysfs: &Path, wanted: Option<&str>) -> Found {
    let folder = sysfs.join("class/hwmon");
    let all: Vec<Sensor> = entries(&folder).iter().flat_map(|(_, chip)| sensors(chip)).collect();
    let suits = |sensor: &&Sensor| match wanted {
        Some(wanted) => sensor.names().iter().any(|name| name == wanted),
        None => !GPU_CHIPS.contains(&sensor.chip.as_str()),
    };
    match all.iter().filter(suits).collect::<Vec<_>>()[..] {
        [sensor] => sensor.open(),
        _ if all.is_empty() => Err(format!("no power sensor is in {}", folder.display())),
        _ => {
            let names: Vec<String> =
                all.iter().map(|sensor| format!("hwmon:{} ({})", sensor.id(), sensor.title())).collect();
            Err(format!("name the meter that feeds the device, one of {}", names.join(", ")))
        }
    }
}

fn sensors(folder: &Path) -> Vec<Sensor> {
    let chip: String = attribute(&folder.join("name")).unwrap_or_default();
    let sensor = |(file, path): (String, PathBuf)| {
        let (channel, item) = file.split_once('_')?;
        let kind = channel.trim_end_matches(|c: char| c.is_ascii_digit());
        let labelled = match (kind, item) {
            ("power" | "energy", "input") => channel.into(),
            ("power", "average") if !folder.join(format!("{channel}_input")).exists() => channel.into(),
            // This chip, which Jetson boards have, leaves the product to the host. Its fourth channel is a sum.
            ("curr", "input") if chip == "ina3221" && channel != "curr4" => channel.replace("curr", "in"),
            _ => return None,
        };
        let label = attribute(&folder.join(labelled + "_label")).ok();
        Some(Sensor { chip: chip.clone(), channel: channel.into(), label, folder: folder.into(), file: path })
    };
    entries(folder).into_iter().filter_map(sensor).collect()
}

impl Sensor {
    /// A name that no other sensor has.
    fn id(&self) -> String {
        format!("{}/{}", self.folder.file_name().unwrap_or_default().display(), self.channel)
    }

    fn title(&self) -> String {
        format!("{}/{}", self.chip, self.label.as_ref().unwrap_or(&self.channel))
    }

    fn names(&self) -> Vec<String> {
        let names = [self.id(), self.title(), format!("{}/{}", self.chip, self.channel), self.chip.clone()];
        names.into_iter().chain(self.label.clone()).collect()
    }

    fn open(&self) -> Found {
        let (file, channel) = (self.file.clone(), &self.channel);
        let source = match channel.strip_prefix("curr") {
            Some(number) => {
                Source::MillivoltsAndMilliamperes(self.folder.join(format!("in{number}_input")), file)
            }
            None if channel.starts_with("energy") => Source::Microjoules(Counter::open(file, None)?),
            None => Source::Microwatts(file),
        };
        let intervals = ["update_interval".into(), format!("{channel}_average_interval")];
        let stated = intervals.iter().filter_map(|name| attribute::<u64>(&self.folder.join(name)).ok()).max();
        let interval =
            Duration::from_millis(stated.unwrap_or(INTERVAL_MS.0).clamp(INTERVAL_MS.1, MAX_INTERVAL_MS));
        let mut meter = Hwmon { name: format!("hwmon: {}", self.title()), interval, source };
        meter.read().map(|_| Box::new(meter) as _)
    }
}

impl Meter for Hwmon {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn pace(&self) -> Pace {
        // The update under way when a load begins is partly of the time before.
        Pace { settle: 2 * self.interval, window: 4 * self.interval }
    }

    fn read(&mut self) -> Result<Reading, String> {
        let number = |path: &Path| attribute::<i64>(path).map(|value| value as f64);
        Ok(match &mut self.source {
            Source::Microwatts(path) => Reading::Watts(number(path)? / 1e6),
            Source::Microjoules(counter) => Reading::Joules(counter.joules()?),
            Source::MillivoltsAndMilliamperes(volts, amperes) => {
                Reading::Watts(number(volts)? * number(amperes)? / 1e6)
            }
        })
    }
}
