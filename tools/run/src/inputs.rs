//! Reads the arguments of `-i`.

use std::io;
use std::path::{Path, PathBuf};

use dnnc_runtime::files::{Contents, FileError};
use dnnc_tensor::Tensor;

/// The tensors that the arguments name, for a model whose inputs have these `names`.
pub fn read<E: From<FileError>>(
    arguments: &[PathBuf],
    names: &[&str],
    read_file: impl Fn(&Path) -> Result<Contents, E>,
) -> Result<Vec<(String, Tensor)>, E> {
    let mut tensors = Vec::new();
    for argument in arguments {
        let (name, path) = split(argument);
        let refuse = |cause: String| FileError::Read { path: path.into(), cause: io::Error::other(cause) };
        match (name, read_file(path)?, names) {
            (None, Contents::Named(named), _) => tensors.extend(named),
            (None, Contents::Single(tensor), [only]) => tensors.push((only.to_string(), tensor)),
            (None, Contents::Single(_), _) => {
                return Err(
                    refuse(format!("its tensor has no name; write -i NAME={}", path.display())).into()
                );
            }
            (Some(name), Contents::Single(tensor), _) => tensors.push((name.into(), tensor)),
            (Some(name), Contents::Named(mut named), _) => {
                let position = named.iter().position(|(other, _)| other == name || named.len() == 1);
                let position = position.ok_or_else(|| refuse(format!("it holds no tensor '{name}'")))?;
                tensors.push((name.into(), named.swap_remove(position).1));
            }
        }
    }
    Ok(tensors)
}

/// Splits `NAME=FILE`. Both names and paths may hold `=`, so the file that exists decides where.
fn split(argument: &Path) -> (Option<&str>, &Path) {
    let text = argument.to_str().filter(|_| !argument.exists()).unwrap_or("");
    let splits = || text.match_indices('=').map(|(at, _)| (Some(&text[..at]), Path::new(&text[at + 1..])));
    splits().find(|(_, path)| path.exists()).or_else(|| splits().next()).unwrap_or((None, argument))
}
