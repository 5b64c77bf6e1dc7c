//! Tensors to and from Python's buffers, in both ways without a copy.
#![allow(unsafe_code)]

use std::ffi::c_int;

use dnnc::{DType, Tensor};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use crate::error::{InputError, raise};

/// A named tensor on the memory of an array, which it keeps alive.
pub struct Lent {
    pub name: PyBackedStr,
    pub tensor: Tensor,
}

/// A contiguous buffer.
struct View(PyUntypedBuffer);

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        match self.0.len_bytes() {
            0 => &[],
            // SAFETY: the buffer is contiguous, and its exporter keeps it in place until it is released. That no
            // other thread writes to it meanwhile is the user's part, as in any call of NumPy's that releases the GIL.
            len => unsafe { std::slice::from_raw_parts(self.0.buf_ptr().cast(), len) },
        }
    }
}

impl<'py> FromPyObject<'_, 'py> for Lent {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let (name, dtype, shape, array): (PyBackedStr, PyBackedStr, Vec<usize>, Bound<'py, PyAny>) =
            object.extract()?;
        let buffer = PyUntypedBuffer::get(&array)?;
        match DType::ALL.into_iter().find(|known| known.name() == &*dtype) {
            Some(dtype) if buffer.is_c_contiguous() => {
                Ok(Self { name, tensor: Tensor::from_owner(dtype, &shape, View(buffer)).map_err(raise)? })
            }
            _ => Err(InputError::new_err(format!("input '{name}' is no row-major array of a known type"))),
        }
    }
}

/// As the library borrows inputs.
pub fn named(inputs: &[Lent]) -> Vec<(&str, &Tensor)> {
    inputs.iter().map(|Lent { name, tensor }| (&**name, tensor)).collect()
}

/// A tensor's name, type, shape and memory.
pub type Given = (String, &'static str, Vec<usize>, Memory);

/// The memory of a tensor, which Python may write to.
#[pyclass(frozen, module = "dnnc._native")]
pub struct Memory {
    address: usize,
    tensor: Tensor,
}

/// Hands a tensor's memory to Python. The caller may keep the tensor only to reuse it, once it is unshared again.
pub fn give(name: &str, tensor: &mut Tensor) -> dnnc::Result<Given> {
    // Python's writes must not reach a weight or an input.
    if tensor.bytes_mut().is_none() {
        *tensor = tensor.copy()?;
    }
    let address = tensor.bytes_mut().expect("a copy is not shared").as_mut_ptr().expose_provenance();
    Ok((
        name.into(),
        tensor.dtype().name(),
        tensor.shape().to_vec(),
        Memory { address, tensor: tensor.clone() },
    ))
}

#[pymethods]
impl Memory {
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let Self { address, tensor } = this.get();
        let (start, len) =
            (std::ptr::with_exposed_provenance_mut(*address), tensor.len() * tensor.dtype().size());
        // SAFETY: Python provides the view. That holds a reference to `this`, whose tensor keeps the memory alive, and
        // while it does no Rust code reads or writes there.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len as isize, 0, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}
