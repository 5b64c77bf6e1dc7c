//! The fields of a description by their keys, such as `matrix.m`. Files, `set` and range checks share the list.

use super::{ElementType, Hardware, HardwareError, Memory, SCRATCHPAD_PITCH, SCRATCHPADS};

/// A key that stands for the three sides of the matrix unit.
pub(super) const MATRIX_SIZE: &str = "matrix.size";

pub(super) enum Field<'a> {
    Type(&'a mut ElementType),
    /// A number from 1 to `most`.
    Number {
        value: &'a mut u32,
        most: u32,
    },
}

/// The key of one of [`Hardware::memories`].
pub(super) fn memory_key(index: usize) -> String {
    if index < SCRATCHPADS { format!("scratchpad.{index}") } else { "accumulator".into() }
}

impl Hardware {
    /// Sets the field that a key names, such as `matrix.m` to `16` or `scratchpad.0.bytes` to `512KiB`.
    ///
    /// Fields depend on each other, so call [`Self::check`] after the last change.
    pub fn set(&mut self, key: &str, text: &str) -> Result<(), HardwareError> {
        if key == MATRIX_SIZE {
            return ["matrix.m", "matrix.k", "matrix.n"].iter().try_for_each(|key| self.set(key, text));
        }
        let refuse = |problem| HardwareError::field(key, problem);
        match self.fields().into_iter().find(|(known, _)| known == key) {
            Some((_, Field::Type(value))) => {
                let found = ElementType::ALL.into_iter().find(|known| known.to_string() == text);
                *value =
                    found.ok_or_else(|| refuse(format!("is {text}, but must be i8, i16, i32 or f32")))?;
            }
            Some((_, Field::Number { value, most })) => {
                let found = parse_size(text).filter(|number| (1..=most).contains(number));
                *value = found.ok_or_else(|| refuse(out_of_range(text, most)))?;
            }
            None => return Err(refuse(UNKNOWN.into())),
        }
        Ok(())
    }

    /// The keys and values that [`Self::set`] needs to make this of `other`.
    pub(crate) fn differences(&self, other: &Self) -> Vec<(String, String)> {
        let text = |hardware: &Self| -> Vec<_> {
            let value = |field: Field<'_>| match field {
                Field::Type(value) => value.to_string(),
                Field::Number { value, .. } => value.to_string(),
            };
            hardware.clone().fields().into_iter().map(|(key, field)| (key, value(field))).collect()
        };
        let others = text(other);
        text(self).into_iter().filter(|field| !others.contains(field)).collect()
    }

    pub(super) fn check_ranges(&self) -> Result<(), HardwareError> {
        self.clone().fields().into_iter().try_for_each(|(key, field)| match field {
            Field::Number { value, most } if !(1..=most).contains(value) => {
                Err(HardwareError::field(key, out_of_range(value, most)))
            }
            _ => Ok(()),
        })
    }

    pub(super) fn fields(&mut self) -> Vec<(String, Field<'_>)> {
        let number = |value, most| Field::Number { value, most };
        let units = [
            ("types.narrow", Field::Type(&mut self.narrow)),
            ("types.wide", Field::Type(&mut self.wide)),
            ("matrix.m", number(&mut self.matrix.m, 256)),
            ("matrix.k", number(&mut self.matrix.k, 256)),
            ("matrix.n", number(&mut self.matrix.n, 256)),
            ("vector.lanes", number(&mut self.lanes, 4096)),
            ("dma.bytes_per_cycle", number(&mut self.dma_bytes_per_cycle, 1 << 16)),
        ];
        let mut fields = Vec::from(units.map(|(key, field)| (key.to_owned(), field)));
        for (index, memory) in self.scratchpads.iter_mut().chain([&mut self.accumulator]).enumerate() {
            let Memory { bytes, banks, word_bytes, ports } = memory;
            let parts = [
                ("bytes", number(bytes, SCRATCHPAD_PITCH)),
                ("banks", number(banks, 256)),
                ("word_bytes", number(word_bytes, 4096)),
                ("ports", number(ports, 64)),
            ];
            fields.extend(parts.map(|(name, field)| (format!("{}.{name}", memory_key(index)), field)));
        }
        fields
    }
}

const UNKNOWN: &str = "does not exist; there are types.{narrow,wide}, matrix.{m,k,n,size}, vector.lanes, \
    dma.bytes_per_cycle, and {bytes,banks,word_bytes,ports} of scratchpad.0 to scratchpad.4 and accumulator";

fn out_of_range(value: impl std::fmt::Display, most: u32) -> String {
    format!("is {value}, but must be a whole number from 1 to {most}")
}

fn parse_size(text: &str) -> Option<u32> {
    let units = [("KiB", 1 << 10), ("MiB", 1 << 20), ("", 1)];
    let (digits, unit) = units.iter().find_map(|&(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))?;
    digits.trim().parse::<u32>().ok()?.checked_mul(unit)
}
