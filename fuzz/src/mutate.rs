//! Ways to damage an input.

mod protobuf;
mod text;

use std::ops::Range;

use fastrand::Rng;

pub(crate) use self::protobuf::protobuf;
pub(crate) use self::text::text;

/// Numbers at which sizes, axes and their arithmetic go wrong.
const EDGES: [i64; 19] = [
    0,
    1,
    2,
    3,
    4,
    7,
    33,
    -1,
    -2,
    -5,
    1 << 20,
    1 << 31,
    u32::MAX as i64,
    1 << 32,
    1 << 40,
    1 << 48,
    1 << 62,
    i64::MAX,
    i64::MIN,
];

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

/// Up to eight neighbours among so many.
fn span(rng: &mut Rng, len: usize) -> Range<usize> {
    let start = rng.usize(..len.max(1));
    start..len.min(start + rng.usize(1..=8))
}

/// Most changes keep the length, which binary formats state.
pub(crate) fn bytes(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8> {
    let mut bytes = input.to_vec();
    let (own, foreign) = (span(rng, bytes.len()), span(rng, donor.len()));
    match rng.u8(..12) {
        kind if kind == 0 || own.is_empty() => drop(bytes.splice(own, donor[foreign].iter().copied())),
        1 => bytes.truncate(own.end),
        2..=5 => {
            let width = pick(rng, &[4, 8]);
            let word = bytes[own.start / width * width..].iter_mut().take(width);
            word.zip(pick(rng, &EDGES).to_le_bytes()).for_each(|(byte, edge)| *byte = edge);
        }
        6..=8 => bytes[own.start] ^= 1 << rng.u8(..8),
        _ => bytes[own.start] = rng.u8(..8),
    }
    bytes
}
