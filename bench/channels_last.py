"""Five networks on channels-last images of 16 channels, with seeded random weights, for `nnpu.py`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper


class Graph:
    """Collects nodes and weights; values are their ONNX names."""

    def __init__(self, opset: int = 17, seed: int = 0) -> None:
        self.opset = opset
        self.rng = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.feed: dict[str, NDArray[Any]] = {}
        self.channels: dict[str, int] = {}

    def random(self, *shape: int, scale: float = 1.0) -> NDArray[Any]:
        return np.asarray(self.rng.standard_normal(shape) * scale, np.float32)

    def input(self, name: str, sample: NDArray[Any]) -> str:
        kind = helper.np_dtype_to_tensor_dtype(sample.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, kind, sample.shape))
        self.feed[name] = sample
        if sample.ndim > 1:
            self.channels[name] = sample.shape[1]
        return name

    def const(self, value: Any) -> str:
        """Python floats become f32; arrays keep their type."""
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray):
            array = array.astype(np.float32)
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def op(self, kind: str, *operands: str, **attributes: Any) -> str:
        name = f"{kind.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, operands, [name], f"{name}_node", **attributes))
        if operands and operands[0] in self.channels:
            self.channels[name] = self.channels[operands[0]]
        return name

    def conv(self, x: str, filters: int, kernel: int | tuple[int, int], stride: int = 1, bias: bool = False) -> str:
        kh, kw = (kernel, kernel) if isinstance(kernel, int) else kernel
        depth = self.channels[x]
        operands = [x, self.const(self.random(filters, depth, kh, kw, scale=(1.5 / (depth * kh * kw)) ** 0.5))]
        if bias:
            operands.append(self.const(self.random(filters, scale=0.1)))
        y = self.op("Conv", *operands, kernel_shape=[kh, kw], strides=[stride] * 2)
        self.channels[y] = filters
        return y

    def dense(self, x: str, width: int, units: int) -> str:
        weight = self.const(self.random(units, width, scale=width**-0.5))
        return self.op("Gemm", x, weight, self.const(self.random(units, scale=0.1)), transB=1)

    def batch_norm(self, x: str) -> str:
        count = self.channels[x]
        gain, variance = self.rng.uniform(0.7, 1.3, (2, count)).astype(np.float32)
        shift, mean = self.random(2, count, scale=0.1)
        return self.op("BatchNormalization", x, *map(self.const, (gain, shift, mean, variance)), epsilon=2e-5)

    def relu(self, x: str) -> str:
        return self.op("Relu", x)

    def pad(self, x: str, rows: int, columns: int) -> str:
        return self.op("Pad", x, self.const([0, 0, rows, columns] * 2)) if rows or columns else x

    def pool(self, kind: str, x: str, window: int, stride: int) -> str:
        return self.op(f"{kind}Pool", x, kernel_shape=[window] * 2, strides=[stride] * 2)

    def concat(self, parts: Sequence[str]) -> str:
        y = self.op("Concat", *parts, axis=1)
        self.channels[y] = sum(self.channels[part] for part in parts)
        return y

    def model(self, *outputs: str) -> onnx.ModelProto:
        graph = helper.make_graph(self.nodes, "main", self.inputs, [], self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)
        inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
        known = {value.name: value for value in [*inferred, *self.inputs]}
        model.graph.output.extend(known[name] for name in outputs)
        return model


def channels_last_input(g: Graph, size: int) -> str:
    x = g.op("Transpose", g.input("x", g.random(1, size, size, 16)), perm=[0, 3, 1, 2])
    g.channels[x] = 16
    return x


def classifier(g: Graph, x: str, widths: list[int]) -> list[str]:
    """Returns the logits too, since a softmax hides errors in small classes."""
    x = g.op("Flatten", g.op("Transpose", x, perm=[0, 2, 3, 1]))
    for width, units in pairwise(widths):
        x = g.op("Dropout", g.relu(g.dense(x, width, units)))
    logits = g.dense(x, widths[-1], 16)
    return [logits, g.op("Softmax", logits)]


def nhwc_vgg11(g: Graph) -> list[str]:
    x = channels_last_input(g, 224)
    for filters, repeats in [(64, 1), (128, 1), (256, 2), (512, 2), (512, 2)]:
        for _ in range(repeats):
            x = g.relu(g.conv(g.pad(x, 1, 1), filters, 3, bias=True))
        x = g.pool("Max", x, 2, 2)
    return classifier(g, x, [7 * 7 * 512, 32, 32])


def nhwc_alexnet(g: Graph) -> list[str]:
    x = channels_last_input(g, 128)
    layers = [
        (96, 11, 4, 0, True),
        (256, 5, 1, 2, True),
        (384, 3, 1, 1, False),
        (384, 3, 1, 1, False),
        (256, 3, 1, 1, True),
    ]
    for filters, kernel, stride, pad, pooled in layers:
        x = g.relu(g.conv(g.pad(x, pad, pad), filters, kernel, stride, bias=True))
        x = g.pool("Max", x, 3, 2) if pooled else x
    return classifier(g, x, [2 * 2 * 256, 1024, 1024])


def nhwc_resnet18(g: Graph) -> list[str]:
    """Pre-activation units; the first of each stage has a 1x1 shortcut."""
    x = g.pad(g.batch_norm(channels_last_input(g, 224)), 3, 3)
    x = g.pool("Max", g.relu(g.conv(x, 64, 7, 2)), 3, 2)
    for filters, stage_stride in [(64, 1), (128, 2), (256, 2), (512, 2)]:
        for first in (True, False):
            stride, active = stage_stride if first else 1, g.relu(x)
            y = g.relu(g.conv(g.pad(active, 1, 1), filters, 3, stride))
            y = g.conv(g.pad(y, 1, 1), filters, 3)
            x = g.op("Add", y, g.conv(active, filters, 1, stride) if first else x)
    return classifier(g, g.op("GlobalAveragePool", g.relu(x)), [512])


def nhwc_densenet(g: Graph) -> list[str]:
    """A block hands on only its last layer's 32 channels."""
    x = g.pool("Max", g.conv(channels_last_input(g, 229), 32, 7, 2, bias=True), 3, 2)
    for block, depth in enumerate([6, 12, 48, 32]):
        if block:
            x = g.pool("Average", g.conv(x, 32, 1, bias=True), 2, 2)
        features = [x]
        for _ in range(depth):
            x = g.concat(features) if len(features) > 1 else x
            x = g.conv(g.relu(g.batch_norm(x)), 128, 1, bias=True)
            x = g.conv(g.pad(g.relu(g.batch_norm(x)), 1, 1), 32, 3, bias=True)
            features.append(x)
    return classifier(g, g.op("GlobalAveragePool", x), [32])


def nhwc_inception_v3(g: Graph) -> list[str]:
    def tower(x: str, *steps: tuple[int, ...]) -> str:
        """A step is (filters, rows, columns), padded to keep its size, or that and a stride, unpadded."""
        for filters, rows, columns, *stride in steps:
            x = x if stride else g.pad(x, rows // 2, columns // 2)
            x = g.relu(g.batch_norm(g.conv(x, filters, (rows, columns), stride[0] if stride else 1)))
        return x

    def pooled(x: str, filters: int, kind: str = "Average") -> str:
        return tower(g.pool(kind, g.pad(x, 1, 1), 3, 1), (filters, 1, 1))

    def shrink(x: str) -> str:
        return g.pool("Max", x, 3, 2)

    x = shrink(tower(channels_last_input(g, 299), (32, 3, 3, 2), (32, 3, 3, 1), (64, 3, 3)))
    x = shrink(tower(x, (80, 1, 1), (192, 3, 3, 1)))
    double = [(64, 1, 1), (96, 3, 3)]
    for filters in (32, 64, 64):
        x = g.concat(
            [tower(x, (64, 1, 1)), tower(x, (48, 1, 1), (64, 5, 5)), tower(x, *double, (96, 3, 3)), pooled(x, filters)]
        )
    x = g.concat([tower(x, (384, 3, 3, 2)), tower(x, *double, (96, 3, 3, 2)), shrink(x)])
    for n in (128, 160, 160, 192):
        x = g.concat(
            [
                tower(x, (192, 1, 1)),
                tower(x, (n, 1, 1), (n, 1, 7), (192, 7, 1)),
                tower(x, (n, 1, 1), (n, 7, 1), (n, 1, 7), (n, 7, 1), (192, 1, 7)),
                pooled(x, 192),
            ]
        )
    x = g.concat(
        [
            tower(x, (192, 1, 1), (320, 3, 3, 2)),
            tower(x, (192, 1, 1), (192, 1, 7), (192, 7, 1), (192, 3, 3, 2)),
            shrink(x),
        ]
    )
    for kind in ("Average", "Max"):
        stems = [tower(x, (384, 1, 1)), tower(x, (448, 1, 1), (384, 3, 3))]
        forks = [tower(stem, step) for stem in stems for step in [(384, 1, 3), (384, 3, 1)]]
        x = g.concat([tower(x, (320, 1, 1)), *forks, pooled(x, 192, kind)])
    return classifier(g, g.pool("Average", x, 8, 1), [2048])


NETWORKS = {
    build.__name__: build for build in (nhwc_vgg11, nhwc_resnet18, nhwc_alexnet, nhwc_densenet, nhwc_inception_v3)
}
