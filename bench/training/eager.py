#!/usr/bin/env python3
"""PyTorch's side of speed.py: writes the model and the samples, or trains on them and answers as `dnnc train` does."""

import argparse
import json
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from networks import create, export


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network")
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--export", type=Path, help="a folder for model.onnx and data.npz")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    network, x, labels = create(options.network, options.batch * options.steps)
    if options.export:
        export(network, x[: options.batch], options.export / "model.onnx")
        np.savez(options.export / "data.npz", x=x.numpy(), labels=labels.numpy())
        return

    for layer in network.modules():
        layer.training = not isinstance(layer, torch.nn.Dropout | torch.nn.MultiheadAttention)
    optimizer = torch.optim.SGD(network.parameters(), options.lr, momentum=0.9)
    times, losses = [], []
    for samples, wanted in zip(x.split(options.batch), labels.split(options.batch), strict=True):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(network(samples), wanted)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        times.append(time.perf_counter() - start)
    print(json.dumps({"step_ms": 1e3 * statistics.median(times), "losses": [statistics.mean(losses)]}))


if __name__ == "__main__":
    main()
