//! The text of each kind of operand, both ways.

use std::collections::HashMap;
use std::fmt;

use crate::isa::syntax::Operand;
use crate::{Address, Immediate, Mode, Register};

/// What a float that has no decimal form starts with. Its bits follow.
const FLOAT_BITS: &str = "f32:";

/// Constants from here up are most likely addresses, which read better in hexadecimal.
const HEXADECIMAL_FROM: i64 = 1 << 16;

struct Number(i64);

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 < HEXADECIMAL_FROM { write!(f, "{}", self.0) } else { write!(f, "{:#x}", self.0) }
    }
}

impl fmt::Display for Operand<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Register(register) => write!(f, "r{}", register.0),
            Self::Indexed(offset, register) => write!(f, "{offset}(r{})", register.0),
            Self::Pipeline(pipeline) => pipeline.0.fmt(f),
            Self::PipelineRegister(register) => register.fmt(f),
            Self::Kernel(number) | Self::Count(number) => number.fmt(f),
            Self::Target(target) => write!(f, "L{target}"),
            Self::Integer(integer) => Number((**integer).into()).fmt(f),
            Self::Address(Address { outer, inner, constant, register }) => {
                write!(f, "{{{outer}:{inner}:{}:{register}}}", Number((*constant).into()))
            }
            Self::Element(Immediate::Integer(value)) => value.fmt(f),
            Self::Element(Immediate::Float(bits)) => match f32::from_bits(*bits) {
                value if value.is_nan() => write!(f, "{FLOAT_BITS}{bits:#x}"),
                value => write!(f, "{value:?}"),
            },
            Self::Mode(mode) => (**mode as u8).fmt(f),
            Self::Flag(flag) => u8::from(**flag).fmt(f),
        }
    }
}

impl Operand<'_> {
    /// Fills it in from its text, or says what it should have been.
    pub(super) fn parse(self, text: &str, labels: &HashMap<&str, u32>) -> Result<(), &'static str> {
        match self {
            Self::Register(register) => *register = parse_register(text).ok_or("a register, such as r1")?,
            Self::Indexed(offset, register) => {
                (*offset, *register) =
                    parse_indexed(text).ok_or("an offset and a register, such as 8(r1)")?;
            }
            Self::Pipeline(pipeline) => pipeline.0 = parse_number(text).ok_or("a pipeline's number")?,
            Self::PipelineRegister(register) => {
                *register = parse_number(text).ok_or("a number from 1 to 15")?
            }
            Self::Kernel(kernel) => {
                *kernel =
                    parse_number(text.strip_prefix('#').unwrap_or(text)).ok_or("a micro-kernel's number")?;
            }
            Self::Target(target) => *target = *labels.get(text).ok_or("a label that is defined")?,
            Self::Integer(integer) => *integer = parse_word(text).ok_or("a 32-bit integer")?,
            Self::Count(count) => *count = parse_number(text).ok_or("a count")?,
            Self::Address(address) => {
                *address = parse_address(text).ok_or("an address, such as {0:32:128:0}")?
            }
            Self::Element(element) => *element = parse_element(text).ok_or("a 32-bit integer or a float")?,
            Self::Mode(mode) => {
                *mode = *parse_number::<usize>(text)
                    .and_then(|at| Mode::ALL.get(at))
                    .ok_or("a mode from 0 to 3")?;
            }
            Self::Flag(flag) => {
                *flag = parse_number::<u8>(text).filter(|&flag| flag < 2).ok_or("0 or 1")? == 1
            }
        }
        Ok(())
    }
}

/// A decimal or hexadecimal integer.
pub(super) fn parse_number<T: TryFrom<i64>>(text: &str) -> Option<T> {
    let text = text.trim();
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let (radix, digits) = digits.strip_prefix("0x").map_or((10, digits), |digits| (16, digits));
    let magnitude = i64::try_from(u64::from_str_radix(digits, radix).ok()?).ok()?;
    T::try_from(sign * magnitude).ok()
}

/// Thirty-two bits, written with or without a sign.
fn parse_word(text: &str) -> Option<i32> {
    parse_number(text).or_else(|| parse_number(text).map(u32::cast_signed))
}

fn parse_register(text: &str) -> Option<Register> {
    text.trim().strip_prefix('r')?.parse().ok().map(Register)
}

fn parse_indexed(text: &str) -> Option<(i32, Register)> {
    let (offset, register) = text.strip_suffix(')')?.split_once('(')?;
    Some((parse_word(offset)?, parse_register(register)?))
}

fn parse_address(text: &str) -> Option<Address> {
    let parts: Vec<_> = text.strip_prefix('{')?.strip_suffix('}')?.split(':').collect();
    let [outer, inner, constant, register] = parts[..] else { return None };
    Some(Address {
        outer: parse_word(outer)?,
        inner: parse_word(inner)?,
        constant: parse_word(constant)?.cast_unsigned(),
        register: parse_number(register)?,
    })
}

fn parse_element(text: &str) -> Option<Immediate> {
    if let Some(bits) = text.strip_prefix(FLOAT_BITS) {
        return parse_number(bits).map(Immediate::Float);
    }
    match parse_number::<i64>(text) {
        Some(integer) => i32::try_from(integer).ok().map(Immediate::Integer),
        None => text.parse::<f32>().ok().map(Immediate::from),
    }
}
