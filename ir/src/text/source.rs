//! Text to be parsed, with the name and line numbers that diagnostics use.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Diagnostic, Location, Result};

/// The line that separates the modules of a file that holds several.
pub const SEPARATOR: &str = "// -----";

/// IR text, or one part of it.
#[derive(Clone, Debug)]
pub struct Source {
    name: Arc<str>,
    text: String,
    /// Where side files are looked for.
    directory: PathBuf,
    first_line: u32,
    line_starts: Vec<usize>,
}

impl Source {
    /// Text that diagnostics call `name`. Its side file is looked for in the current directory.
    pub fn new(name: &str, text: impl Into<String>) -> Self {
        let text = dnnc_file::plain_text(text);
        let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { name: name.into(), text, directory: PathBuf::new(), first_line: 1, line_starts }
    }

    /// Like [`Source::new`], for bytes that should be UTF-8.
    pub fn from_bytes(name: &str, bytes: Vec<u8>) -> Result<Self> {
        String::from_utf8(bytes).map(|text| Self::new(name, text)).map_err(|error| {
            let valid = Self::new(
                name,
                String::from_utf8_lossy(&error.as_bytes()[..error.utf8_error().valid_up_to()]),
            );
            Diagnostic::new(&valid.location(valid.text.len()), "this is not IR text: it is not valid UTF-8")
        })
    }

    /// Reads a file. Its side file is looked for beside it.
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let bytes = std::fs::read(path)
            .map_err(|error| Diagnostic::new(&Location::Unknown, format!("cannot read '{name}': {error}")))?;
        let target = if path.is_symlink() { path.canonicalize().ok() } else { None };
        let directory = target.as_deref().unwrap_or(path).parent().unwrap_or(Path::new("")).into();
        Ok(Self { directory, ..Self::from_bytes(&name, bytes)? })
    }

    /// The parts between [`SEPARATOR`] lines. They keep their line numbers.
    pub fn split(&self) -> Vec<Self> {
        let lines: Vec<(u32, &str)> = (self.first_line..).zip(self.text.split_inclusive('\n')).collect();
        let part = |lines: &[(u32, &str)]| Self {
            directory: self.directory.clone(),
            first_line: lines.first().map_or(self.first_line, |&(number, _)| number),
            ..Self::new(&self.name, lines.iter().map(|&(_, line)| line).collect::<String>())
        };
        lines.split(|(_, line)| line.trim() == SEPARATOR).map(part).collect()
    }

    /// The name in locations.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The lines, each with its number.
    pub fn lines(&self) -> impl Iterator<Item = (u32, &str)> {
        (self.first_line..).zip(self.text.lines())
    }

    pub(super) fn directory(&self) -> &Path {
        &self.directory
    }

    pub(super) fn line(&self, number: u32) -> Option<&str> {
        let start = *self.line_starts.get(number.checked_sub(self.first_line)? as usize)?;
        Some(self.text[start..].lines().next().unwrap_or(""))
    }

    /// The offset of the first character of each line that is not indentation.
    pub(super) fn line_heads(&self) -> impl Iterator<Item = usize> {
        let text = &self.text;
        self.line_starts.iter().map(|&start| text.len() - text[start..].trim_start_matches([' ', '\t']).len())
    }

    /// The place of a byte. Columns count bytes, as MLIR's do.
    pub(super) fn location(&self, offset: usize) -> Location {
        let line = self.line_starts.partition_point(|&start| start <= offset) - 1;
        let after = |first: u32, count: usize| first.saturating_add(count.try_into().unwrap_or(u32::MAX));
        Location::File {
            path: self.name.clone(),
            line: after(self.first_line, line),
            column: after(1, offset - self.line_starts[line]),
        }
    }
}
