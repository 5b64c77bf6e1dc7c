//! The bridge to upstream MLIR.
//!
//! A [`Program`] is a module of upstream's dialects that upstream has parsed and verified. [`export`] makes one
//! of a `graph` module, [`Program::import`] raises one to `graph`, and [`Program::run`] has upstream lower and run it.
//!
//! Only `upstream` calls MLIR. The exporter writes text, and the importer reads a plain copy of the parsed module.
#![cfg(feature = "upstream")]

mod export;
mod import;
mod signature;
mod syntax;
mod upstream;

pub use self::export::{Sparsity, export};
pub use self::signature::{Parameter, Signature};
pub use self::upstream::Program;
