#!/usr/bin/env python3
"""Times a step of SGD with momentum and batch statistics, in dnnc and in PyTorch eager.

Each trains the same weights on the same samples in a process of its own, in turn, for several rounds, and their losses
must agree. Times are medians of steps, and then of rounds. Memory is the greatest resident size of the whole process,
which for dnnc includes compiling.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

EAGER = [sys.executable, str(Path(__file__).with_name("eager.py"))]
# With a small rate, the two runs drift apart slowly enough to be compared.
RATE = "0.0001"


@dataclass
class Run:
    step_ms: float
    peak_mib: float
    loss: float


def run(command: list[str]) -> Run:
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    reply = json.loads(output)
    return Run(reply["step_ms"], usage.ru_maxrss / 1024, reply["losses"][0])


def compare(network: str, batch: int, threads: int, steps: int, rounds: int, folder: Path) -> str:
    common = ["--batch", str(batch), "--threads", str(threads), "--lr", RATE]
    ours = [str(Path(os.environ.get("DNNC_BIN", "target/release")) / "dnnc"), "train", str(folder / "model.onnx")]
    ours += ["--data", str(folder / "data.npz"), "--no-shuffle", "--no-dropout", "--no-cache", "--json", *common]
    pairs = [(run(ours), run([*EAGER, network, "--steps", str(steps), *common])) for _ in range(rounds)]
    if not all(math.isclose(a.loss, b.loss, rel_tol=1e-2) for a, b in pairs):
        sys.exit(f"the losses differ: {pairs}")
    times = [statistics.median(each.step_ms for each in side) for side in zip(*pairs, strict=True)]
    peaks = [max(each.peak_mib for each in side) for side in zip(*pairs, strict=True)]
    speed = f"{times[0]:.0f} | {times[1]:.0f} | {times[1] / times[0]:.2f}×"
    return f"| {batch} | {threads} | {speed} | {peaks[0]:.0f} | {peaks[1]:.0f} | {peaks[0] / peaks[1]:.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--network", default="cifar_resnet18")
    parser.add_argument("--batches", default="4,32")
    parser.add_argument("--threads", default="1,2")
    parser.add_argument("--steps", type=int, default=7)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| Batch | Threads | dnnc, ms | PyTorch, ms | Speed-up | dnnc, MiB | PyTorch, MiB | Share |")
    print("|---|---|---|---|---|---|---|---|")
    for batch in options.batches.split(","):
        with tempfile.TemporaryDirectory() as folder:
            export = [options.network, "--batch", batch, "--steps", str(options.steps), "--export", folder]
            subprocess.run([*EAGER, *export], check=True)
            for threads in map(int, options.threads.split(",")):
                row = compare(options.network, int(batch), threads, options.steps, options.rounds, Path(folder))
                print(row, flush=True)


if __name__ == "__main__":
    main()
