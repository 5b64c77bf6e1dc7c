"""The power of a heavy and a light kernel on an NVIDIA GPU, by `dnnc profile` and by `nvidia-smi` at the same time.

python bench/power.py target/release/dnnc
"""

import json
import statistics
import subprocess
import sys
import time
from datetime import datetime

MODEL = """
func.func @main(%a: tensor<4096x4096xf32>, %b: tensor<4096x4096xf32>, %x: tensor<256xf32>)
    -> (tensor<4096x4096xf32>, tensor<256xf32>) {
  %heavy = graph.matmul %a, %b loc("heavy")
  %light = graph.relu %x loc("light")
  func.return %heavy, %light
}
"""
# For how long each kernel is read, and how long dnnc lets the counter settle before that.
WINDOW, SETTLE = 5.0, 0.5


def main() -> None:
    query = ["nvidia-smi", "--id=0", "--query-gpu=timestamp,power.draw", "--format=csv,noheader,nounits", "-lms", "100"]
    command = [sys.argv[1], "profile", "/dev/stdin", "--target", "opencl", "--power-seconds", str(WINDOW), "--json"]
    with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as smi:
        try:
            output = subprocess.run(command, input=MODEL, stdout=subprocess.PIPE, text=True, check=True).stdout
            end = time.time()
        finally:
            smi.terminate()
        rows = [row for line in smi.communicate()[0].splitlines() if len(row := line.split(", ")) == 2]
    readings = [(datetime.strptime(when, "%Y/%m/%d %H:%M:%S.%f").timestamp(), float(watts)) for when, watts in rows]

    profile = json.loads(output)
    if profile["power_reason"]:
        sys.exit(profile["power_reason"])
    print(f"{profile['meter']}; idle {profile['idle_power_w']:.1f} W")
    # The kernels are metered last, in turn. nvidia-smi averages over a second, so only the middle of a turn counts.
    for later, kernel in enumerate(reversed(profile["kernels"])):
        stop = end - later * (SETTLE + WINDOW)
        theirs = statistics.mean(watts for when, watts in readings if stop - WINDOW + 1 < when < stop - 1.5)
        name, ours = " ".join(kernel["nodes"]) or kernel["name"], kernel["power_w"]
        print(f"{name:8} {kernel['time_ms']:8.4f} ms   dnnc {ours:6.1f} W   nvidia-smi {theirs:6.1f} W")
    print(f"total {profile['total_ms']:.4f} ms, kernels {profile['kernels_ms']:.4f} ms")


if __name__ == "__main__":
    main()
