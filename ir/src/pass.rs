//! The unit of transformation.

use crate::{Module, Registry, Result};

/// A transformation of a whole module. A pass's fields are its options.
pub trait Pass {
    /// Transforms a verified module into one that verifies. After an error the module is of no use.
    fn run(&self, module: &mut Module, registry: &Registry) -> Result;
}
