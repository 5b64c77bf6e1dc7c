//! What an executable can say of the hardware that runs it.

/// What runs a model's kernels, which decides how their power can be measured.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Device {
    /// This machine's processor.
    Cpu,
    /// A device of its own. Its address, if that is known, is as in `0000:3b:00.0`.
    Gpu { name: String, pci_address: Option<String> },
    /// A simulator. The time and the power that it takes say nothing of the device that it stands for.
    Simulator { name: String },
}

/// A limit to the speed of a device's kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// Operations a second, with two for a multiply-add of `f32`.
    Arithmetic,
    /// Bytes a second, read and written.
    Memory {
        /// How much data is gone over again and again, which decides the cache that can hold it.
        bytes: usize,
    },
}
