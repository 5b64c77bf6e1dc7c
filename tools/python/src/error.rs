//! The library's errors as Python's exceptions.

use dnnc::files::FileError;
use pyo3::exceptions::PyRuntimeError;
use pyo3::{PyErr, PyResult, Python, create_exception};

create_exception!(dnnc, Error, PyRuntimeError, "Why a model could not be loaded, compiled or run.");
create_exception!(dnnc, ModelError, Error, "The model is malformed, or cannot be compiled.");
create_exception!(dnnc, InputError, Error, "The inputs do not suit the model.");
create_exception!(
    dnnc,
    OptionError,
    Error,
    "An option names something that does not exist, or is out of range."
);

pub fn raise(error: impl Into<dnnc::Error>) -> PyErr {
    let error = error.into();
    let message = error.to_string();
    match error {
        dnnc::Error::File(FileError::Read { cause, .. } | FileError::Write { cause, .. })
            if cause.raw_os_error().is_some() =>
        {
            std::io::Error::new(cause.kind(), message).into()
        }
        dnnc::Error::Model(_) => ModelError::new_err(message),
        dnnc::Error::Input(_) => InputError::new_err(message),
        dnnc::Error::Option(_) => OptionError::new_err(message),
        _ => Error::new_err(message),
    }
}

/// Calls the library without the GIL.
pub fn detached<T: Send>(py: Python<'_>, call: impl FnOnce() -> dnnc::Result<T> + Send) -> PyResult<T> {
    py.detach(call).map_err(raise)
}
