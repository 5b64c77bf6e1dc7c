//! The way out of an error, in the command's terms, which the library does not know.

use dnnc::{Dim, Error, InputError, InputSpec};

use super::arguments::ModelCommand;
use super::printable;

/// A note to follow the error of a command on a model that has these `inputs`.
pub fn note(error: &Error, command: &ModelCommand, inputs: &[InputSpec]) -> Option<String> {
    let (common, is_training) = (command.common(), matches!(command, ModelCommand::Train { .. }));
    let advice = match error {
        Error::Input(InputError::Missing(_) | InputError::Unknown { .. }) if is_training => {
            "--data must hold each input under its name, and the labels under 'labels'".into()
        }
        Error::Input(InputError::Missing(_)) => "give inputs with -i FILE.npz or -i NAME=FILE.npy".into(),
        Error::Input(InputError::Binding(_)) if common.inputs.is_empty() && !is_training => {
            format!("give inputs with -i, or sizes with {}", unbound(inputs, &common.dim)?)
        }
        _ => return None,
    };
    Some(format!("note: {}\n", printable(advice)))
}

/// The options that would bind the dimensions that are still open, if any are.
fn unbound(inputs: &[InputSpec], bound: &[(String, usize)]) -> Option<String> {
    let mut options = Vec::new();
    for dim in inputs.iter().filter(|spec| !spec.has_default).flat_map(|spec| spec.dims.iter().flatten()) {
        let Dim::Named(name) = dim else { continue };
        let option = format!("--dim {name}=N");
        if bound.iter().all(|(other, _)| other != name) && !options.contains(&option) {
            options.push(option);
        }
    }
    (!options.is_empty()).then(|| options.join(" "))
}
