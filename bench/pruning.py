"""Prunes weights by magnitude, for the benchmarks of sparse models."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

TOKENS, INPUTS, OUTPUTS = 128, 768, 3072


def prune(matrix: NDArray[np.float32], sparsity: float, side: int) -> NDArray[np.float32]:
    """Zeroes that share of the square blocks, the smallest first. Their side must divide the matrix's."""
    sizes = np.abs(matrix).reshape(len(matrix) // side, side, -1, side).sum((1, 3))
    kept = sizes.ravel().argsort().argsort().reshape(sizes.shape) >= round(sparsity * sizes.size)
    return np.where(kept.repeat(side, 0).repeat(side, 1), matrix, np.float32(0))


def prune_model(path: Path, sparsity: float, side: int) -> None:
    """Prunes the weight of each MatMul and Conv in a file, but for a stem that reads three channels."""
    model = onnx.load_model_from_string(path.read_bytes())
    weights = {node.input[1] for node in model.graph.node if node.op_type in ("Conv", "MatMul")}
    for tensor in model.graph.initializer:
        if tensor.name in weights and tensor.dims[1] > 3:
            matrix = numpy_helper.to_array(tensor).reshape(tensor.dims[0], -1)
            tensor.CopyFrom(numpy_helper.from_array(prune(matrix, sparsity, side).reshape(tensor.dims), tensor.name))
    path.write_bytes(model.SerializeToString())


def write_layer(sparsity: float, side: int, path: Path) -> dict[str, NDArray[Any]]:
    """Writes the first layer of a transformer's feed-forward block, pruned, and returns an input for it."""
    rng = np.random.default_rng(0)
    weight = prune(rng.standard_normal((OUTPUTS, INPUTS), np.float32) / np.float32(INPUTS**0.5), sparsity, side)
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (TOKENS, size))
        for name, size in (("x", INPUTS), ("y", OUTPUTS))
    )
    product = helper.make_node("Gemm", ["x", "w"], ["y"], transB=1)
    graph = helper.make_graph([product], "layer", [x], [y], [numpy_helper.from_array(weight, "w")])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    path.write_bytes(model.SerializeToString())
    return {"x": rng.standard_normal((TOKENS, INPUTS), np.float32)}
