//! Damages text token by token.

use fastrand::Rng;

use super::{EDGES, pick, span};

const ODD_NUMBERS: &[&str] = &["18446744073709551615", "0x7F", "1e400", "0.5"];
const ODDITIES: &[&str] =
    &["\"", "\\", "é", "\u{feff}", "\0", "\r", "\n", "{-#", "#-}", "//", "^", "@", "-", "0x"];

/// Runs of digits, runs of letters, and single other characters. An `x` after a digit stands alone.
fn tokens(mut text: &str) -> Vec<&str> {
    let mut tokens: Vec<&str> = Vec::new();
    while let Some(first) = text.chars().next() {
        let is_times = first == 'x' && tokens.last().is_some_and(|last| is_number(last));
        let continues = |c: char| match first {
            '0'..='9' => c.is_ascii_digit(),
            'a'..='z' | 'A'..='Z' | '%' if !is_times => c.is_ascii_alphanumeric() || c == '_' || c == '.',
            _ => false,
        };
        let len = text.char_indices().skip(1).find(|&(_, c)| !continues(c)).map_or(text.len(), |(at, _)| at);
        let token;
        (token, text) = text.split_at(len);
        tokens.push(token);
    }
    tokens
}

fn is_number(token: &str) -> bool {
    token.starts_with(|c: char| c.is_ascii_digit())
}

pub(crate) fn text(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8> {
    let [input, donor] = [input, donor].map(String::from_utf8_lossy);
    let donor = if rng.bool() { &input } else { &donor };
    let mutant = match rng.u8(..12) {
        0 | 1 => splice(rng, lines(&input), &lines(donor)),
        2 => splice(rng, tokens(&input), &tokens(donor)),
        3 => splice(rng, tokens(&input), &[]),
        4 => {
            let oddity = pick(rng, ODDITIES);
            splice(rng, tokens(&input), &[oddity])
        }
        _ => swap(rng, tokens(&input), &tokens(donor)),
    };
    mutant.into_bytes()
}

fn lines(text: &str) -> Vec<&str> {
    text.split_inclusive('\n').collect()
}

/// Puts some of the donor's pieces before some of the text's, or in their place.
fn splice<'t>(rng: &mut Rng, mut text: Vec<&'t str>, donor: &[&'t str]) -> String {
    let (own, foreign) = (span(rng, text.len()), span(rng, donor.len()));
    let own = if rng.bool() && !donor.is_empty() { own.start..own.start } else { own };
    text.splice(own, donor[foreign].iter().copied());
    text.concat()
}

/// Swaps like for like, so that many mutants get past the parser.
fn swap<'t>(rng: &mut Rng, text: Vec<&'t str>, donor: &[&'t str]) -> String {
    let kinds: [fn(&str) -> bool; 6] = [
        is_number,
        is_number,
        |token| token.starts_with('%'),
        |token| token.len() > 1 && token.contains('.'),
        |token| token.starts_with(['i', 'f', 'u']) && token.ends_with(|c: char| c.is_ascii_digit()),
        |token| token.starts_with(|c: char| c.is_ascii_alphabetic()),
    ];
    let is_kind = |token: &str, kind: usize| kinds[kind](token);
    let first = rng.usize(..kinds.len());
    let Some(kind) = (first..kinds.len()).find(|&kind| text.iter().any(|token| is_kind(token, kind))) else {
        return splice(rng, text, donor);
    };
    let at = pick(rng, &Vec::from_iter((0..text.len()).filter(|&at| is_kind(text[at], kind))));
    let other = rng.choice(Vec::from_iter(donor.iter().filter(|token| is_kind(token, kind))));
    let (old, new) = match other.filter(|_| !is_number(text[at]) || rng.u8(..4) == 0) {
        Some(other) => (text[at], other.to_string()),
        None if rng.u8(..8) == 0 => (text[at], pick(rng, ODD_NUMBERS).into()),
        None => (text[at], pick(rng, &EDGES).to_string()),
    };
    // A size or a type often has to agree with its other mentions.
    let everywhere = rng.u8(..4) == 0;
    let changes = |position: usize| position == at || everywhere && text[position] == old;
    (0..text.len()).map(|position| if changes(position) { new.as_str() } else { text[position] }).collect()
}
