"""The model that the tests of deploying and measuring share. Its names would be code in HTML, CSV or C."""

import numpy as np
import onnx
from harness import build, call, normal

NAMES = {
    "conv": "</td><script>document.title='run'</script><img src=x onerror=\"document.title='run'\">",
    "pool": '=HYPERLINK("x"),\n"y"',
    "x": 'x */ #error ??/ "\\ é',
}


def save(folder):
    """Writes `model.onnx`, `in.npz` and `model.dnn`, and gives the inputs."""
    body = """
        [conv] c = Conv<pads = [1, 1, 1, 1]>(x, w)  r = Relu(c)
        [pool] p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
        [pick] y = Gather<axis = 1>(p, picks)  [soft] z = Softmax(y)
    """
    inputs = {NAMES["x"]: normal(1, 16, 24, 24), "picks": np.array([3, 31, 0])}
    model = build(body, inputs, "y z", w=normal(32, 16, 3, 3))
    model.graph.node[0].input[0] = NAMES["x"]
    for node in model.graph.node:
        node.name = NAMES.get(node.name, node.name)
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "in.npz", **inputs)
    call(folder, "dnnc", "compile", "model.onnx", "-o", "model.dnn", "--sample", "in.npz", "--describe", "net=<tiny>")
    return inputs
