//! The backends that this build has, and the dialects and passes that come with them.

use std::sync::Arc;

use dnnc_backend::Backend;
use dnnc_ir::{PassRegistry, Registry};

/// Every backend, the default first. A new one needs a line here and no other change.
pub(crate) fn backends() -> Vec<Arc<dyn Backend>> {
    vec![
        #[cfg(feature = "llvm")]
        Arc::new(dnnc_llvm::HostBackend),
        Arc::new(dnnc_interp::Interpreter),
    ]
}

pub(crate) fn registries() -> (Registry, PassRegistry) {
    let (mut registry, mut passes) = (Registry::default(), PassRegistry::default());
    dnnc_dialects::register(&mut registry);
    dnnc_ir::transforms::register(&mut passes);
    dnnc_backend::register(&backends(), &mut registry, &mut passes);
    (registry, passes)
}

/// The names that [`Options::target`](crate::Options::target) takes, the default first.
pub fn targets() -> Vec<&'static str> {
    backends().iter().map(|backend| backend.name()).collect()
}

/// Every dialect, with the interfaces of its ops.
pub fn registry() -> Registry {
    registries().0
}

/// Every pass, and each target's pipeline under the target's name.
pub fn passes() -> PassRegistry {
    registries().1
}
