//! The instructions that come out, for kernels too long to write in a lit test.

use dnnc_ir::{DType, Type};
use dnnc_llvm::{Cpu, Listing, listing};

use crate::harness::{Kernel, numbers};

const TAPS: usize = 16;

fn assembly(kernel: &Kernel, cpu: &str) -> String {
    listing(&kernel.module(), &Cpu::named(cpu).unwrap(), Listing::Assembly).unwrap()
}

/// A tile of a convolution with its taps unrolled, so that neighbouring rows load the same pixels.
/// The first row's loads are masked, as at a border.
fn register_tile(rows: usize, vectors: usize, lanes: usize) -> Kernel {
    let (cells, ty) = (rows * vectors, Type::Vector(DType::F32, lanes));
    let list = |item: &dyn Fn(usize) -> String| (0..cells).map(item).collect::<Vec<_>>().join(", ");
    let mut kernel = Kernel::new([numbers(DType::F32, 256), numbers(DType::F32, 4 * TAPS * vectors * lanes)]);
    kernel.output(DType::F32, 2 * cells * lanes);
    let mut body = format!(
        "%four = scalar.constant {{value = 4}} : index
         %start = scalar.constant {{value = 0.0 : f32}} : {ty}
         %inside = scalar.lt %zero, %task
         {} = loop.for %zero, %four, {} (%k: index, {}) {{
           %pixels = loop.affine %task, %k {{map = affine_map<(d0, d1) -> (d0 * 100 + d1 * 32)>}}
           %weights = loop.affine %k {{map = affine_map<(d0) -> (d0 * {})>}}\n",
        list(&|cell| format!("%sum{cell}")),
        list(&|_| "%start".into()),
        list(&|cell| format!("%s0_{cell}: {ty}")),
        TAPS * vectors * lanes,
    );
    for tap in 0..TAPS {
        for vector in 0..vectors {
            let offset = (tap * vectors + vector) * lanes;
            body += &format!(
                "%w{tap}_{vector} = loop.load %in1, %weights {{lanes = {lanes}, offset = {offset}}}\n"
            );
        }
        for row in 0..rows {
            let mask = if row == 0 { ", %inside" } else { "" };
            body += &format!("%x{tap}_{row} = loop.load %in0, %pixels{mask} {{offset = {}}}\n", row + tap);
            for vector in 0..vectors {
                let (next, cell) = (tap + 1, row * vectors + vector);
                body += &format!(
                    "%s{next}_{cell} = scalar.fma %x{tap}_{row}, %w{tap}_{vector}, %s{tap}_{cell}\n"
                );
            }
        }
    }
    body += &format!(
        "loop.yield {}\n}}\n%at = loop.affine %task {{map = affine_map<(d0) -> (d0 * {})>}}\n",
        list(&|cell| format!("%s{TAPS}_{cell}")),
        cells * lanes
    );
    for cell in 0..cells {
        body += &format!("loop.store %out0, %at, %sum{cell} {{offset = {}}}\n", cell * lanes);
    }
    kernel.phase(2, &body);
    kernel
}

#[test]
fn unrolled_register_tiles_neither_spill_nor_branch() {
    for (cpu, rows, vectors, lanes, fma) in [
        ("x86-64-v3", 6, 2, 8, ["vfmadd", "%ymm"]),
        ("znver3", 4, 3, 8, ["vfmadd", "%ymm"]),
        ("icelake-server", 6, 4, 16, ["vfmadd", "%zmm"]),
        ("znver5", 14, 2, 16, ["vfmadd", "%zmm"]),
        ("neoverse-v2", 6, 4, 4, ["fmla", ".4s"]),
    ] {
        let kernel = register_tile(rows, vectors, lanes);
        kernel.check();
        let assembly = assembly(&kernel, cpu);
        let (_, from_loop) = assembly.split_once("Inner Loop Header").unwrap();
        let block: Vec<&str> = from_loop.lines().take_while(|line| !line.contains(".LBB")).collect();
        let fmas = block.iter().filter(|line| fma.iter().all(|part| line.contains(part))).count();
        assert_eq!(fmas, TAPS * rows * vectors, "{cpu}\n{assembly}");
        assert!(
            !block.iter().any(|line| line.contains("Spill") || line.contains("Reload")),
            "{cpu}\n{assembly}"
        );
    }
}

#[test]
fn conversions_and_elementary_functions_call_no_library() {
    for lanes in [1, 8] {
        let mut kernel = Kernel::new(DType::ALL.map(|dtype| numbers(dtype, lanes)));
        let mut body = String::new();
        for (input, from) in DType::ALL.into_iter().enumerate() {
            body += &format!("%{from} = loop.load %in{input}, %zero {{lanes = {lanes}}}\n");
            let mut apply = |op: &str, attributes: &str, to| {
                let output = kernel.output(to, lanes);
                body += &format!(
                    "{output}_y = {op} %{from} {attributes}\nloop.store {output}, %zero, {output}_y\n"
                );
            };
            for to in DType::ALL {
                apply("scalar.cast", &format!("{{to = {}}}", Type::Scalar(to)), to);
            }
            if from.accumulator() == DType::F32 {
                for op in ["scalar.exp", "scalar.log", "scalar.tanh", "scalar.sigmoid", "scalar.erf"] {
                    apply(op, "", from);
                }
            }
        }
        kernel.phase(1, &body);
        for cpu in ["x86-64", "x86-64-v3", "x86-64-v4", "cortex-a53"] {
            let assembly = assembly(&kernel, cpu);
            let calls =
                assembly.lines().filter(|line| line.starts_with("\tcall") || line.starts_with("\tbl\t"));
            assert_eq!(calls.filter(|line| !line.contains("_body")).collect::<Vec<_>>(), [""; 0], "{cpu}");
        }
    }
}
