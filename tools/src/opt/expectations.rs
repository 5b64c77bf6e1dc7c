//! `--verify-diagnostics`: compares a diagnostic with the comments that announce it.
//!
//! A comment reads `// expected-error @+1 {{part of the message}}`, or `expected-note`. The line is its own, or
//! `@+n`, `@-n`, `@below`, `@above`, or `@unknown` for a diagnostic with no place in the file.

use dnnc_ir::text::Source;
use dnnc_ir::{Diagnostic, Location};

const PREFIX: &str = "expected-";

struct Expectation<'s> {
    severity: &'s str,
    line: Option<u32>,
    text: &'s str,
    comment: Location,
}

/// The diagnostics that nothing announced, and the announcements that nothing met.
pub(super) fn check(source: &Source, diagnostic: Option<&Diagnostic>) -> Vec<Diagnostic> {
    let lines: Vec<(u32, &str)> = source.lines().collect();
    let expectations = (0..lines.len()).filter_map(|index| expectation(source, &lines, index));
    let mut expectations = match expectations.collect::<Result<Vec<_>, _>>() {
        Ok(expectations) => expectations,
        Err(malformed) => return vec![malformed],
    };
    let mut faults = Vec::new();
    let emitted = diagnostic.into_iter().flat_map(|diagnostic| {
        let notes = diagnostic.notes.iter().map(|(location, note)| ("note", location, note));
        [("error", &diagnostic.location, &diagnostic.message)].into_iter().chain(notes)
    });
    for (severity, location, message) in emitted {
        let line = location.places().iter().find_map(|place| match place {
            Location::File { line, .. } => Some(*line),
            _ => None,
        });
        let meets = |expected: &Expectation<'_>| {
            (expected.severity, expected.line) == (severity, line) && message.contains(expected.text)
        };
        match expectations.iter().position(meets) {
            Some(position) => drop(expectations.remove(position)),
            None => faults.push(Diagnostic::new(location, format!("unexpected {severity}: {message}"))),
        }
    }
    faults.extend(expectations.iter().map(|Expectation { severity, text, comment, .. }| {
        Diagnostic::new(comment, format!("expected {severity} \"{text}\" was not produced"))
    }));
    faults
}

/// The offset of the announcement in a line, its severity, and what follows that.
fn announcement(line: &str) -> Option<(usize, &str, &str)> {
    let comment = line.find("//")?;
    line[comment..].match_indices(PREFIX).find_map(|(offset, _)| {
        let rest = &line[comment + offset + PREFIX.len()..];
        let severity =
            ["error", "note", "warning", "remark"].into_iter().find(|word| rest.starts_with(word))?;
        Some((comment + offset, severity, &rest[severity.len()..]))
    })
}

fn expectation<'s>(
    source: &Source,
    lines: &[(u32, &'s str)],
    index: usize,
) -> Option<Result<Expectation<'s>, Diagnostic>> {
    let (number, line) = lines[index];
    let (offset, severity, rest) = announcement(line)?;
    let comment = Location::File { path: source.name().into(), line: number, column: offset as u32 + 1 };
    let parse = || {
        let (target, text) = rest.split_once("{{")?;
        let is_code =
            |(_, line): &&(u32, &str)| !line.trim_start().starts_with("//") || announcement(line).is_none();
        let line = match target.trim() {
            "" => Some(number),
            "@unknown" => None,
            "@below" => Some(lines[index + 1..].iter().find(is_code)?.0),
            "@above" => Some(lines[..index].iter().rfind(is_code)?.0),
            offset if offset.starts_with("@+") || offset.starts_with("@-") => {
                Some(number.checked_add_signed(offset[1..].parse().ok()?)?)
            }
            _ => return None,
        };
        Some(Expectation { severity, line, text: text.rsplit_once("}}")?.0, comment: comment.clone() })
    };
    let advice =
        "write this as 'expected-error @+1 {{text}}', with a line that exists, @below, @above or none";
    Some(parse().ok_or_else(|| Diagnostic::new(&comment, advice)))
}
