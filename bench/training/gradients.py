#!/usr/bin/env python3
"""Compares the gradients of `dnnc grad` with PyTorch's in f64, for the input and every weight.

Gradients jump where rounding flips a ReLU or a max pool's choice, so PyTorch replays the choices of dnnc's run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from networks import NETWORKS, create, export
from torch import nn

TOLERANCE = 1e-4


def replay(network: Any, decisive: Iterator[Any]) -> None:
    """Makes each ReLU and max pool choose by the next of the values that decided for dnnc."""

    def rectify(x: Any) -> Any:
        return x * (next(decisive) > 0)

    def pool(size: int) -> Any:
        def choose(x: Any) -> Any:
            _, positions = nn.functional.max_pool2d(next(decisive), size, return_indices=True)
            return x.flatten(2).gather(2, positions.flatten(2)).view(positions.shape)

        return choose

    for layer in network.modules():
        if isinstance(layer, nn.ReLU):
            layer.forward = rectify
        elif isinstance(layer, nn.MaxPool2d):
            layer.forward = pool(layer.kernel_size)


def errors(name: str, batch: int, batch_norm: str, folder: Path, flags: list[str]) -> dict[str, float]:
    """‖ours − PyTorch's‖ / ‖PyTorch's‖ for each gradient."""
    network, x, labels = create(name, batch)
    model, data, result = folder / "model.onnx", folder / "data.npz", folder / "gradients.npz"
    export(network, x, model)
    np.savez(data, x=x.numpy(), labels=labels.numpy())
    choosers = [node for node in onnx.load(model).graph.node if node.op_type in ("Relu", "MaxPool")]
    kept = [node.output[0] if node.op_type == "Relu" else node.input[0] for node in choosers]
    command = [str(Path(os.environ.get("DNNC_BIN", "target/release")) / "dnnc"), "grad", str(model), *flags]
    command += ["-i", str(data), "-o", str(result), "--loss", "cross-entropy", "--batch-norm", batch_norm]
    subprocess.run(command + [f"--keep={value}" for value in set(kept)], check=True, stdout=subprocess.DEVNULL)
    ours = {key: torch.from_numpy(value).double() for key, value in np.load(result).items()}

    network, x = network.double().eval(), x.double().requires_grad_()
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train(batch_norm == "train")
    replay(network, (ours[value] for value in kept))
    nn.functional.cross_entropy(network(x), labels).backward()
    expected = {"x": x, **dict(network.named_parameters())}
    return {key: float((ours[key] - value.grad).norm() / value.grad.norm()) for key, value in expected.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to dnnc.")
    parser.add_argument("--networks", default=",".join(NETWORKS))
    parser.add_argument("--batch", type=int, default=4)
    options, flags = parser.parse_known_args()
    print("| Network | Batch norm | Gradients | Worst error | Of |\n|---|---|---|---|---|")
    failed = False
    for name in options.networks.split(","):
        for batch_norm in ("frozen", "train") if name == "cifar_resnet18" else ("frozen",):
            with tempfile.TemporaryDirectory() as folder:
                found = errors(name, options.batch, batch_norm, Path(folder), flags)
            worst = max(found, key=found.__getitem__)
            print(f"| {name} | {batch_norm} | {len(found)} | {found[worst]:.1e} | {worst} |", flush=True)
            failed |= not all(error <= TOLERANCE for error in found.values())
    sys.exit(f"a gradient differs by more than {TOLERANCE}" if failed else 0)


if __name__ == "__main__":
    main()
