//! The `nnpu` backend, as `docs/nnpu.md` describes it.
//!
//! The shared `accel` passes do the tiling, from the description that [`design`] gives them. What is left for
//! this crate is to map their work to hardware loops, and to [`translate`] it to uops and scalar code.

mod backend;
mod design;
mod dialect;
mod launches;
mod rules;
mod target;
mod translate;

pub use self::backend::NnpuBackend;
