//! The bytes that each uop reads and writes. Execution, the race check and the cycle counts all work from this.

use crate::hardware::SCRATCHPAD_PITCH;
use crate::{Address, Hardware, Iteration, Mode, Rows, SCRATCHPADS, Uop};

/// The position of the accumulator among [`Hardware::memories`].
pub(crate) const ACCUMULATOR: usize = SCRATCHPADS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Scratchpads,
    Accumulator,
    /// Host memory, with a base that is added to the address.
    Host(Address),
}

/// Runs of `bytes` bytes, under two levels of a count and a stride.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub bytes: u64,
    /// The outer level, and then the inner.
    levels: [(u32, i32); 2],
}

impl Shape {
    pub fn run(bytes: u64) -> Self {
        Self { bytes, levels: [(1, 0); 2] }
    }

    fn rows(bytes: u64, rows: u32, stride: i32) -> Self {
        if u64::try_from(stride) == Ok(bytes) {
            return Self::run(bytes * u64::from(rows));
        }
        Self { bytes, levels: [(1, 0), (rows, stride)] }
    }

    /// The sum of the runs' lengths.
    pub fn total_bytes(&self) -> u64 {
        self.levels.iter().fold(self.bytes, |bytes, &(count, _)| bytes.saturating_mul(count.into()))
    }

    /// The lowest byte that it touches and the end of the highest, from the start of the first run.
    pub fn reach(&self) -> (i64, i64) {
        self.levels.iter().fold((0, self.bytes as i64), |(low, high), &(count, stride)| {
            let last = (i64::from(count) - 1) * i64::from(stride);
            (low + last.min(0), high + last.max(0))
        })
    }

    /// Calls `visit` with the start of each run, in order, until it fails.
    #[inline]
    pub fn for_each_run<E>(&self, start: i64, mut visit: impl FnMut(i64) -> Result<(), E>) -> Result<(), E> {
        let [(blocks, block_stride), (rows, stride)] = self.levels;
        for block in 0..i64::from(blocks) {
            let first = start + block * i64::from(block_stride);
            (0..i64::from(rows)).try_for_each(|row| visit(first + row * i64::from(stride)))?;
        }
        Ok(())
    }
}

/// One operand in memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub space: Space,
    pub address: Address,
    pub shape: Shape,
}

impl Access {
    /// Its first address in one iteration.
    pub fn start(&self, iteration: &Iteration) -> u32 {
        match self.space {
            Space::Host(base) => base.at(iteration).wrapping_add(self.address.at(iteration)),
            _ => self.address.at(iteration),
        }
    }

    /// The position among [`Hardware::memories`] of the one that an address is in, and the offset in that.
    pub fn on_chip(&self, address: u32) -> Option<(usize, u32)> {
        let scratchpad = (address / SCRATCHPAD_PITCH) as usize;
        match self.space {
            Space::Scratchpads => {
                (scratchpad < SCRATCHPADS).then_some((scratchpad, address % SCRATCHPAD_PITCH))
            }
            Space::Accumulator => Some((ACCUMULATOR, address)),
            Space::Host(_) => None,
        }
    }
}

/// All that a uop touches.
#[derive(Clone, Debug)]
pub(crate) struct Footprint {
    pub inputs: Vec<Access>,
    pub output: Access,
}

impl Footprint {
    pub fn of(uop: &Uop, hardware: &Hardware) -> Self {
        let read = |count, mode: Mode| u64::from(count) * u64::from(mode.input(hardware).bytes());
        let written = |count, mode: Mode| u64::from(count) * u64::from(mode.output(hardware).bytes());
        let run = |address, bytes| Access { space: Space::Scratchpads, address, shape: Shape::run(bytes) };
        let block = |Rows { start, stride }, rows, bytes| Access {
            shape: Shape::rows(bytes, rows, stride),
            ..run(start, bytes)
        };
        let acc =
            |access, wanted| if wanted { Access { space: Space::Accumulator, ..access } } else { access };

        let (output, inputs) = match *uop {
            Uop::Gemm { m, k, n, out, a, b, mode, to_acc, .. } => (
                acc(block(out, m, written(n, mode)), to_acc),
                vec![block(a, m, read(k, mode)), block(b, n, read(k, mode))],
            ),
            Uop::SumRows { out, input, rows, cols, mode, to_acc, .. } => {
                (acc(run(out, written(rows, mode)), to_acc), vec![block(input, rows, read(cols, mode))])
            }
            Uop::AccMemset { dst, rows, cols, mode, .. } => {
                (acc(block(dst, rows, written(cols, mode)), true), vec![])
            }
            Uop::CopyAccToBuffer { dst, src, n, mode } => {
                (run(dst, written(n, mode)), vec![acc(run(src, read(n, mode)), true)])
            }
            Uop::Vector { out, a, b, n, mode, .. } => {
                (run(out, written(n, mode)), vec![run(a, read(n, mode)), run(b, read(n, mode))])
            }
            Uop::VectorImmediate { out, a, n, mode, .. } | Uop::Unary { out, a, n, mode, .. } => {
                (run(out, written(n, mode)), vec![run(a, read(n, mode))])
            }
            Uop::VectorScalar { out, a, s, n, mode, .. } => {
                (run(out, written(n, mode)), vec![run(a, read(n, mode)), run(s, read(1, mode))])
            }
            Uop::Reduce { out, a, n, mode, .. } => (run(out, written(1, mode)), vec![run(a, read(n, mode))]),
            Uop::MatrixVector { out, matrix, vector, rows, cols, mode, .. } => (
                block(out, rows, written(cols, mode)),
                vec![block(matrix, rows, read(cols, mode)), run(vector, read(cols, mode))],
            ),
            Uop::DmaLoad { host_base, host, buffer, row_bytes, rows }
            | Uop::DmaStore { host_base, host, buffer, row_bytes, rows } => {
                let host = Access { space: Space::Host(host_base), ..block(host, rows, row_bytes.into()) };
                let buffer = block(buffer, rows, row_bytes.into());
                if matches!(uop, Uop::DmaLoad { .. }) { (buffer, vec![host]) } else { (host, vec![buffer]) }
            }
            Uop::Copy { dst, src, unit_bytes, units } => {
                (block(dst, units, unit_bytes.into()), vec![block(src, units, unit_bytes.into())])
            }
            Uop::Memset { dst, rows, cols, stride, mode, .. } => {
                (block(dst.rows(stride), rows, written(cols, mode)), vec![])
            }
            Uop::Im2Col { dst, stride_h, stride_w, src, kh, kw, bytes } => {
                let shape = Shape { bytes: bytes.into(), levels: [(kh, stride_h), (kw, stride_w)] };
                (Access { shape, ..run(dst, 0) }, vec![run(src, bytes.into())])
            }
        };
        Self { inputs, output }
    }

    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.inputs.iter().chain([&self.output])
    }
}
