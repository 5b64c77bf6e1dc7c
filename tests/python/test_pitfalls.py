"""Kinds of graph that other compilers got wrong, and their neighbours, against values worked out here."""

import itertools

import numpy as np
import pytest
from harness import assert_outputs, assert_refused, build, counting, floats, ints, normal, run_model

NAN, INF = np.nan, np.inf


@pytest.fixture
def check(tmp_path, target):
    def check(body, inputs, expected, opset=22, **weights):
        model = build(body, inputs, " ".join(expected), opset, **weights)
        assert_outputs(run_model(model, inputs, tmp_path, target), expected)

    return check


def conv(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), w.shape[2:], axis=(2, 3))
    return np.einsum("ncijrs,kcrs->nkij", windows, w).astype(np.float32)


def channels(vector):
    return vector.reshape(-1, 1, 1)


@pytest.mark.parametrize("addend", [(1, 4), (2, 3, 1), (5, 1, 4), ()])
def test_addend_widens_matmul(check, addend):
    x, w, b = normal(3, 3), normal(3, 1), normal(*addend)
    check("p = MatMul(x, w) y = Add(p, b)", {"x": x}, {"y": x @ w + b}, w=w, b=b)


@pytest.mark.parametrize("addend", [(1, 5, 1, 1), (3, 1, 4, 4), (4,), (2, 1, 1, 1, 1)])
def test_addend_widens_conv(check, addend):
    x, w, b = normal(1, 2, 4, 4), normal(1, 2, 1, 1), normal(*addend)
    check("p = Conv(x, w) y = Add(b, p)", {"x": x}, {"y": conv(x, w) + b}, w=w, b=b)


@pytest.mark.parametrize(("include", "divisors"), [(1, [7, 7, 7, 6]), (0, [4, 7, 6, 3])])
def test_average_pool_never_counts_what_ceil_mode_adds(check, include, divisors):
    body = f"y = AveragePool<ceil_mode=1, count_include_pad={include}, kernel_shape=[7], pads=[3,3], strides=[3]>(x)"
    check(body, {"x": counting(1, 1, 9)}, {"y": (floats(6, 21, 33, 21) / floats(*divisors))[None, None]})


@pytest.mark.parametrize(
    ("attributes", "y"),
    [
        ("count_include_pad=1, pads=[0,0,1,1]", [1, 0.5, 0.5, 0.25]),
        ("count_include_pad=1, pads=[1,1,0,0]", [0.25, 0.5, 0.5, 1]),
        ('count_include_pad=1, auto_pad="SAME_UPPER"', [1, 0.5, 0.5, 0.25]),
        ("pads=[0,0,1,1]", [1, 1, 1, 1]),
    ],
)
def test_average_pool_counts_padding_on_request(check, attributes, y):
    x = np.ones((1, 1, 2, 2), np.float32)
    check(f"y = AveragePool<kernel_shape=[2,2], {attributes}>(x)", {"x": x}, {"y": floats(*y).reshape(x.shape)})


@pytest.mark.parametrize("second", ["b = Conv(x, w)", "b = Identity(a)"])
def test_batch_norms_share_one_weight(check, second):
    x, w = normal(1, 4, 8, 8), normal(4, 4, 3, 3)
    p = {f"p{at}": np.abs(normal(4, seed=at)) + 0.5 for at in range(8)}

    def norm(first):
        gain, shift, mean, variance = (channels(p[f"p{first + at}"]) for at in range(4))
        return (conv(x, w) - mean) / np.sqrt(variance + 0.02) * gain + shift

    body = f"""a = Conv(x, w) y = BatchNormalization<epsilon=0.02>(a, p0, p1, p2, p3)
               {second} z = BatchNormalization<epsilon=0.02>(b, p4, p5, p6, p7)"""
    check(body, {"x": x}, {"y": norm(0), "z": norm(4), "a": conv(x, w)}, w=w, **p)


@pytest.mark.parametrize(
    ("attributes", "taps", "y"),
    [
        ('auto_pad="SAME_UPPER", dilations=[2]', 3, [2, 4, 6, 9, 12, 8, 10]),
        ('auto_pad="SAME_UPPER", dilations=[3]', 2, [2, 3, 5, 7, 9, 4, 5]),
        ('auto_pad="SAME_LOWER", dilations=[3]', 2, [1, 2, 3, 5, 7, 9, 4]),
        ('auto_pad="SAME_UPPER", dilations=[2], strides=[2]', 3, [2, 6, 12, 10]),
    ],
)
def test_same_padding_uses_the_dilated_window(check, attributes, taps, y):
    w = np.ones((1, 1, taps), np.float32)
    check(f"y = Conv<{attributes}>(x, w)", {"x": counting(1, 1, 7)}, {"y": floats(*y)[None, None]}, w=w)


@pytest.mark.parametrize("dtype", [np.int64, np.int32])
def test_negative_indices_at_run_time(check, dtype):
    x, i, u = counting(3, 4), np.array([[0, -1], [-3, 2]], dtype), floats(-1, -2)
    scattered = x.copy()
    scattered[i[:, 0], i[:, 1]] = u
    body = "a = Gather(x, i) b = Gather<axis=-1>(x, i) c = GatherElements<axis=1>(x, i) d = GatherND(x, i)"
    expected = {"a": x[i], "b": x[:, i], "c": np.take_along_axis(x[:2], i, 1), "d": x[i[:, 0], i[:, 1]], "e": scattered}
    check(body + " e = ScatterND(x, i, u)", {"x": x, "i": i}, expected, opset=29, u=u)


@pytest.mark.parametrize("index", [4, -5, 2**40, -(2**63)])
@pytest.mark.parametrize(
    "call",
    [
        "Gather<axis=1>(x, i)",
        "GatherElements<axis=1>(x, i)",
        "GatherND(x, i)",
        "ScatterElements<axis=1>(x, i, pair)",
        "ScatterND(x, i, one)",
    ],
)
def test_an_index_out_of_range_is_an_error(tmp_path, target, call, index):
    inputs = {"x": counting(3, 4), "i": ints(0, index)[None]}
    model = build(f"y = {call}", inputs, pair=floats(1, 2)[None], one=floats(1))
    model.graph.node[0].name = "lookup"
    assert_refused(run_model(model, inputs, tmp_path, target), "lookup", "range")


@pytest.mark.parametrize("perm", [(0, 1), (1, 0)])
def test_transpose_before_matmul(check, perm):
    x, w, b = normal(4, 4), normal(4, 5), normal(5)
    body = f"t = Transpose<perm={list(perm)}>(x) p = MatMul(t, w) y = Add(p, b) z = Gemm<transA=1>(t, w, b)"
    check(body, {"x": x}, {"y": x.transpose(perm) @ w + b, "z": x.transpose(perm).T @ w + b}, w=w, b=b)


@pytest.mark.parametrize("perm", list(itertools.permutations(range(3))))
def test_transpose_before_batched_matmul(check, perm):
    x, w = normal(4, 4, 4), normal(4, 5)
    check(f"t = Transpose<perm={list(perm)}>(x) y = MatMul(t, w)", {"x": x}, {"y": x.transpose(perm) @ w}, w=w)


@pytest.mark.parametrize(
    "call",
    [
        "LayerNormalization(x, one)",
        "InstanceNormalization(x, one, zero)",
        "GroupNormalization<num_groups=1>(x, one, zero)",
        "MeanVarianceNormalization<axes=[2]>(x)",
    ],
)
def test_normalization_with_a_large_mean(check, call):
    x, y = counting(1, 1, 4) + 80000, floats(-1.3416353, -0.4472118, 0.4472118, 1.3416353)[None, None]
    check(f"y = {call}", {"x": x}, {"y": y}, one=floats(1), zero=floats(0))


def test_large_values_do_not_overflow(check):
    body = "a = Softmax(x) b = LogSoftmax(x) c = ReduceLogSumExp(x) d = Softplus(x) e = Sigmoid(x) f = Tanh(x)"
    x = floats(-1000, 0, 1000)
    expected = {
        "a": floats(0, 0, 1),
        "b": x - 1000,
        "c": floats(1000),
        "d": floats(0, np.log(2), 1000),
        "e": floats(0, 0.5, 1),
    }
    check(body, {"x": x}, dict(**expected, f=floats(-1, 0, 1)))


def test_empty_axes(check):
    body = """a = MatMul(x, w) b = Gemm(x, w, bias) c = MatMul(w, a) d = ReduceSum(x, last) e = ReduceMax(x, last)
              f = ReduceProd(x, last) g = Concat<axis=1>(x, b, x) h = Softmax(x)"""
    x, w, bias, zeros = normal(16, 0), normal(0, 16), normal(16), np.zeros((16, 16), np.float32)
    column = zeros[:, :1]
    expected = {
        "a": zeros,
        "b": zeros + bias,
        "c": w,
        "d": column,
        "e": column - INF,
        "f": column + 1,
        "g": zeros + bias,
        "h": x,
    }
    check(body, {"x": x, "w": w}, expected, bias=bias, last=ints(1))


@pytest.mark.parametrize("size", [4, 5, 6])
def test_ceil_mode_drops_a_window_of_only_padding(check, size):
    x, count = normal(1, 1, size, size), size // 2 + 1
    windows = np.pad(x[0, 0], (1, 2), constant_values=NAN)[: 2 * count, : 2 * count].reshape(1, 1, count, 2, count, 2)
    attributes = "<ceil_mode=1, kernel_shape=[2,2], pads=[1,1,1,1], strides=[2,2]>"
    expected = {"y": np.nanmax(windows, (3, 5)), "z": np.nanmean(windows, (3, 5))}
    check(f"y = MaxPool{attributes}(x) z = AveragePool{attributes}(x)", {"x": x}, expected)


@pytest.mark.parametrize(
    ("call", "function"),
    [
        ("Relu(c)", lambda c: np.maximum(c, 0)),
        ("Clip(c, low)", lambda c: np.maximum(c, -0.25)),
        ("MaxPool<kernel_shape=[4,4]>(c)", lambda c: c.max((2, 3), keepdims=True)),
    ],
)
def test_a_negative_scale_stays_after_a_maximum(check, call, function):
    x, w, scale = normal(1, 2, 4, 4), normal(2, 2, 1, 1), channels(floats(-1, 2))
    expected = {"y": function(conv(x, w)) * scale}
    check(f"c = Conv(x, w) m = {call} y = Mul(m, s)", {"x": x}, expected, w=w, s=scale, low=np.float32(-0.25))


def test_nothing_cancels_unsafely(check):
    body = """a = Sub(x, x) l = Log(x) b = Exp(l) c = Mul(x, zero) d = Div(x, x) e = Equal(x, x)
              r = Sqrt(x) f = Mul(r, r) i = Cast<to=6>(h) g = Cast<to=1>(i)"""
    expected = {
        "a": floats(0, 0, 0, NAN, NAN),
        "b": floats(NAN, 0, 2, INF, NAN),
        "c": floats(0, 0, 0, NAN, NAN),
        "d": floats(1, NAN, 1, NAN, NAN),
        "e": np.array([True, True, True, True, False]),
        "f": floats(NAN, 0, 2, INF, NAN),
        "g": floats(1, -2),
    }
    check(body, {"x": floats(-1, 0, 2, INF, NAN), "h": floats(1.5, -2.5)}, expected, zero=np.float32(0))


def test_outputs_that_are_also_something_else(check):
    x, w = normal(2, 3), np.float32(1.702)
    expected = {"y": x / (1 + np.exp(-x * w)), "m": x * w, "x": x, "w": w, "same": x * w, "flat": (x * w).reshape(1, 6)}
    body = "m = Mul(x, w) s = Sigmoid(m) y = Mul(x, s) same = Identity(m) flat = Flatten<axis=0>(m)"
    check(body, {"x": x}, expected, w=w)


@pytest.mark.parametrize("exponent", [*floats(3, 2, 1, 0, -1, -2, 0.5, 2.5), np.int64(3)])
def test_powers_of_negative_bases(check, exponent):
    x = floats(-2, -0.5, 0, 2, INF, NAN)
    with np.errstate(all="ignore"):
        y = (x ** np.full(6, exponent)).astype(np.float32)
    check("y = Pow(x, constant) z = Pow(x, given)", {"x": x, "given": exponent}, {"y": y, "z": y}, constant=exponent)


def test_comparing_operators_keep_nan(check):
    body = """a = Relu(x) b = Min(x, top) c = Min(top, x) d = Max(top, x) e = Clip(x, "", top) f = ReduceMax(x)
              g = MaxPool<kernel_shape=[2], strides=[2]>(x) h = LeakyRelu<alpha=1.0>(x) i = HardSigmoid(x)"""
    x, top = np.tile(floats(NAN, 1, 9, NAN, -2, 3), (1, 1, 7)), np.float32(7)
    low, pairs = np.minimum(x, top), x.reshape(1, 1, -1, 2)
    expected = {
        "a": np.maximum(x, 0),
        "b": low,
        "c": low,
        "d": np.maximum(x, top),
        "e": low,
        "f": x[..., :1],
        "g": pairs.max(3),
        "h": x,
    }
    check(body, {"x": x}, dict(**expected, i=np.clip(0.2 * x + 0.5, 0, 1)), top=top)


@pytest.mark.parametrize(
    ("attributes", "scale", "line"),
    [
        ('mode="nearest"', 1.5, [0, 0, 1, 2]),
        ('coordinate_transformation_mode="asymmetric", nearest_mode="floor"', 1.5, [0, 0, 1, 2]),
        ('mode="nearest"', 2.2, [0, 0, 1, 1, 2, 2]),
        ('mode="nearest"', 0.7, [0, 2]),
        ('mode="linear"', 1.5, [0, 0.5, 7 / 6, 11 / 6]),
        ('mode="linear"', 1.25, [0, 0.7, 1.5]),
    ],
)
def test_resize_uses_the_scale_and_not_the_ratio_of_sizes(check, attributes, scale, line):
    y = (3 * floats(*line)[:, None] + floats(*line))[None, None]
    check(f'y = Resize<{attributes}>(x, "", s)', {"x": counting(1, 1, 3, 3)}, {"y": y}, s=floats(1, 1, scale, scale))


@pytest.mark.parametrize(
    ("start", "end", "step"),
    [
        (9, 0, -3),
        (9, -(2**63), -1),
        (0, 5, -1),
        (2**63 - 1, -11, -4),
        (-1, -3, -1),
        (5, 0, -(2**63)),
        (3, 99, 2**63 - 1),
    ],
)
def test_slice_steps(check, start, end, step):
    x, weights = counting(10), {"start": ints(start), "end": ints(end), "axes": ints(0), "step": ints(step)}
    check("y = Slice(x, start, end, axes, step)", {"x": x}, {"y": x[start:end:step]}, **weights)


@pytest.mark.parametrize(
    ("opset", "attributes", "axes"), [(11, "", (1, 2)), (7, "<axis=0>", (0, 1, 2)), (13, "", 2), (13, "<axis=1>", 1)]
)
def test_softmax_flattens_before_opset_13(check, opset, attributes, axes):
    x = normal(2, 3, 4)
    y, hard = np.exp(x) / np.exp(x).sum(axes, keepdims=True), (x == x.max(axes, keepdims=True)).astype(np.float32)
    body = f"y = Softmax{attributes}(x) z = LogSoftmax{attributes}(x) h = Hardmax{attributes}(x)"
    check(body, {"x": x}, {"y": y, "z": np.log(y), "h": hard}, opset)


@pytest.mark.parametrize("batch", [1, 3])
def test_weights_with_empty_rows_or_only_zeros(check, batch):
    x, b, sparse = normal(batch, 32), normal(37), normal(37, 32) * (normal(37, 32, seed=1) > 1)
    sparse[:16] = sparse[-2] = 0
    body = "y = Gemm<transB=1>(x, sparse, b) z = Gemm<transB=1>(x, zeros, b)"
    check(body, {"x": x}, {"y": x @ sparse.T + b, "z": np.tile(b, (batch, 1))}, sparse=sparse, zeros=0 * sparse, b=b)


@pytest.mark.parametrize(
    ("mode", "value"), [("constant", 0), ("constant", 5), ("reflect", 0), ("edge", 0), ("wrap", 0)]
)
def test_a_pad_is_not_a_windows_own_padding(check, mode, value):
    x, w = -1 - counting(1, 1, 4, 4), normal(2, 1, 3, 3)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], mode, **({"constant_values": value} if value else {}))
    windows, pool = padded.reshape(1, 1, 2, 3, 2, 3), "<kernel_shape=[3,3], strides=[3,3]>(p)"
    body = f'p = Pad<mode="{mode}">(x, pads, value) a = MaxPool{pool} b = AveragePool{pool} c = Conv(p, w)'
    expected = {"a": windows.max((3, 5)), "b": windows.mean((3, 5)), "c": conv(padded, w)}
    check(body, {"x": x}, expected, w=w, pads=ints(0, 0, 1, 1, 0, 0, 1, 1), value=np.float32(value))


def test_concat_of_repeated_constant_and_empty_parts(check):
    x, w, empty = normal(2, 3), normal(2, 600), normal(2, 0)
    body = "r = Relu(x) y = Concat<axis=1>(x, r, e, x, w, r) z = Concat<axis=1>(e, e)"
    y = np.hstack([x, np.maximum(x, 0), x, w, np.maximum(x, 0)])
    check(body, {"x": x, "e": empty}, {"y": y, "z": empty, "r": np.maximum(x, 0)}, w=w)


def test_a_long_chain_of_shuffles(check):
    x, steps = counting(1, 52), 24
    shuffle = "h{0} = Reshape(x{0}, halves) t{0} = Transpose<perm=[0,2,1]>(h{0}) x{1} = Reshape(t{0}, whole) "
    y = x
    for _ in range(steps):
        y = y.reshape(1, 2, 26).transpose(0, 2, 1).reshape(1, 52)
    body = "".join(shuffle.format(step, step + 1) for step in range(steps))
    check(body, {"x0": x}, {f"x{steps}": y}, halves=ints(1, 2, 26), whole=ints(1, 52))


def test_a_long_sum_of_equal_terms_does_not_drift(check):
    x = np.full((200_000, 8), 0.7, np.float32)
    check("y = ReduceMean<keepdims=0>(x, axes)", {"x": x}, {"y": x[0]}, axes=ints(0))


def test_an_empty_attribute_squeezes_every_axis_and_an_empty_operand_none(check):
    x = normal(1, 3, 1)
    check("y = Squeeze<axes: ints = []>(x)", {"x": x}, {"y": x.ravel()}, 11)
    check("y = Squeeze(x, none)", {"x": x}, {"y": x}, none=ints())


@pytest.mark.parametrize(
    ("call", "phrase"),
    [('Resize<nearest_mode="ceil">(x, s)', "'nearest_mode' needs opset 11"), ("Resize(x, s, s)", "two operands")],
)
def test_what_a_later_opset_added_is_not_ignored(tmp_path, target, call, phrase):
    inputs = {"x": normal(3)}
    assert_refused(run_model(build(f"y = {call}", inputs, opset=10, s=floats(2)), inputs, tmp_path, target), phrase)
