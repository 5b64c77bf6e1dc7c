//! Compiles models and training steps for the sparse-training device, which `docs/sparse-train.md` describes.
//!
//! ```text
//! graph    select-instructions        chains of ops become instructions, by the rules of a chain file
//!          sparse-train-scale-loss    in a step: gradients are stored with the loss scale
//!          sparse-train-add-updates   in a step: gradients become updates
//!          partition                  what is still a graph op goes to the host
//! tensor   order-updates
//! accel    sparse-train-bufferize     instructions are issued on buffers
//!          plan-memory
//! program  the tensor table, and the words
//! ```

mod backend;
mod bufferize;
mod chains;
mod dialect;
mod matching;
mod scale;
mod target;
mod translate;
mod updates;

pub use backend::SparseTrainBackend;
