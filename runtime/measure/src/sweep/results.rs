//! A sweep's file: JSON Lines, with one line for each module.
//!
//! A line is appended and synced before the next begins. So a kill can leave only the start of a last line, and
//! the next sweep cuts that off. The file stays locked for as long as it is open.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use dnnc_file::TEMPORARY_PREFIX;
use serde::Deserialize;
use serde_json::json;

use crate::Error;
use crate::profile::Profile;

/// The version of a sweep's lines, which is that of the profiles in them.
pub const VERSION: u32 = Profile::VERSION;

/// What every line starts with.
const START: &str = "{\"module\":";
/// A sweep that has just been killed may hold its lock for a moment longer.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// What became of a module.
pub(super) struct Record {
    pub module: String,
    pub checksum: Option<String>,
    pub description: BTreeMap<String, String>,
    pub outcome: Result<Profile, String>,
}

impl Record {
    fn line(&self) -> String {
        let (status, rest) = match &self.outcome {
            Ok(profile) => ("ok", serde_json::to_string(profile).expect("a profile is plain data")),
            Err(error) => (
                "failed",
                json!({ "version": VERSION, "description": self.description, "error": error }).to_string(),
            ),
        };
        let (module, checksum) = (json!(self.module), json!(self.checksum));
        format!("{START}{module},\"status\":\"{status}\",\"checksum\":{checksum},{}\n", &rest[1..])
    }
}

/// What resuming needs of a line.
#[derive(Deserialize)]
pub(super) struct Earlier {
    version: u32,
    module: String,
    #[serde(default)]
    status: String,
    pub checksum: Option<String>,
}

impl Earlier {
    pub fn has_failed(&self) -> bool {
        self.status != "ok"
    }
}

pub(super) struct Results {
    path: PathBuf,
    file: File,
    earlier: HashMap<String, Earlier>,
    /// The modules whose lines go before a new one is added.
    superseded: HashSet<String>,
}

impl Results {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let opened = lock(path).and_then(|file| {
            let mut results =
                Self { path: path.into(), file, earlier: HashMap::new(), superseded: HashSet::new() };
            results.recover().and_then(|()| sync_folder(path)).map(|()| results)
        });
        opened.map_err(|cause| Error::Results { path: path.into(), cause: cause.to_string() })
    }

    pub fn earlier(&self, module: &str) -> Option<&Earlier> {
        self.earlier.get(module)
    }

    /// Notes that these modules will get new lines. Their old ones stay until there is a new one at all.
    pub fn supersede<'a>(&mut self, modules: impl Iterator<Item = &'a str>) {
        self.superseded =
            modules.filter(|&module| self.earlier.contains_key(module)).map(String::from).collect();
    }

    /// Returns once the line is on disk.
    pub fn append(&mut self, record: &Record) -> Result<(), Error> {
        let appended = self.drop_superseded().and_then(|()| {
            let end = self.file.seek(io::SeekFrom::End(0))?;
            let written = self.file.write_all(record.line().as_bytes()).and_then(|()| self.file.sync_data());
            // On a full disk, a part of the line may have been written.
            written.inspect_err(|_| drop(self.file.set_len(end)))
        });
        appended.map_err(|cause| Error::Results { path: self.path.clone(), cause: cause.to_string() })
    }

    /// Reads the lines, and mends the end. A file with anything else in it is left as it is.
    fn recover(&mut self) -> io::Result<()> {
        let (mut length, mut is_ended) = (0, true);
        for (number, line) in (1..).zip(lines(&self.file)?) {
            let line = line?;
            is_ended = line.ends_with(b"\n");
            match parse(&line) {
                Ok(None) => {}
                Ok(Some(earlier)) if earlier.version == VERSION => {
                    drop(self.earlier.insert(earlier.module.clone(), earlier))
                }
                Ok(Some(Earlier { version, .. })) => {
                    return Err(io::Error::other(format!(
                        "line {number} has version {version}, but this build writes version {VERSION}"
                    )));
                }
                // After a power cut, the end of a file may be zeros.
                Err(_)
                    if !is_ended
                        && line
                            .iter()
                            .zip(START.bytes())
                            .all(|(&byte, ours)| byte == ours || byte == 0 && length > 0) =>
                {
                    return self.file.set_len(length);
                }
                Err(cause) => {
                    return Err(io::Error::other(format!("line {number} is no record of a sweep: {cause}")));
                }
            }
            length += line.len() as u64;
        }
        if is_ended { Ok(()) } else { self.file.write_all(b"\n") }
    }

    /// Replaces the file whole, by one that is locked already.
    fn drop_superseded(&mut self) -> io::Result<()> {
        if self.superseded.is_empty() {
            return Ok(());
        }
        let path = fs::canonicalize(&self.path)?;
        let folder = path.parent().expect("a file is in a folder");
        let copy = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempfile_in(folder)?;
        copy.as_file().lock()?;
        copy.as_file().set_permissions(self.file.metadata()?.permissions())?;
        let mut out = BufWriter::new(copy.as_file());
        for line in lines(&self.file)? {
            let line = line?;
            if parse(&line)?.is_none_or(|earlier| !self.superseded.contains(&earlier.module)) {
                out.write_all(&line)?;
            }
        }
        out.into_inner()?.sync_data()?;
        self.file = copy.persist(&path)?;
        self.superseded.clear();
        sync_folder(&path)
    }
}

fn lock(path: &Path) -> io::Result<File> {
    if path.metadata().is_ok_and(|about| !about.is_file()) {
        return Err(io::Error::other("results need a regular file"));
    }
    let start = Instant::now();
    loop {
        let file = File::options().read(true).append(true).create(true).open(path)?;
        match file.try_lock() {
            // The last holder may have replaced the file meanwhile.
            Ok(()) if file.metadata()?.ino() == path.metadata()?.ino() => return Ok(file),
            Err(TryLockError::Error(cause)) => return Err(cause),
            _ if start.elapsed() > LOCK_PATIENCE => {
                return Err(io::Error::other("another sweep is writing to it"));
            }
            _ => thread::sleep(Duration::from_millis(10)),
        }
    }
}

/// Makes a file's name as lasting as its contents.
fn sync_folder(path: &Path) -> io::Result<()> {
    fs::canonicalize(path)?.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

/// The lines of a file, each with its end if it has one.
fn lines(mut file: &File) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>>> {
    file.rewind()?;
    let mut reader = BufReader::new(file);
    Ok(std::iter::from_fn(move || {
        let mut line = Vec::new();
        reader.read_until(b'\n', &mut line).map(|count| (count > 0).then_some(line)).transpose()
    }))
}

/// `None` for a blank line.
fn parse(line: &[u8]) -> serde_json::Result<Option<Earlier>> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    if line.is_empty() { Ok(None) } else { serde_json::from_slice(line).map(Some) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failed(module: &str) -> Record {
        Record {
            module: module.into(),
            checksum: None,
            description: BTreeMap::new(),
            outcome: Err("é\n".into()),
        }
    }

    #[test]
    fn a_file_cut_anywhere_resumes_to_the_same_lines() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let whole = failed("a.dnn").line() + &failed("b.dnn").line();
        for length in 0..=whole.len() {
            fs::write(&file, &whole.as_bytes()[..length]).unwrap();
            let mut results = Results::open(file.path()).unwrap();
            for module in ["a.dnn", "b.dnn"] {
                if results.earlier(module).is_none() {
                    results.append(&failed(module)).unwrap();
                }
            }
            assert_eq!(fs::read_to_string(&file).unwrap(), whole, "cut at {length}");
        }
    }

    #[test]
    fn other_files_are_refused_and_left_alone() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let line = failed("a.dnn").line();
        for (text, cause) in [
            ("my notes".into(), "line 1 is no record"),
            (format!("{}\n{line}", &line[..20]), "line 1 is no record"),
            (
                format!("\u{feff}{}\r\n{}", line.trim_end(), line.replace(":1}", ":2}")),
                "line 2 has version 2",
            ),
        ] {
            fs::write(&file, &text).unwrap();
            let error = Results::open(file.path()).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
            assert_eq!(fs::read_to_string(&file).unwrap(), text);
        }
    }
}
