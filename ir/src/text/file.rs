//! Writes printed modules to a file, with their large tensors in a side file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::print::{LargeElements, PrintOptions, print, print_with};
use super::side_file::SideFileWriter;
use super::source::SEPARATOR;
use crate::Module;

/// Writes a module to `path`, and its large tensors to that path plus `.weights`, each whole or not at all.
pub fn save(module: &Module, options: PrintOptions, path: &Path) -> io::Result<()> {
    let mut file = TextFile::new(path, options);
    file.push(module);
    file.write()
}

/// A file of any number of modules, which share a side file. See [`save`].
pub struct TextFile {
    path: PathBuf,
    options: PrintOptions,
    parts: Vec<String>,
    side_file: SideFileWriter,
    /// A device or a pipe is written in place, and has nothing beside it.
    is_stream: bool,
}

impl TextFile {
    /// Starts a file. Nothing is written yet.
    pub fn new(path: &Path, options: PrintOptions) -> Self {
        let is_stream = path.metadata().is_ok_and(|metadata| !metadata.is_file());
        let target = if path.is_symlink() && !is_stream { path.canonicalize().ok() } else { None };
        let path = target.unwrap_or_else(|| path.into());
        Self { path, options, parts: Vec::new(), side_file: SideFileWriter::default(), is_stream }
    }

    /// Adds a module.
    pub fn push(&mut self, module: &Module) {
        if self.is_stream || self.options.elide_weights {
            return self.parts.push(print(module, self.options));
        }
        let large =
            LargeElements::SideFile { name: &self.side_name(), blobs: &mut self.side_file, used: false };
        self.parts.push(print_with(module, self.options, large));
    }

    /// Writes the modules, with a [`SEPARATOR`] between each two.
    pub fn write(self) -> io::Result<()> {
        let text = self.parts.join(&format!("{SEPARATOR}\n"));
        if self.is_stream {
            return File::create(&self.path)?.write_all(text.as_bytes());
        }
        let staged_text = self.stage(|out| out.write_all(text.as_bytes()))?;
        if !self.side_file.is_empty() {
            self.stage(|out| self.side_file.write(out))?
                .persist(self.path.with_file_name(self.side_name()))?;
        }
        staged_text.persist(&self.path)?;
        Ok(())
    }

    fn side_name(&self) -> String {
        format!("{}.weights", self.path.file_name().unwrap_or_default().display())
    }

    /// Fills a temporary file in the same directory, where renaming it is atomic.
    fn stage(&self, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> io::Result<NamedTempFile> {
        let directory = self.path.parent().unwrap_or(Path::new(""));
        // Unlike the usual temporary file, this one gets the permissions of any new file.
        let file = tempfile::Builder::new().make_in(directory, |path| File::create_new(path))?;
        let mut out = BufWriter::new(file.as_file());
        fill(&mut out)?;
        out.into_inner()?;
        Ok(file)
    }
}
