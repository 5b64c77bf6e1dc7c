"""What a call from Python adds to a run: the same module, timed from Python and from Rust.

    python bench/call_overhead.py

It needs the packages `dnnc` and `onnx`.
"""

import statistics
import time

import dnnc
import numpy as np
import onnx.parser

CALLS = 10_000


def main() -> None:
    print(f"{'elements':>9} {'inputs':>6} {'Python µs':>10} {'Rust µs':>8} {'added µs':>9}")
    for elements, count in [(16, 1), (16, 4), (150_528, 1)]:
        names = [f"x{number}" for number in range(count)]
        declared = ", ".join(f"float[{elements}] {name}" for name in names)
        body = f"s = Sum({', '.join(names)})  y = Relu(s)"
        model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["": 21]> g ({declared}) => (float[{elements}] y) {{ {body} }}'
        )
        feed = {name: np.ones(elements, np.float32) for name in names}
        session, times = dnnc.InferenceSession(model, threads=1), []
        for _ in range(CALLS):
            start = time.perf_counter()
            session.run(None, feed)
            times.append(time.perf_counter() - start)
        python = 1e6 * statistics.median(times)
        rust = 1e3 * dnnc.profile(model, seconds=0.2, meter="none", threads=1)["total_ms"]
        print(f"{elements:9} {count:6} {python:10.2f} {rust:8.2f} {python - rust:9.2f}")


if __name__ == "__main__":
    main()
