#!/usr/bin/env python3
"""Draws the speed-ups in a `compare.py --json` file, against the faster peer, as an SVG bar chart."""

import argparse
import json
import math
from html import escape
from pathlib import Path

COLOURS = ("#1f6fb2", "#e08a1e", "#3b9c5a", "#8a5fb0")
LEFT, TOP, PLOT, BAR, GAP = 130, 58, 480, 13, 9


def speedups(report: Path) -> dict[str, dict[str, float]]:
    """For each model, its speed-up on each number of threads."""
    models: dict[str, dict[str, float]] = {}
    for threads, table in json.loads(report.read_text())["threads"].items():
        for model, row in table["models"].items():
            if None in row["speedup"].values():
                raise SystemExit(f"error: {model} has no result for --threads {threads}")
            models.setdefault(model, {})[threads] = min(row["speedup"].values())
    return models


def svg(width: int, height: int, parts: list[str]) -> str:
    frame = f'viewBox="0 0 {width} {height}" width="{width}" font-family="sans-serif" font-size="12"'
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', background, *parts, "</svg>\n"])


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, width: float, series: int) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR - 1}" fill="{COLOURS[series % 4]}"/>'


def draw(models: dict[str, dict[str, float]]) -> str:
    counts = list(next(iter(models.values())))
    scale = PLOT / (math.ceil(2 * max(1, *(max(row.values()) for row in models.values()))) / 2)
    pitch = BAR * len(counts) + GAP
    width, bottom = LEFT + PLOT + 50, TOP + pitch * len(models)
    parts = [text(LEFT, 20, "Speed-up over the faster peer")]
    for series, count in enumerate(counts):
        x = LEFT + 100 * series
        parts += [box(x, 31, BAR, series), text(x + BAR + 5, 41, f"{count} thread{'s' * (count != '1')}")]
    for position, (model, row) in enumerate(models.items()):
        y = TOP + pitch * position
        parts.append(text(LEFT - 8, y + (pitch - GAP) / 2 + 4, model, "end"))
        for series, ratio in enumerate(row.values()):
            parts.append(box(LEFT, y + BAR * series, ratio * scale, series))
            parts.append(text(LEFT + ratio * scale + 4, y + BAR * series + 10, f"{ratio:.2f}×"))
    parts.append(f'<path d="M{LEFT + scale:.0f} {TOP - 5}V{bottom}" stroke="black" stroke-dasharray="4 3"/>')
    parts.append(text(LEFT + scale, bottom + 14, "as fast as the peer", "middle"))
    return svg(width, bottom + 24, parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("chart", type=Path)
    options = parser.parse_args()
    options.chart.write_text(draw(speedups(options.report)), encoding="utf-8")


if __name__ == "__main__":
    main()
