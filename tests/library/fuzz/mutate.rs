//! Ways to damage text and bytes.

use fastrand::Rng;

/// Sizes are small, or else too large for any splat, so that no mutant takes much memory.
const NUMBERS: &[&str] = &[
    "0",
    "1",
    "2",
    "3",
    "33",
    "-1",
    "4294967296",
    "1099511627776",
    "281474976710656",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "0x7F",
    "1e400",
    "0.5",
];
const ODDITIES: &[&str] =
    &["\"", "\\", "é", "\u{feff}", "\0", "\r", "\n", "{-#", "#-}", "//", "^", "@", "-", "0x"];

pub fn pick<'a, T>(rng: &mut Rng, items: &'a [T]) -> &'a T {
    &items[rng.usize(..items.len())]
}

/// Runs of digits, runs of letters, and single other characters. An `x` after a digit stands alone.
pub fn tokens(mut text: &str) -> Vec<&str> {
    let mut tokens: Vec<&str> = Vec::new();
    while let Some(first) = text.chars().next() {
        let is_times = first == 'x' && tokens.last().is_some_and(|last| is_number(last));
        let continues = |c: char| match first {
            '0'..='9' => c.is_ascii_digit(),
            'a'..='z' | '%' if !is_times => c.is_ascii_alphanumeric() || c == '_' || c == '.',
            _ => false,
        };
        let len = text.char_indices().skip(1).find(|&(_, c)| !continues(c)).map_or(text.len(), |(at, _)| at);
        tokens.push(text.split_at(len).0);
        text = &text[len..];
    }
    tokens
}

fn is_number(token: &str) -> bool {
    token.starts_with(|c: char| c.is_ascii_digit())
}

/// One of the texts, changed in up to three places.
pub fn text(rng: &mut Rng, corpus: &[Vec<&str>]) -> String {
    let mut text = pick(rng, corpus).clone();
    for _ in 0..rng.usize(1..=3) {
        let donor = pick(rng, corpus);
        change(rng, &mut text, donor);
    }
    text.concat()
}

/// Most changes swap like for like, so that many mutants get past the parser.
fn change<'t>(rng: &mut Rng, text: &mut Vec<&'t str>, donor: &[&'t str]) {
    let kinds: [fn(&str) -> bool; 4] = [
        is_number,
        |token| token.starts_with('%'),
        |token| token.len() > 1 && token.contains('.'),
        |token| token.starts_with(['i', 'f']) && !token.contains('.'),
    ];
    let is_kind = *pick(rng, &kinds);
    let places: Vec<usize> = (0..text.len()).filter(|&at| is_kind(text[at])).collect();
    let others: Vec<&str> = donor.iter().copied().filter(|token| is_kind(token)).collect();
    let at = if places.is_empty() { rng.usize(..text.len()) } else { *pick(rng, &places) };
    let (own, foreign) = (span(rng, text.len()), span(rng, donor.len()));
    match rng.u8(..12) {
        0 => drop(text.splice(own, [" "])),
        1 => drop(text.splice(own, donor[foreign].iter().copied())),
        2 => text.insert(own.start, *pick(rng, ODDITIES)),
        3 => text.truncate(own.end),
        _ if is_number(text[at]) || others.is_empty() => text[at] = *pick(rng, NUMBERS),
        _ => text[at] = *pick(rng, &others),
    }
}

fn span(rng: &mut Rng, len: usize) -> std::ops::Range<usize> {
    let start = rng.usize(..len);
    start..len.min(start + rng.usize(1..=8))
}

/// One of the files, changed in up to three places. Most changes keep the length, which messages state.
pub fn bytes(rng: &mut Rng, corpus: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = pick(rng, corpus).clone();
    for _ in 0..rng.usize(1..=3) {
        let donor = pick(rng, corpus);
        let (own, foreign) = (span(rng, bytes.len()), span(rng, donor.len()));
        match rng.u8(..12) {
            0 => drop(bytes.splice(own, donor[foreign].iter().copied())),
            1 => bytes.truncate(own.end),
            2 => bytes[own].fill(0xff),
            3..=5 => bytes[own.start] ^= 1 << rng.u8(..8),
            _ => bytes[own.start] = rng.u8(..8),
        }
    }
    bytes
}
