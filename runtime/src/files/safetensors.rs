//! The safetensors format.

use std::io;

use dnnc_tensor::{DType, Storage, Tensor};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::{in_entry, invalid};

pub(super) fn read(bytes: &[u8]) -> io::Result<Vec<(String, Tensor)>> {
    let file = SafeTensors::deserialize(bytes)
        .map_err(|cause| invalid(format!("the safetensors file is damaged or cut short ({cause})")))?;
    let mut views: Vec<_> = file.iter().collect();
    views.sort_by_key(|(name, view)| (view.data().as_ptr_range().start, view.data().len(), *name));
    (views.into_iter())
        .map(|(name, view)| Ok((name.into(), tensor(&view).map_err(|cause| in_entry(name, cause))?)))
        .collect()
}

fn tensor(view: &TensorView<'_>) -> io::Result<Tensor> {
    let dtype = match view.dtype() {
        Dtype::BOOL => DType::Bool,
        Dtype::I8 => DType::I8,
        Dtype::I16 => DType::I16,
        Dtype::I32 => DType::I32,
        Dtype::I64 => DType::I64,
        Dtype::U8 => DType::U8,
        Dtype::U16 => DType::U16,
        Dtype::U32 => DType::U32,
        Dtype::U64 => DType::U64,
        Dtype::F16 => DType::F16,
        Dtype::BF16 => DType::BF16,
        Dtype::F32 => DType::F32,
        Dtype::F64 => DType::F64,
        other => return Err(invalid(format!("the element type {other} is not supported"))),
    };
    let mut data = Storage::zeroed(view.data().len()).map_err(invalid)?;
    data.copy_from_slice(view.data());
    Tensor::from_storage(dtype, view.shape(), data).map_err(invalid)
}
