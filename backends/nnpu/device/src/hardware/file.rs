//! A description as a TOML file.

use std::{fmt, fs};

use toml::{Table, Value};

use super::fields::{Field, MATRIX_SIZE};
use super::{Hardware, HardwareError};

const VERSION: i64 = 1;

impl Hardware {
    /// The preset of that name, or else the description in the file of that name.
    pub fn load(name: &str) -> Result<Self, HardwareError> {
        if let Some(preset) = Self::preset(name) {
            return Ok(preset);
        }
        let unreadable =
            |cause: std::io::Error| HardwareError::Read { name: name.into(), cause: cause.to_string() };
        Self::parse(&fs::read_to_string(name).map_err(unreadable)?)
    }

    /// Reads and checks a description. It gives every field, or names a `preset` and overrides some.
    pub fn parse(text: &str) -> Result<Self, HardwareError> {
        let mut table: Table = (text.trim_start_matches('\u{feff}').parse())
            .map_err(|cause: toml::de::Error| HardwareError::Syntax(cause.to_string().trim_end().into()))?;
        if table.remove("version").is_some_and(|version| version.as_integer() != Some(VERSION)) {
            return Err(HardwareError::field(
                "version",
                format!("must be {VERSION}, which this build reads"),
            ));
        }
        let unknown = || HardwareError::field("preset", "must be \"i8\" or \"f32\"");
        let preset =
            table.remove("preset").map(|name| name.as_str().and_then(Self::preset).ok_or_else(unknown));
        let preset = preset.transpose()?;

        let mut given = Vec::new();
        flatten("", table, &mut given)?;
        // A single side overrides the size of all three.
        given.sort_by_key(|(key, _)| key != MATRIX_SIZE);
        let mut hardware = preset.clone().unwrap_or(Self::F32);
        given.iter().try_for_each(|(key, value)| hardware.set(key, value))?;

        let gives = |key: &str| {
            given.iter().any(|(name, _)| name == key || name == MATRIX_SIZE && key.starts_with("matrix."))
        };
        if preset.is_none()
            && let Some((key, _)) = hardware.fields().into_iter().find(|(key, _)| !gives(key))
        {
            return Err(HardwareError::field(
                key,
                "is missing; give it, or start with preset = \"i8\" or \"f32\"",
            ));
        }
        hardware.check()?;
        Ok(hardware)
    }
}

/// Lists a table's values under their dotted keys.
fn flatten(prefix: &str, table: Table, values: &mut Vec<(String, String)>) -> Result<(), HardwareError> {
    for (name, value) in table {
        let key = format!("{prefix}{name}");
        match value {
            Value::Table(table) => flatten(&format!("{key}."), table, values)?,
            Value::String(text) => values.push((key, text)),
            Value::Integer(number) => values.push((key, number.to_string())),
            other => {
                let problem =
                    format!("must be a whole number or a string, and not of type {}", other.type_str());
                return Err(HardwareError::field(key, problem));
            }
        }
    }
    Ok(())
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "version = {VERSION}")?;
        let mut open = String::new();
        for (key, field) in self.clone().fields() {
            let (table, name) = key.rsplit_once('.').expect("every field is in a table");
            if table != open {
                writeln!(f, "\n[{table}]")?;
                open = table.into();
            }
            match field {
                Field::Type(value) => writeln!(f, "{name} = \"{value}\"")?,
                Field::Number { value, .. } => writeln!(f, "{name} = {value}")?,
            }
        }
        Ok(())
    }
}
