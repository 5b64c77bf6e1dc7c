//! The `nnpu` dialect: products that widen, at the `graph` level, and launches, at the `accel` level.

mod launch;
mod widening;

use dnnc_dialects::interp::{Evaluate, Interpret};
use dnnc_ir::{Dialect, Registry, attach};
use dnnc_passes::Lower;

pub(crate) use self::launch::{HARDWARE_LOOPS, Launch};
pub(crate) use self::widening::Widening;

pub(crate) fn register(registry: &mut Registry) {
    let dialect = Dialect::new("nnpu", "The NNPU's widening products and micro-kernel launches.");
    registry.add(dialect.with::<Widening>().with::<Launch>());
    attach!(registry, dyn Evaluate: Widening);
    attach!(registry, dyn Lower: Widening);
    attach!(registry, dyn Interpret: Launch);
}
