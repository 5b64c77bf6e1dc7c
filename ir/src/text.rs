//! IR as text, in MLIR's generic form and in a short form. `docs/ir.md` is the manual.
//!
//! ```
//! use dnnc_ir::Registry;
//! use dnnc_ir::text::{self, Source};
//!
//! let source = Source::new("id.mlir", "func.func @id(%x: f32) -> f32 { func.return %x }");
//! let module = text::parse(&source, &Registry::default())?;
//! assert_eq!(module.to_string(), "func.func @id(%arg0: f32) -> f32 {\n  func.return %arg0\n}\n");
//! # Ok::<(), dnnc_ir::Diagnostic>(())
//! ```

mod file;
mod lexer;
mod parse;
mod print;
mod render;
mod side_file;
mod source;

pub use self::file::{fingerprint, save, save_all};
pub(crate) use self::parse::leading_attribute;
pub use self::parse::parse;
pub use self::print::{PrintOptions, print};
pub use self::render::render;
pub use self::source::{SEPARATOR, Source};
