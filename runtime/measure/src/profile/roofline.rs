//! How near a kernel comes to what its device allows.

use dnnc_runtime::{Executable, Limit};
use serde::{Deserialize, Serialize};

use super::KernelProfile;

/// The sizes of data for which memory is probed, as powers of four: from 16 KiB to 256 MiB.
const SIZES: (u32, u32) = (7, 14);

/// A kernel's place under the roofline.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Roofline {
    /// Its operations for each byte.
    pub flops_per_byte: f64,
    /// The most that the device computes.
    pub peak_gflop_per_s: f64,
    /// The most that the device moves, in the fastest memory that could hold the kernel's data.
    pub peak_gb_per_s: f64,
    /// The limit that it would meet first.
    pub bound: Bound,
    /// The share of that limit that it reaches.
    pub share_of_roof: f64,
}

/// What limits a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Bound {
    Compute,
    Memory,
}

impl Bound {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        if self == Self::Compute { "compute" } else { "memory" }
    }
}

/// A device's limits, each probed when it is first needed.
pub(super) struct Roofs<'a> {
    executable: &'a dyn Executable,
    known: Vec<(Limit, Option<f64>)>,
    /// The GFLOP/s of the fastest kernel. A probe that other work has disturbed can fall short of that.
    reached: f64,
}

impl<'a> Roofs<'a> {
    pub fn new<'k>(executable: &'a dyn Executable, kernels: impl Iterator<Item = &'k KernelProfile>) -> Self {
        let reached = kernels.filter_map(|kernel| kernel.gflop_per_s).fold(0.0, f64::max);
        Self { executable, known: Vec::new(), reached }
    }

    pub fn place(&mut self, kernel: &KernelProfile) -> Option<Roofline> {
        let (flops, bytes) = (kernel.kernel.flops?, kernel.kernel.bytes?);
        // Rounding down keeps the roof above the kernel.
        let size = 4usize.pow(bytes.checked_ilog(4)?.clamp(SIZES.0, SIZES.1));
        let (peak_gflop_per_s, peak_gb_per_s) =
            (self.giga(Limit::Arithmetic)?.max(self.reached), self.giga(Limit::Memory { bytes: size })?);
        let (compute, memory) = (kernel.gflop_per_s? / peak_gflop_per_s, kernel.gb_per_s? / peak_gb_per_s);
        Some(Roofline {
            flops_per_byte: flops as f64 / bytes as f64,
            peak_gflop_per_s,
            peak_gb_per_s,
            bound: if compute >= memory { Bound::Compute } else { Bound::Memory },
            share_of_roof: compute.max(memory),
        })
    }

    fn giga(&mut self, limit: Limit) -> Option<f64> {
        if let Some(&(_, peak)) = self.known.iter().find(|(known, _)| *known == limit) {
            return peak;
        }
        let peak = self.executable.peak(limit).filter(|&peak| peak > 0.0).map(|peak| peak / 1e9);
        self.known.push((limit, peak));
        peak
    }
}
