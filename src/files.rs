//! Tensor files: NumPy's `.npy` and `.npz`, `.safetensors`, and ONNX's `.pb`.

use std::path::Path;

use dnnc_runtime::files;
pub use dnnc_runtime::files::{Contents, FileError, write_npy, write_npz};

use crate::Result;

/// Reads a file of any of those kinds. An ONNX tensor is known by its extension, the others by their contents.
pub fn read(path: impl AsRef<Path>) -> Result<Contents> {
    read_with(path.as_ref(), |path| files::read(path))
}

/// As [`read`], but passes over the entries of a `.npz` file that hold strings or objects, unless they are `needed`.
pub fn read_for(path: impl AsRef<Path>, needed: &[&str]) -> Result<Contents> {
    read_with(path.as_ref(), |path| files::read_for(path, needed))
}

fn read_with(path: &Path, read: impl FnOnce(&Path) -> Result<Contents, FileError>) -> Result<Contents> {
    if path.extension().is_none_or(|extension| extension != "pb") {
        return Ok(read(path)?);
    }
    let (name, tensor) = dnnc_onnx::read_tensor(path)?;
    Ok(if name.is_empty() { Contents::Single(tensor) } else { Contents::Named(vec![(name, tensor)]) })
}
