//! An [`Image`](crate::Image) as text, and back. The text holds all of it but the elements of its constants.

mod directive;
mod operand;
mod parse;
mod print;

/// What the mnemonic of a uop starts with.
const UOP_PREFIX: &str = "NNPU.";

/// Why some text is not an image.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{problem}", .line.map_or(String::new(), |line| format!("line {line}: ")))]
pub struct AssemblyError {
    /// The line, counted from 1, unless the fault is in how several go together.
    pub line: Option<usize>,
    /// What is wrong.
    pub problem: String,
}
