//! Diagnostics as people read them: `file:line:column: error: …`, the source line, and a caret.

use super::Source;
use crate::{Diagnostic, Location};

/// How many characters are shown on either side of the caret. A line of weights can be megabytes long.
const CONTEXT: usize = 100;

/// A diagnostic and its notes, ending with a newline. Places in `source` are shown with their lines.
pub fn render(diagnostic: &Diagnostic, source: Option<&Source>) -> String {
    let notes = diagnostic.notes.iter().map(|(location, note)| entry("note", location, note, source));
    std::iter::once(entry("error", &diagnostic.location, &diagnostic.message, source)).chain(notes).collect()
}

fn entry(severity: &str, location: &Location, message: &str, source: Option<&Source>) -> String {
    let place = location.places().iter().find(|place| matches!(place, Location::File { .. }));
    let position = place.map_or_else(String::new, |place| format!("{place}: "));
    let nodes = match &location.nodes().collect::<Vec<_>>()[..] {
        [] => String::new(),
        [node] => format!("node '{node}': "),
        nodes => format!("nodes '{}': ", nodes.join("', '")),
    };
    let snippet = place.zip(source).and_then(|(place, source)| snippet(place, source)).unwrap_or_default();
    let text = format!("{position}{severity}: {nodes}{message}\n{snippet}");
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

fn snippet(place: &Location, source: &Source) -> Option<String> {
    let Location::File { path, line, column } = place else { return None };
    let line = source.line(*line).filter(|_| **path == *source.name())?;
    let (before, after) = line.split_at(line.floor_char_boundary(column.saturating_sub(1) as usize));
    let before = match before.char_indices().rev().nth(CONTEXT) {
        Some((cut, _)) => format!("…{}", &before[cut..]),
        None => before.into(),
    };
    let after = match after.char_indices().nth(CONTEXT) {
        Some((cut, _)) => format!("{}…", &after[..cut]),
        None => after.into(),
    };
    let indent: String = before.chars().map(|c| if c == '\t' { c } else { ' ' }).collect();
    Some(format!("{before}{after}\n{indent}^\n"))
}
