"""How compiling grows with a model's nodes, and memory with its weights.

DNNC_BIN=target/release python bench/scale.py [--gigabytes 3] [nodes | weights]

It needs GNU time, and room for the weights in the temporary folder.
"""

import argparse
import os
import random
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

CHUNK = 1 << 22


@dataclass
class Cost:
    seconds: float
    peak_bytes: int


class Graph:
    """A model of one input, `x`, whose weights are written to an external file as they are made."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.weight_bytes = 0
        self.rng = np.random.default_rng(0)

    def weight(self, *shape: int) -> str:
        count, name = int(np.prod(shape)), f"w{len(self.weights)}"
        with (self.folder / "weights").open("ab") as file:
            for start in range(0, count, CHUNK):
                (0.01 * (self.rng.random(min(CHUNK, count - start), np.float32) - 0.5)).tofile(file)
        tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=shape, data_location=TensorProto.EXTERNAL)
        for key, value in {"location": "weights", "offset": self.weight_bytes, "length": 4 * count}.items():
            tensor.external_data.add(key=key, value=str(value))
        self.weights.append(tensor)
        self.weight_bytes += 4 * count
        return name

    def node(self, operator: str, *inputs: str, **attributes: int | list[int]) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name))
        self.nodes[-1].attribute.extend(helper.make_attribute(*attribute) for attribute in attributes.items())
        return name

    def run(self, x: np.ndarray, y: str) -> Cost:
        """What `dnnc run` takes to compile the model and run it once."""
        given = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        graph = helper.make_graph(self.nodes, "scale", [given], [onnx.ValueInfoProto(name=y)], self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
        (self.folder / "model.onnx").write_bytes(model.SerializeToString())
        np.savez(self.folder / "inputs.npz", x=x)
        command = [Path(os.environ["DNNC_BIN"]).resolve() / "dnnc", "run", "model.onnx", "-i", "inputs.npz"]
        # GNU time starts the program from a small process: a child of ours would count our own peak as its own.
        timed = ["time", "--format", "%U %S %M", "--output", "cost", *map(str, command), "--no-cache"]
        subprocess.run(timed, cwd=self.folder, stdout=subprocess.DEVNULL, check=True)
        user, system, kibibytes = (self.folder / "cost").read_text().split()
        return Cost(float(user) + float(system), int(kibibytes) * 1024)


def residual_blocks(g: Graph, nodes: int) -> Cost:
    y = "x"
    while len(g.nodes) < nodes:
        inner = g.node("Relu", g.node("Conv", y, g.weight(16, 16, 3, 3), pads=[1] * 4))
        y = g.node("Relu", g.node("Add", y, g.node("Conv", inner, g.weight(16, 16, 1, 1))))
    return g.run(np.ones((1, 16, 8, 8), np.float32), y)


def attention_layers(g: Graph, nodes: int) -> Cost:
    y = "x"
    while len(g.nodes) < nodes:
        query, key, value = (g.node("MatMul", y, g.weight(32, 32)) for _ in range(3))
        scores = g.node("Softmax", g.node("MatMul", query, g.node("Transpose", key)))
        y = g.node("LayerNormalization", g.node("Add", y, g.node("MatMul", scores, value)), g.weight(32))
    return g.run(np.ones((8, 32), np.float32), y)


def elementwise_chain(g: Graph, nodes: int) -> Cost:
    y = "x"
    while len(g.nodes) < nodes:
        y = g.node("Tanh", g.node("Add", y, g.weight(64)))
    return g.run(np.ones((4, 64), np.float32), y)


def random_dag(g: Graph, nodes: int) -> Cost:
    """Each node takes the last value and any earlier one, so that many stay alive, and few kernels are alike."""
    chance, values = random.Random(0), ["x"]
    while len(g.nodes) < nodes:
        operator = chance.choice(["Add", "Mul", "Max", "MatMul", "Relu", "Tanh"])
        others = [] if operator in ("Relu", "Tanh") else [chance.choice(values)]
        values.append(g.node(operator, values[-1], *others))
    return g.run(np.zeros((16, 16), np.float32), values[-1])


def parallel_branches(g: Graph, nodes: int) -> Cost:
    branches = [g.node("Relu", g.node("MatMul", "x", g.weight(16, 16))) for _ in range(nodes // 2)]
    return g.run(np.ones((1, 16), np.float32), g.node("Concat", *branches, axis=1))


def long_skips(g: Graph, nodes: int) -> Cost:
    """As in a U-Net, each layer of the first half is added to one of the second."""
    skips = ["x"]
    while len(g.nodes) < nodes // 2:
        skips.append(g.node("Relu", g.node("Conv", skips[-1], g.weight(16, 16, 3, 3), pads=[1] * 4)))
    y = skips.pop()
    while skips:
        y = g.node("Add", g.node("Conv", y, g.weight(16, 16, 1, 1)), skips.pop())
    return g.run(np.ones((1, 16, 8, 8), np.float32), y)


def many_layers(g: Graph, size: int) -> Cost:
    y = "x"
    while g.weight_bytes < size:
        y = g.node("Relu", g.node("Gemm", y, g.weight(4096, 4096), transB=1))
    return g.run(np.ones((4, 4096), np.float32), y)


def one_table(g: Graph, size: int) -> Cost:
    return g.run(np.arange(8), g.node("Gather", g.weight(size // 4 // 1024, 1024), "x"))


def one_matrix(g: Graph, size: int) -> Cost:
    side = int((size / 4) ** 0.5)
    return g.run(np.ones((4, side), np.float32), g.node("MatMul", "x", g.weight(side, side)))


def one_transposed_matrix(g: Graph, size: int) -> Cost:
    """As the last layer of a language model is."""
    return g.run(np.ones((4, 4096), np.float32), g.node("Gemm", "x", g.weight(size // 4 // 4096, 4096), transB=1))


def convolutions(g: Graph, size: int) -> Cost:
    y = "x"
    while g.weight_bytes < size:
        y = g.node("Relu", g.node("Conv", y, g.weight(1024, 1024, 3, 3), pads=[1] * 4))
    return g.run(np.ones((1, 1024, 16, 16), np.float32), y)


def measure(model: Callable[[Graph, int], Cost], size: int) -> tuple[Cost, int]:
    with tempfile.TemporaryDirectory() as folder:
        graph = Graph(Path(folder))
        return model(graph, size), graph.weight_bytes


def median_of_three(model: Callable[[Graph, int], Cost], size: int) -> Cost:
    return sorted((measure(model, size)[0] for _ in range(3)), key=lambda cost: cost.seconds)[1]


def grow_nodes() -> None:
    for model in [residual_blocks, attention_layers, elementwise_chain, random_dag, parallel_branches, long_skips]:
        small, large = (median_of_three(model, nodes) for nodes in (1000, 10_000))
        print(
            f"{model.__name__:22} 10,000 nodes: {large.seconds:6.1f} s of CPU, {large.peak_bytes >> 20:5} MiB;"
            f" {large.seconds / small.seconds:.1f}× and {large.peak_bytes / small.peak_bytes:.1f}× those of 1,000",
            flush=True,
        )


def grow_weights(size: int) -> None:
    for model in [many_layers, convolutions, one_table, one_matrix, one_transposed_matrix]:
        cost, weights = measure(model, size)
        print(
            f"{model.__name__:22} {weights / 1e9:.2f} GB of weights: {cost.seconds:5.1f} s of CPU,"
            f" and a peak of {cost.peak_bytes / weights:.2f}× them",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["nodes", "weights"])
    parser.add_argument("--gigabytes", type=float, default=3)
    arguments = parser.parse_args()
    if arguments.part != "weights":
        grow_nodes()
    if arguments.part != "nodes":
        grow_weights(int(arguments.gigabytes * 1e9))


if __name__ == "__main__":
    main()
