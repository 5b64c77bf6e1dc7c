//! Tensor files: NumPy's `.npy` and `.npz`, `.safetensors`, and ONNX's `.pb`.

use std::path::Path;

use dnnc_runtime::files;
pub use dnnc_runtime::files::{Contents, FileError, write_npy, write_npz};

use crate::Result;

/// Reads a file of any of those kinds. An ONNX tensor is known by its extension, the others by their contents.
pub fn read(path: impl AsRef<Path>) -> Result<Contents> {
    let path = path.as_ref();
    if path.extension().is_none_or(|extension| extension != "pb") {
        return Ok(files::read(path)?);
    }
    let (name, tensor) = dnnc_onnx::read_tensor(path)?;
    Ok(if name.is_empty() { Contents::Single(tensor) } else { Contents::Named(vec![(name, tensor)]) })
}
