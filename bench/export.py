#!/usr/bin/env python3
"""Exports the public benchmark models into a folder, each as NAME.onnx with its inputs in NAME.npz.

Models that are already there are kept. The ResNets and MiniLM are pretrained, and come from Hugging Face; the
others have random weights.
"""

import argparse
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from torchvision import models

Inputs = dict[str, NDArray[Any]]


def export_cnn(build: Callable[[], torch.nn.Module], side: int, path: Path) -> Inputs:
    torch.manual_seed(0)
    net = build()
    x = torch.randn(1, 3, side, side)
    norms = [layer for layer in net.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    if untrained := [norm for norm in norms if not norm.num_batches_tracked]:
        # With default statistics, random weights let the signal die out, and any result would match.
        for norm in untrained:
            norm.momentum = None
        with torch.no_grad():
            net.train()(torch.cat([x, torch.randn_like(x)]))
    torch.onnx.export(net.eval(), (x,), path, dynamo=False, opset_version=17, input_names=["x"])
    return {"x": x.numpy()}


def fetch_minilm(path: Path) -> Inputs:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    ids = np.random.default_rng(0).integers(1000, 9000, (1, 128))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


# Each writes its model to a path, and returns inputs for it.
EXPORTERS: dict[str, Callable[[Path], Inputs]] = {
    "resnet18": partial(export_cnn, lambda: timm.create_model("resnet18.a1_in1k", pretrained=True), 224),
    "resnet50": partial(export_cnn, lambda: timm.create_model("resnet50.a1_in1k", pretrained=True), 224),
    "vgg11": partial(export_cnn, models.vgg11, 224),
    "alexnet": partial(export_cnn, models.alexnet, 224),
    "densenet121": partial(export_cnn, models.densenet121, 224),
    "inception_v3": partial(export_cnn, lambda: models.inception_v3(init_weights=False, aux_logits=False), 299),
    "mobilenet_v2": partial(export_cnn, models.mobilenet_v2, 224),
    "minilm": fetch_minilm,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(EXPORTERS)}")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in EXPORTERS]:
        parser.error(f"unknown model {', '.join(unknown)}; choose from {', '.join(EXPORTERS)}")

    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.names or EXPORTERS:
        model, inputs, unfinished = (options.folder / f"{name}.{suffix}" for suffix in ("onnx", "npz", "part"))
        if model.exists() and inputs.exists():
            continue
        print(f"Exporting {model}", file=sys.stderr)
        # The model gets its name last, so that an interrupted export is not taken for a finished one.
        model.unlink(missing_ok=True)
        np.savez(inputs, allow_pickle=False, **EXPORTERS[name](unfinished))
        unfinished.rename(model)


if __name__ == "__main__":
    main()
