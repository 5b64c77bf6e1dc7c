//! Why a model could not be loaded or imported.

use std::path::PathBuf;

use dnnc_ir::Diagnostic;

/// Why a model could not be loaded or imported.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ImportError {
    #[error("cannot read {}: {cause}", .path.display())]
    Read { path: PathBuf, cause: std::io::Error },
    /// The bytes are not ONNX, or break its rules.
    #[error("{what} is not valid ONNX: {cause}")]
    Malformed { what: String, cause: String },
    /// Everything in the model that cannot be compiled, however it is bound.
    #[error("the model cannot be compiled:{}", lines(.0))]
    Unsupported(Vec<Diagnostic>),
    /// The [`Bindings`](crate::Bindings) do not suit the model.
    #[error("{0}")]
    Binding(String),
    /// A node does not suit its operands.
    #[error(transparent)]
    Node(#[from] Diagnostic),
}

fn lines(diagnostics: &[Diagnostic]) -> String {
    diagnostics.iter().map(|diagnostic| format!("\n  {diagnostic}")).collect()
}
