"""Operators under seeded random attributes and in old opsets, against ONNX Runtime.

These reach the combinations that ONNX's node tests leave out. Each model holds several nodes, to keep runs few.
"""

import random

import numpy as np
import pytest
from harness import assert_outputs, build, floats, ints, normal, onnx_runtime, run_model
from onnx import helper

NODES = 12


def window(rng, rank, dilated=True):
    sizes = [rng.randint(1, 3) for _ in range(rank)]
    attributes = {"kernel_shape": sizes, "strides": [rng.randint(1, 3) for _ in sizes]}
    if rng.random() < 0.3:
        # ONNX Runtime shifts the window where a stride over its size makes the padding negative.
        attributes["strides"] = [min(pair) for pair in zip(attributes["strides"], sizes, strict=True)]
        return dict(attributes, auto_pad=rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
    if dilated:
        attributes["dilations"] = [rng.randint(1, 2) for _ in sizes]
    return dict(attributes, pads=[rng.randrange(size) for size in sizes * 2])


def image(rng, rank, channels=2):
    return normal(rng.randint(1, 2), channels, *(rng.randint(5, 9) for _ in range(rank)))


def conv(rng):
    rank, groups, depth, filters = (rng.randint(1, 3) for _ in range(4))
    attributes = dict(window(rng, rank), group=groups)
    w = normal(groups * filters, depth, *attributes["kernel_shape"])
    return "Conv", [image(rng, rank, groups * depth), w, normal(groups * filters)], 1, attributes


def conv_transpose(rng):
    rank, groups, depth, filters = (rng.randint(1, 3) for _ in range(4))
    attributes = dict(window(rng, rank), group=groups)
    if "pads" in attributes:
        attributes["output_padding"] = [rng.randrange(stride) for stride in attributes["strides"]]
    w = normal(groups * depth, filters, *attributes["kernel_shape"])
    return "ConvTranspose", [image(rng, rank, groups * depth), w, normal(groups * filters)], 1, attributes


def max_pool(rng):
    rank = rng.randint(1, 3)
    attributes = dict(window(rng, rank), ceil_mode=rng.randint(0, 1), storage_order=rng.randint(0, 1))
    return "MaxPool", [image(rng, rank).round()], 2, attributes


def average_pool(rng):
    rank, include = rng.randint(1, 3), rng.randint(0, 1)
    attributes = dict(window(rng, rank, dilated=not include), ceil_mode=rng.randint(0, 1), count_include_pad=include)
    return "AveragePool", [image(rng, rank)], 1, attributes


def resize(rng):
    mappings = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    attributes = {
        "mode": rng.choice(["nearest", "nearest", "linear", "cubic"]),
        "coordinate_transformation_mode": rng.choice(mappings),
        "nearest_mode": rng.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    }
    x = image(rng, 2)
    if rng.random() < 0.5:
        return "Resize", [x, None, floats(1, 1, *rng.choices([0.3, 0.6, 0.7, 1, 1.4, 2, 3], k=2))], 1, attributes
    return "Resize", [x, None, None, ints(*x.shape[:2], rng.randint(1, 30), rng.randint(1, 30))], 1, attributes


def resize_10(rng):
    scales = floats(1, 1, *rng.choices([0.3, 0.5, 0.7, 1.4, 2, 2.5], k=2))
    return "Resize", [image(rng, 2), scales], 1, {"mode": rng.choice(["nearest", "linear"])}


def grid_sample(rng):
    x, mode = image(rng, 2), rng.choice(["nearest", "linear", "cubic"])
    outside = rng.choice(["zeros", "border", "reflection"])
    attributes = {"mode": mode, "padding_mode": outside, "align_corners": rng.randint(0, 1)}
    return "GridSample", [x, 1.5 * normal(len(x), 4, 5, 2)], 1, attributes


def pad(rng):
    pads = ints(*(rng.randint(-1, 2) for _ in range(4)))
    return "Pad", [normal(6, 7), pads], 1, {"mode": rng.choice(["constant", "edge", "reflect"])}


def recurrent(rng):
    name, gates, functions = rng.choice([("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)])
    direction = rng.choice(["forward", "reverse", "bidirectional"])
    ways = 2 if direction == "bidirectional" else 1
    attributes = {"direction": direction, "hidden_size": 3}
    if rng.random() < 0.5:
        attributes["activations"] = rng.choices(["Sigmoid", "Tanh", "Softsign"], k=functions * ways)
    if rng.random() < 0.3:
        attributes["clip"] = 0.8
    lengths = np.array([rng.randint(0, 4) for _ in range(2)], np.int32)
    optional = [normal(ways, 6 * gates), lengths, normal(ways, 2, 3)]
    if name == "GRU":
        attributes["linear_before_reset"] = rng.randint(0, 1)
    if name == "LSTM":
        attributes["input_forget"] = rng.randint(0, 1)
        optional += [normal(ways, 2, 3, seed=1), normal(ways, 9)]
    operands = [normal(4, 2, 5), normal(ways, 3 * gates, 5) / 2, normal(ways, 3 * gates, 3) / 2]
    return name, operands + [rng.choice([value, value, None]) for value in optional], 2 + (name == "LSTM"), attributes


def einsum(rng):
    sizes = dict(zip("abcde", [2, 3, 4, 2, 5], strict=True))
    terms = ["".join(rng.sample("abcde", rng.randint(1, 4))) for _ in range(rng.randint(1, 3))]
    used = sorted(set("".join(terms)))
    equation = ",".join(terms) + "->" + "".join(rng.sample(used, rng.randint(0, len(used))))
    return "Einsum", [normal(*(sizes[label] for label in term)) / 2 for term in terms], 1, {"equation": equation}


def integer_product(rng):
    generator = np.random.default_rng(rng.randrange(1000))

    def codes(*shape):
        return generator.integers(0, 256, shape, np.uint8)

    scales = generator.uniform(0.005, 0.02, 4).astype(np.float32)
    x, y = [np.float32(0.02), codes()], [np.float32(0.1), codes()]
    bias = generator.integers(-999, 999, 4, np.int32)
    return rng.choice(
        [
            ("MatMulInteger", [codes(2, 3, 5), codes(5, 4), codes(), codes(4)], 1, {}),
            ("QLinearMatMul", [codes(2, 3, 5), *x, codes(5, 4), scales, codes(4), *y], 1, {}),
            ("QLinearConv", [codes(1, 2, 5), *x, codes(4, 2, 3), scales, codes(), *y, bias], 1, {"pads": [1, 2]}),
        ]
    )


def with_attributes_of_opset_9(rng):
    x = image(rng, 2, channels=4)
    return rng.choice(
        [
            ("Slice", [x], 1, {"starts": [1, -4], "ends": [99, -1], "axes": [3, 2]}),
            ("Pad", [x], 1, {"pads": [0, 1, 2, -1, 1, 0, 0, 2], "value": 1.5}),
            ("Clip", [x], 1, {"min": -0.5}),
            ("Split", [x], 2, {"axis": 1, "split": [1, 3]}),
            ("TopK", [x], 2, {"k": 2, "axis": 2}),
            ("Unsqueeze", [x], 1, {"axes": [4, 0]}),
            ("ReduceSum", [x], 1, {"axes": [1, 3], "keepdims": 0}),
            ("Upsample", [x, floats(1, 1, 2, 1.5)], 1, {"mode": rng.choice(["nearest", "linear"])}),
            ("LRN", [x], 1, {"size": 3, "alpha": 0.5}),
        ]
    )


FAMILIES = [conv, conv_transpose, max_pool, average_pool, resize, grid_sample, pad, recurrent, einsum, integer_product]


def random_model(family, rng, opset=22, count=NODES):
    nodes, inputs, weights = [], {}, {}
    for number in range(count):
        operator, operands, results, attributes = family(rng)
        names = ["" if value is None else f"in{number}_{at}" for at, value in enumerate(operands)]
        inputs[names[0]] = operands[0]
        weights.update((name, value) for name, value in zip(names[1:], operands[1:], strict=True) if name)
        nodes.append(helper.make_node(operator, names, [f"out{number}_{at}" for at in range(results)], **attributes))
    model = build("", inputs, " ".join(name for node in nodes for name in node.output), opset, **weights)
    model.graph.node.extend(nodes)
    print(*map(helper.printable_node, nodes), sep="\n")
    return model, inputs


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("family", "opset"), [*((family, 22) for family in FAMILIES), (resize_10, 10), (with_attributes_of_opset_9, 9)]
)
def test_random_nodes(tmp_path, target, family, opset, seed):
    model, inputs = random_model(family, random.Random(seed), opset)
    assert_outputs(run_model(model, inputs, tmp_path, target), onnx_runtime(model, inputs), atol=5e-5)
