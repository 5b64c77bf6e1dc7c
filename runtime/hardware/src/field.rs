//! One field of a description, and its text.

use std::fmt;

use crate::either;

/// A field, to be read or set.
pub enum Field<'a> {
    /// One of a few names.
    Choice(&'a mut dyn Choice),
    /// A whole number.
    Number {
        /// The number, which is at least 1.
        value: &'a mut u32,
        /// The greatest that it may be.
        most: u32,
    },
}

/// A value that is one of a few, and displays as its name.
pub trait Choice: fmt::Display {
    /// The names of all.
    fn names(&self) -> Vec<String>;

    /// Becomes the one at a position of [`Self::names`].
    fn choose(&mut self, position: usize);
}

impl Field<'_> {
    pub(crate) fn set(self, text: &str) -> Result<(), String> {
        match self {
            Self::Choice(value) => match value.names().iter().position(|name| name == text) {
                Some(position) => value.choose(position),
                None => return Err(format!("is {text}, but must be {}", either(value.names()))),
            },
            Self::Number { value, most } => {
                let found = parse_size(text).filter(|number| (1..=most).contains(number));
                *value = found.ok_or_else(|| out_of_range(text, most))?;
            }
        }
        Ok(())
    }

    pub(crate) fn check(self) -> Result<(), String> {
        match self {
            Self::Number { value, most } if !(1..=most).contains(value) => Err(out_of_range(value, most)),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Choice(value) => value.fmt(f),
            Self::Number { value, .. } => value.fmt(f),
        }
    }
}

fn out_of_range(value: impl fmt::Display, most: u32) -> String {
    format!("is {value}, but must be a whole number from 1 to {most}")
}

fn parse_size(text: &str) -> Option<u32> {
    let units = [("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30), ("", 1)];
    let (digits, unit) = units.iter().find_map(|&(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))?;
    digits.trim().parse::<u32>().ok()?.checked_mul(unit)
}
