//! Tensor files: NumPy's `.npy` and `.npz`, and `.safetensors`.
//!
//! A file's format is recognised by its contents. NumPy has no `bf16`: such tensors are written as `f32`, and
//! an array of 2-byte voids, which is how NumPy saves the `bfloat16` of `ml_dtypes`, is read as `bf16`.

mod npy;
mod npz;
mod safetensors;
mod whole;

use std::path::{Path, PathBuf};
use std::{fs, io};

use dnnc_tensor::Tensor;

pub use whole::write_whole;

/// A file that could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum FileError {
    #[error("cannot read {}: {cause}", .path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", .path.display())]
    Write { path: PathBuf, cause: io::Error },
}

/// What a tensor file holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Contents {
    /// The tensor of a `.npy` file, which has no name.
    Single(Tensor),
    /// The tensors of a `.npz` or `.safetensors` file, in the order in which they are stored.
    Named(Vec<(String, Tensor)>),
}

/// Reads a `.npy`, `.npz` or `.safetensors` file.
pub fn read(path: impl AsRef<Path>) -> Result<Contents, FileError> {
    read_as(path.as_ref(), None, Ok)
}

/// As [`read`], but passes over the entries of a `.npz` file that hold strings or objects, unless they are `needed`.
pub fn read_for(path: impl AsRef<Path>, needed: &[&str]) -> Result<Contents, FileError> {
    read_as(path.as_ref(), Some(needed), Ok)
}

/// Reads a `.npy` file, or a `.npz` or `.safetensors` file that holds exactly one tensor.
pub fn read_tensor(path: impl AsRef<Path>) -> Result<Tensor, FileError> {
    read_as(path.as_ref(), None, |contents| match contents {
        Contents::Single(tensor) => Ok(tensor),
        Contents::Named(mut tensors) if tensors.len() == 1 => Ok(tensors.remove(0).1),
        Contents::Named(tensors) => Err(invalid(format!("it holds {} tensors, not one", tensors.len()))),
    })
}

/// Reads a `.npz` or `.safetensors` file.
pub fn read_named(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor)>, FileError> {
    read_as(path.as_ref(), None, |contents| match contents {
        Contents::Single(_) => Err(invalid("it is a .npy file, whose tensor has no name")),
        Contents::Named(tensors) => Ok(tensors),
    })
}

/// Writes a `.npy` file, as [`write_whole`] does.
pub fn write_npy(path: impl AsRef<Path>, tensor: &Tensor) -> Result<(), FileError> {
    write_whole(path, |out| npy::write(out, tensor))
}

/// Writes a `.npz` file, as [`write_whole`] does. A name that repeats with the same tensor is stored once.
pub fn write_npz<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
) -> Result<(), FileError> {
    write_whole(path, |out| npz::write(out, tensors))
}

fn read_as<T>(
    path: &Path,
    needed: Option<&[&str]>,
    convert: impl FnOnce(Contents) -> io::Result<T>,
) -> Result<T, FileError> {
    let contents = fs::read(path).and_then(|bytes| decode(&bytes, needed));
    contents.and_then(convert).map_err(|cause| FileError::Read { path: path.into(), cause })
}

fn decode(bytes: &[u8], needed: Option<&[&str]>) -> io::Result<Contents> {
    match bytes {
        [] => Err(invalid("it is empty")),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => {
            npy::read(bytes, bytes.len() as u64).map(Contents::Single)
        }
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => npz::read(bytes, needed).map(Contents::Named),
        // The length of a JSON header, then that header.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => safetensors::read(bytes).map(Contents::Named),
        _ => Err(invalid("it is not a .npy, .npz or .safetensors file")),
    }
}

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

fn in_entry(name: &str, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("entry '{name}': {cause}"))
}
