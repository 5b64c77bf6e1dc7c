//! Writes a file whole or not at all.

use std::io::{self, Write};
use std::path::Path;

use super::FileError;

/// [`dnnc_file::write_whole`], with an error that names the file.
pub fn write_whole(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), FileError> {
    let path = path.as_ref();
    dnnc_file::write_whole(path, write).map_err(|cause| FileError::Write { path: path.into(), cause })
}
