//! The backends that this build has, and the dialects and passes that come with them.

use std::sync::Arc;

use dnnc_backend::Backend;
use dnnc_ir::{PassRegistry, Registry};

use crate::Options;

/// Every backend, the default first. A new one needs a line here and no other change.
fn built_in() -> Vec<Arc<dyn Backend>> {
    vec![
        #[cfg(feature = "llvm")]
        Arc::new(dnnc_llvm::HostBackend),
        Arc::new(dnnc_interp::Interpreter),
    ]
}

/// Those, and the one that the options bring.
pub(crate) fn backends(options: &Options) -> Vec<Arc<dyn Backend>> {
    built_in().into_iter().chain(options.backend.clone()).collect()
}

pub(crate) fn registries(backends: &[Arc<dyn Backend>]) -> (Registry, PassRegistry) {
    let (mut registry, mut passes) = (Registry::default(), PassRegistry::default());
    dnnc_dialects::register(&mut registry);
    dnnc_ir::transforms::register(&mut passes);
    dnnc_backend::register(backends, &mut registry, &mut passes);
    (registry, passes)
}

/// The names that [`Options::target`](crate::Options::target) takes, the default first.
pub fn targets() -> Vec<&'static str> {
    built_in().iter().map(|backend| backend.name()).collect()
}

/// Every dialect, with the interfaces of its ops.
pub fn registry() -> Registry {
    registries(&built_in()).0
}

/// Every pass, and each target's pipeline under the target's name.
pub fn passes() -> PassRegistry {
    registries(&built_in()).1
}
