//! The target for CPUs with vector units: layouts, schedules and an analytic model of their cost.
//!
//! For each nest it picks a register tile by counting instructions ([`tile`]), and then an order for the
//! loops around the tile by counting cache misses ([`order`], [`traffic`]). For a kernel of several nests
//! it also tries running them together, a piece at a time ([`sharing`]).

mod caution;
mod given;
mod order;
mod prefetch;
mod sharing;
mod threads;
mod tile;
mod traffic;

use dnnc_dialects::tensor::{Block, Layout, Schedule};
use dnnc_ir::TensorType;

use crate::space::Space;
use crate::stage::{Stage, Stages};
use crate::{Plan, Target, pack};

/// The cycles that starting a parallel loop and waiting for it take.
const PHASE_CYCLES: f64 = 400.0;
/// The cycles for each element of a scan, a scatter or a sort. They have no alternatives to be ranked against.
const SEQUENTIAL_CYCLES: f64 = 4.0;
/// The size of a cache line.
pub(crate) const LINE_BYTES: usize = 64;

/// A CPU, as far as scheduling needs to know it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CpuTarget {
    /// The width of a vector register.
    pub vector_bytes: usize,
    /// How many vector registers there are.
    pub registers: usize,
    /// Whether a multiply-add is one instruction.
    pub has_fma: bool,
    /// The size of one core's first-level data cache.
    pub l1_bytes: usize,
    /// The size of one core's second-level cache.
    pub l2_bytes: usize,
    /// The size of the cache that the cores share.
    pub l3_bytes: usize,
    /// How many threads will run the kernels.
    pub threads: usize,
}

/// Schedules for the nests of a kernel, and their time.
struct Estimate {
    schedules: Vec<Schedule>,
    cycles: f64,
}

impl CpuTarget {
    /// A typical CPU with vectors of that width. Set the fields in which yours differs.
    pub fn new(vector_bytes: usize, threads: usize) -> Self {
        Self {
            vector_bytes,
            registers: if vector_bytes >= 64 { 32 } else { 16 },
            has_fma: vector_bytes > 16,
            l1_bytes: 32 << 10,
            l2_bytes: 512 << 10,
            l3_bytes: 16 << 20,
            threads,
        }
    }

    /// The width of the usual register tile.
    fn panel_width(&self, ty: &TensorType) -> usize {
        self.registers / 8 * self.vector_bytes / ty.dtype().size().max(4)
    }
}

impl Target for CpuTarget {
    /// Channels-last, and blocks of one cache line of channels.
    fn layouts(&self, ty: &TensorType, axis: usize) -> Vec<Layout> {
        let (channels, size) = (ty.shape()[axis], LINE_BYTES / ty.dtype().size().max(4));
        let blocked = (channels > size && channels.is_multiple_of(size))
            .then(|| Layout::blocked(ty.rank(), Block { axis, size }));
        [Layout::innermost(ty.rank(), axis)].into_iter().chain(blocked).collect()
    }

    /// Panels as wide as the usual register tile, each of them contiguous.
    fn panels(&self, ty: &TensorType) -> Vec<Layout> {
        let (rows, columns) = (ty.rank() - 2, ty.rank() - 1);
        let size = self.panel_width(ty);
        let order = (0..rows).chain([columns, rows]).collect();
        Vec::from_iter(
            (ty.shape()[columns] > size)
                .then(|| Layout { order, blocks: vec![Block { axis: columns, size }] }),
        )
    }

    /// Panels of filters too, each of them tap by tap.
    fn filters(&self, ty: &TensorType, axis: usize) -> Option<Layout> {
        let (filters, size) = (ty.shape()[axis], self.panel_width(ty));
        let within = (2..ty.rank()).chain([1 - axis]);
        Some(match filters > size && filters.is_multiple_of(size) {
            true => Layout {
                order: [axis].into_iter().chain(within).collect(),
                blocks: vec![Block { axis, size }],
            },
            false => Layout { order: within.chain([axis]).collect(), blocks: Vec::new() },
        })
    }

    fn plan(&self, kernel: &Stages) -> Option<Plan> {
        let mut apart = Estimate { schedules: Vec::new(), cycles: 0.0 };
        let mut so_far = Vec::new();
        for stage in &kernel.stages {
            so_far.push(apart.cycles);
            match stage {
                Stage::Nest(nest) => {
                    let (schedule, cycles) = match &nest.schedule {
                        Some(schedule) => (schedule.clone(), given::cycles(self, kernel, nest, schedule)),
                        None => order::schedule(self, &Space::new(kernel, nest, &[])),
                    };
                    apart.schedules.push(schedule);
                    apart.cycles += cycles;
                }
                Stage::Sequential(_, buffers) => {
                    apart.cycles +=
                        PHASE_CYCLES + SEQUENTIAL_CYCLES * kernel.buffers[buffers[0]].stored_len() as f64;
                }
            }
        }
        let together = sharing::longest_tail(self, kernel).map(|(first, tail)| Estimate {
            schedules: [&apart.schedules[..first], &tail.schedules].concat(),
            cycles: so_far[first] + tail.cycles,
        });
        let together = together.filter(|together| together.cycles < apart.cycles);
        let Estimate { schedules, cycles } = together.unwrap_or(apart);
        Some(Plan {
            packs: pack::layouts(kernel, &schedules, pack::by_tiles),
            schedules,
            cycles: caution::on_kernel(self, kernel, cycles),
        })
    }
}
