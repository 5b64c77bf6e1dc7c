//! `Pack` and `Unpack`: codes in groups, as the digits of numbers, whose bits are laid end to end in words.

use dnnc_dialects::graph::build::Expr;
use dnnc_ir::{DType, Result, Scalar};

use crate::{Node, Rule};

pub(super) fn rules() -> Vec<Rule> {
    const CODE: &str = "axis bits group_size radix";
    vec![
        Rule::new("Pack", 29, "X", pack).attributes(CODE).attributes("output_type"),
        Rule::new("Unpack", 29, "X count", unpack).known("count").attributes(CODE),
    ]
}

/// A way to write a number: so many digits in a radix, the least significant first.
#[derive(Clone, Copy)]
struct Digits {
    radix: i64,
    count: usize,
}

impl Digits {
    fn bits(count: usize) -> Self {
        Self { radix: 2, count }
    }

    /// The digits of a group of the node's codes, and the bits of the same number.
    fn of_group(node: &Node<'_>) -> Result<[Self; 2]> {
        let (radix, count) = match (node.count("bits")?, node.count("radix")?, node.count("group_size")?) {
            (Some(bits @ ..=8), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(count)) => (radix as i64, count),
            _ => {
                return Err(node
                    .error("it needs either 'bits' from 1 to 8, or 'radix' from 2 to 256 and 'group_size'"));
            }
        };
        let limit =
            radix.checked_pow(count as u32).ok_or_else(|| node.error("a group does not fit in 63 bits"))?;
        Ok([Self { radix, count }, Self::bits((limit - 1).ilog2() as usize + 1)])
    }

    fn units(self, x: Expr<'_>) -> Result<Expr<'_>> {
        x.graph().tabulate(DType::I64, &[self.count], |digit| self.radix.pow(digit as u32))
    }

    /// Replaces each number along the last axis by its digits.
    fn spell(self, numbers: Expr<'_>) -> Result<Expr<'_>> {
        let rank = numbers.rank();
        ((numbers.unsqueeze(rank)? / self.units(numbers)?)? % self.radix)?.merge(rank - 1..rank + 1)
    }

    /// Reads the digits along the last axis as `len` numbers, ignoring any more, and taking missing ones as 0.
    fn read(self, digits: Expr<'_>, len: usize) -> Result<Expr<'_>> {
        let (last, needed) = (digits.rank() - 1, len * self.count);
        let padded =
            digits.pad_axis(last, 0, needed.saturating_sub(digits.size(last)?), Scalar::from(0i64))?;
        let groups = padded.slice(last, 0..needed)?.split(last, &[len, self.count])?;
        (groups * self.units(digits)?)?.sum(&[last + 1])?.squeeze(&[last + 1])
    }
}

fn word(node: &Node<'_>, dtype: DType) -> Result<Digits> {
    node.require(matches!(dtype, DType::U8 | DType::U32), format_args!("words are u8 or u32, not {dtype}"))?;
    Ok(Digits::bits(8 * dtype.size()))
}

fn pack<'g>(node: &Node<'g>) -> Result<Expr<'g>> {
    let (x, dtype) = (node.operand(0)?, node.dtype("output_type")?.unwrap_or(DType::U8));
    let (axis, [codes, bits], word) = (node.axis(-1, x.rank())?, Digits::of_group(node)?, word(node, dtype)?);
    let (last, groups) = (x.rank() - 1, x.size(axis)?.div_ceil(codes.count));
    let stream = bits.spell(codes.read(x.move_axis(axis, last)?.cast(DType::I64)?, groups)?)?;
    word.read(stream, (groups * bits.count).div_ceil(word.count))?.cast(dtype)?.move_axis(last, axis)
}

fn unpack<'g>(node: &Node<'g>) -> Result<Expr<'g>> {
    let (x, count) = (node.operand(0)?, node.to_size("count", node.known_int(1)?)?);
    let (axis, [codes, bits], word) =
        (node.axis(-1, x.rank())?, Digits::of_group(node)?, word(node, x.dtype())?);
    let (last, groups) = (x.rank() - 1, count.div_ceil(codes.count));
    let words = (groups * bits.count).div_ceil(word.count);
    node.require(
        x.size(axis)? == words,
        format_args!("{count} codes take {words} words, but found {}", x.ty()),
    )?;
    let stream = word.spell(x.move_axis(axis, last)?.cast(DType::I64)?)?;
    codes.spell(bits.read(stream, groups)?)?.slice(last, 0..count)?.cast(DType::U8)?.move_axis(last, axis)
}
