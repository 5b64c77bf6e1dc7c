//! Damages the IR of the `lit` tests at random. Nothing may panic, and whatever still verifies must print,
//! parse back, and stay valid through the passes that work on any dialect.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use dnnc_ir::text::{PrintOptions, Source, parse, print, render};
use dnnc_ir::{PassCall, PassManager, PassRegistry, Registry};

const MUTANTS: usize = 30_000;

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

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }
}

fn collect_parts(directory: &Path, parts: &mut Vec<Source>) {
    let mut paths: Vec<_> = directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    for path in paths {
        if path.is_dir() {
            collect_parts(&path, parts);
        } else if path.extension().is_some_and(|extension| extension == "mlir") {
            parts.extend(Source::read(&path).unwrap().split());
        }
    }
}

/// Each part without its comments, and each function of the valid ones alone, in both forms.
fn corpus(registry: &Registry) -> Vec<String> {
    let mut parts = Vec::new();
    for directory in ["ir", "dialects"] {
        collect_parts(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../lit").join(directory), &mut parts);
    }
    let mut texts = Vec::new();
    for part in parts {
        texts.push(
            part.text().split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect(),
        );
        let Ok(module) = parse(&part, registry) else { continue };
        for generic in [false, true] {
            let text = print(&module, PrintOptions { generic, ..PrintOptions::default() });
            texts.extend(text.split("\n\n").map(String::from));
        }
    }
    texts
}

/// Runs of digits, runs of letters, and single other characters. An `x` after a digit stands alone.
fn tokens(mut text: &str) -> Vec<&str> {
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

/// Changes one place. Most changes swap like for like, so that many mutants get past the parser.
fn mutate<'t>(random: &mut Random, text: &mut Vec<&'t str>, donor: &[&'t str]) {
    let kinds: [fn(&str) -> bool; 4] = [
        is_number,
        |token| token.starts_with('%'),
        |token| token.len() > 1 && token.contains('.'),
        |token| token.starts_with(['i', 'f']) && !token.contains('.'),
    ];
    let is_kind = *random.pick(&kinds);
    let places: Vec<usize> = (0..text.len()).filter(|&at| is_kind(text[at])).collect();
    let others: Vec<&str> = donor.iter().copied().filter(|token| is_kind(token)).collect();
    let at = if places.is_empty() { random.below(text.len()) } else { *random.pick(&places) };
    let mut span = |len: usize| {
        let start = random.below(len);
        start..len.min(start + 1 + random.below(8))
    };
    let (own, foreign) = (span(text.len()), span(donor.len()));
    match random.below(12) {
        0 => drop(text.splice(own, [" "])),
        1 => drop(text.splice(own, donor[foreign].iter().copied())),
        2 => text.insert(own.start, *random.pick(ODDITIES)),
        3 => text.truncate(own.end),
        _ if is_number(text[at]) || others.is_empty() => text[at] = *random.pick(NUMBERS),
        _ => text[at] = *random.pick(&others),
    }
}

/// Whether the text is valid.
fn check(text: &str, registry: &Registry, passes: &PassManager) -> bool {
    let source = Source::new("mutant", text);
    let mut module = match parse(&source, registry) {
        Ok(module) => module,
        Err(error) => {
            assert!(render(&error, Some(&source)).starts_with("mutant:"), "{error} has no place");
            return false;
        }
    };
    for generic in [false, true] {
        let printed = print(&module, PrintOptions { generic, ..PrintOptions::default() });
        assert_eq!(
            parse(&Source::new("printed", printed), registry).unwrap().to_string(),
            module.to_string()
        );
    }
    passes.run(&mut module, registry).unwrap();
    true
}

#[test]
fn damaged_text_is_refused_or_sound() {
    let (mut registry, mut passes) = (Registry::default(), PassRegistry::default());
    dnnc_dialects::register(&mut registry);
    dnnc_ir::transforms::register(&mut passes);
    let passes = PassManager::new(&passes, &PassCall::parse_pipeline("cse,canonicalize").unwrap()).unwrap();
    let texts = corpus(&registry);
    let corpus: Vec<Vec<&str>> =
        texts.iter().map(|text| tokens(text)).filter(|text| !text.is_empty()).collect();
    let (mut random, mut valid) = (Random(1), 0);
    for _ in 0..MUTANTS {
        let mut text = random.pick(&corpus).clone();
        for _ in 0..=random.below(3) {
            let donor = random.pick(&corpus);
            mutate(&mut random, &mut text, donor);
        }
        let text = text.concat();
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&text, &registry, &passes)));
        valid += usize::from(outcome.unwrap_or_else(|_| panic!("this text caused the panic above:\n{text}")));
    }
    assert!(valid > MUTANTS / 100, "only {valid} mutants were valid, so the verifiers saw too few");
}
