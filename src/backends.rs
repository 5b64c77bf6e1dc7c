//! The backends that this build has, and the dialects and passes that come with them.

use std::sync::Arc;

use dnnc_backend::Backend;
use dnnc_ir::{PassRegistry, Registry};

use crate::Context;

/// Every backend, the default first. A new one needs a line here and no other change.
pub(crate) fn built_in() -> Vec<Arc<dyn Backend>> {
    vec![
        #[cfg(feature = "llvm")]
        Arc::new(dnnc_llvm::HostBackend),
        Arc::new(dnnc_interp::Interpreter),
        #[cfg(feature = "opencl")]
        Arc::new(dnnc_opencl::OpenClBackend),
        #[cfg(feature = "nnpu")]
        Arc::new(dnnc_nnpu::NnpuBackend),
        #[cfg(feature = "sparse-train")]
        Arc::new(dnnc_sparse_train::SparseTrainBackend),
    ]
}

/// The names that [`Options::target`](crate::Options::target) takes, the default first.
pub fn targets() -> Vec<&'static str> {
    Context::default().targets()
}

/// Every dialect, with the interfaces of its ops, for this project's own tools and tests.
#[doc(hidden)]
pub fn registry() -> Registry {
    Context::default().registries().0
}

/// Every pass, and each target's pipeline under the target's name.
#[doc(hidden)]
pub fn passes() -> PassRegistry {
    Context::default().registries().1
}
