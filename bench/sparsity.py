#!/usr/bin/env python3
"""Times one pruned layer with `--sparse auto` and with `--sparse off`, for each block shape and share of zeros.

It prints the speed-ups and what was chosen, and can draw them. Results are checked and timed as in compare.py.
Where auto stays dense, both compile to the same code, so nothing is timed and the speed-up is 1.
"""

import argparse
import json
import math
import tempfile
from pathlib import Path

import numpy as np
from chart import COLOURS, svg, text
from compare import System, dnnc_program, measure, positive
from pruning import write_layer

SIDES = (1, 4, 16, 32)
PERCENTS = (0, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99)
LEFT, TOP, WIDTH, HEIGHT = 50, 56, 560, 280

Curves = dict[int, dict[int, float]]  # by the block's side, and then by the percentage of zeros


def speedup(model: Path, threads: int, rounds: int) -> tuple[str, float]:
    """The format that auto chooses, and how much faster that is than off."""
    auto, off = (System(choice, [str(dnnc_program())], ["--sparse", choice]) for choice in ("auto", "off"))
    kernels = json.loads(auto.call("inspect", model, threads, "--json"))["kernels"]
    chosen: str = min(kernel["format"] for kernel in kernels)
    if chosen == "dense":
        return chosen, 1.0
    row = measure(model, [auto, off], threads, rounds)
    sparse, dense = row["auto"].median_ms, row["off"].median_ms
    if not sparse or not dense:
        raise SystemExit(f"error: {row['auto'].failure or row['off'].failure}")
    return chosen, dense / sparse


def draw(curves: Curves) -> str:
    octaves = max(1, math.ceil(math.log2(max(max(curve.values()) for curve in curves.values()))))

    def y(ratio: float) -> float:
        return TOP + HEIGHT * (1 - math.log2(ratio) / octaves)

    def x(percent: int) -> float:
        return LEFT + WIDTH * percent / 100

    parts = [text(LEFT, 20, "Speed-up of --sparse auto over --sparse off")]
    for ratio in (2**octave for octave in range(octaves + 1)):
        parts.append(f'<path d="M{LEFT} {y(ratio):.0f}h{WIDTH}" stroke="#ddd"/>')
        parts.append(text(LEFT - 8, y(ratio) + 4, f"{ratio}×", "end"))
    parts += [text(x(percent), TOP + HEIGHT + 26, f"{percent}%", "middle") for percent in range(0, 101, 10)]
    parts.append(text(x(50), TOP + HEIGHT + 44, "zeros in the weight", "middle"))
    for series, (colour, (side, curve)) in enumerate(zip(COLOURS, curves.items(), strict=False)):
        points = " ".join(f"{x(percent):.1f},{y(ratio):.1f}" for percent, ratio in curve.items())
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(f'<path d="M{LEFT + 130 * series} 37h18" stroke="{colour}" stroke-width="2"/>')
        parts.append(text(LEFT + 130 * series + 24, 41, f"{side}×{side} blocks"))
    return svg(LEFT + WIDTH + 30, TOP + HEIGHT + 54, parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=positive, default=1)
    parser.add_argument("--rounds", type=positive, default=3, help="turns that each side gets (default: 3)")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also write an SVG chart here")
    options = parser.parse_args()

    curves: Curves = {side: {} for side in SIDES}
    print(" ".join(["zeros", *(f"{f'{side}x{side} blocks':>18}" for side in SIDES)]), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "layer.onnx"
        for percent in PERCENTS:
            cells = []
            for side, curve in curves.items():
                np.savez(model.with_suffix(".npz"), allow_pickle=False, **write_layer(percent / 100, side, model))
                chosen, curve[percent] = speedup(model, options.threads, options.rounds)
                cells.append(f"{chosen:>11} {curve[percent]:5.2f}×")
            print(" ".join([f"{percent:4}%", *cells]), flush=True)
    if options.chart:
        options.chart.write_text(draw(curves), encoding="utf-8")


if __name__ == "__main__":
    main()
