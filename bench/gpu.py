#!/usr/bin/env python3
"""Times a pruned linear layer on an NVIDIA GPU: dnnc through OpenCL, beside PyTorch's dense and sparse products.

Everything is f32, with TF32 off and with inputs and outputs on the device. The systems take turns for several rounds,
and a time is the median over the rounds of the median of warm runs. None is timed before its result matches the
product in f64. PyTorch's sparse products are spared transposing the activations and the result; dnnc is not.

It needs a build of PyTorch for CUDA, and onnx. Arguments after `--` go to dnnc, which is taken from the folder DNNC_BIN
(default: target/release). The exit status is 1 if dnnc failed, gave a wrong result or ran on another device.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import helper, numpy_helper

TOLERANCE = 1e-4
DENSE, CSR = "cuBLAS dense", "cuSPARSE CSR"
PEERS = (DENSE, CSR, "PyTorch BSR", "Triton BSR")
RUNS = 20

Matrix = NDArray[np.float32]


def pruned(size: int, block: int, sparsity: float, random: np.random.Generator) -> Matrix:
    """A square weight whose blocks of least magnitude are zero."""
    weight = random.standard_normal((size, size), np.float32) / np.float32(size**0.5)
    score = np.abs(weight).reshape(size // block, block, -1, block).sum((1, 3))
    keep = (score > np.quantile(score, sparsity)).repeat(block, 0).repeat(block, 1)
    return np.where(keep, weight, np.float32(0))


def save_layer(path: Path, x: Matrix, weight: Matrix) -> None:
    values = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape)] for name in "xy"]
    node = helper.make_node("Gemm", ["x", "w"], ["y"], transB=1)
    graph = helper.make_graph([node], "layer", values[0], values[1], [numpy_helper.from_array(weight, "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    np.savez(path.with_suffix(".npz"), x=x)


def dnnc(command: str, model: Path, *arguments: str) -> Any:
    program = Path(os.environ.get("DNNC_BIN", "target/release")) / "dnnc"
    common = [command, str(model), "-i", str(model.with_suffix(".npz")), "--target", "opencl", "--json"]
    done = subprocess.run([str(program), *common, *arguments], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"`dnnc {command}` ended with status {done.returncode}: {done.stderr.strip()}")
    return json.loads(done.stdout)


def peers(x: Any, weight: Any, block: int) -> dict[str, Callable[[], Any]]:
    """PyTorch's ways to compute the layer, as far as they take that block."""
    columns, csr = x.T.contiguous(), weight.to_sparse_csr()
    ways = {DENSE: lambda: x @ weight.T, CSR: lambda: (csr @ columns).T}
    if block > 1:
        bsr = weight.to_sparse_bsr((block, block))
        ways["PyTorch BSR"] = lambda: (bsr @ columns).T
    if block >= 16:
        from torch.sparse._triton_ops import bsr_dense_mm

        ways["Triton BSR"] = lambda: bsr_dense_mm(bsr, columns).T
    return ways


def time_ms(run: Callable[[], Any]) -> float:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(RUNS + 1)]
    run()
    events[0].record()
    for event in events[1:]:
        run()
        event.record()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in pairwise(events)))


def measure(folder: Path, block: int, options: argparse.Namespace) -> str:
    """One row of the table."""
    random, model, result = np.random.default_rng(block), folder / f"layer{block}.onnx", folder / "result.npz"
    weight = pruned(options.size, block, options.sparsity, random)
    x = random.standard_normal(weight.shape, np.float32)
    save_layer(model, x, weight)
    on_device = [torch.from_numpy(array).cuda() for array in (x, weight)]
    expected = on_device[0].double() @ on_device[1].double().T

    def error(found: Any) -> float:
        return float((found - expected).norm() / expected.norm())

    report = dnnc("run", model, "-o", str(result), *options.flags)
    if report["device"] != torch.cuda.get_device_name() or report["host_kernels"] > 0:
        sys.exit(
            f"dnnc ran on '{report['device']}' with {report['host_kernels']} kernel(s) on the host; see `dnnc devices`"
        )
    own_error = error(torch.from_numpy(np.load(result)["y"]).cuda())
    if not own_error <= TOLERANCE:
        sys.exit(f"dnnc's result for blocks of {block} is off by {own_error:.1e}")
    ways = peers(on_device[0], on_device[1], block)
    for name in [name for name, run in ways.items() if not error(run()) <= TOLERANCE]:
        print(f"{name} is left out for blocks of {block}: it is off by {error(ways.pop(name)()):.1e}", file=sys.stderr)

    rounds = [
        {"dnnc": dnnc("bench", model, *options.flags)["median_ms"]} | {name: time_ms(run) for name, run in ways.items()}
        for _ in range(options.rounds)
    ]
    ms = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
    best_sparse = min(ms[name] for name in ways if name != DENSE)
    [kernel] = [each for each in dnnc("inspect", model, *options.flags)["kernels"] if each["name"].startswith("matmul")]
    times = [f"{ms[name]:.3f}" if name in ms else "" for name in ("dnnc", *PEERS)]
    ratios = [f"{peer / ms['dnnc']:.2f}×" for peer in (ms[DENSE], ms[CSR], best_sparse)]
    return " | ".join([f"{block}×{block}", kernel["format"], f"{own_error:.0e}", *times, *ratios])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=4096, help="the side of the weight and of the activations")
    parser.add_argument("--sparsity", type=float, default=0.9, help="the share of blocks that are zero")
    parser.add_argument("--blocks", type=lambda text: [int(side) for side in text.split(",")], default=[1, 4, 16, 32])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("flags", nargs="*", help="for dnnc")
    options = parser.parse_args()
    if any(block < 1 or options.size % block for block in options.blocks):
        parser.error("each block must divide the size")
    torch.backends.cuda.matmul.allow_tf32 = False
    warnings.simplefilter("ignore")

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; milliseconds, and dnnc's speed-ups\n")
    heading = ["Block", "Format", "Error", "dnnc", *PEERS, "over dense", "over CSR", "over the best sparse"]
    print(f"| {' | '.join(heading)} |\n{'|---' * len(heading)}|")
    with tempfile.TemporaryDirectory() as folder:
        # A cache of its own also keeps any tuning results out.
        os.environ["XDG_CACHE_HOME"] = folder
        for block in options.blocks:
            print(f"| {measure(Path(folder), block, options)} |", flush=True)


if __name__ == "__main__":
    main()
