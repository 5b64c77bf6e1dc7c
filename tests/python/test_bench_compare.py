"""bench/compare.py reports a time only for a right result. A script stands in for dnnc, to be wrong on request."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

COMPARE = Path(__file__).parents[2] / "bench" / "compare.py"

STAND_IN = """
import sys
import numpy as np
option = lambda flag: sys.argv[sys.argv.index(flag) + 1]
if sys.argv[1] == "run":
    x = np.load(option("-i"))["x"]
    np.savez(option("-o"), **eval(option("--outputs")))
else:
    print('{"median_ms": 2.0}')
"""


def compare(folder, outputs):
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[n] x) => (float[n] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), folder / "neg.onnx")
    np.savez(folder / "neg.npz", x=np.array([1, 2, np.inf, np.nan], np.float32))
    (folder / "dnnc").write_text(f"#!{sys.executable}{STAND_IN}")
    (folder / "dnnc").chmod(0o755)
    report = folder / "report.json"
    flags = ["--rounds", "1", "--seconds", "0", "--json", report]
    command = [sys.executable, COMPARE, folder, *flags, "--", "--outputs", outputs]
    done = subprocess.run(command, env={**os.environ, "DNNC_BIN": str(folder)}, capture_output=True, text=True)
    return done, json.loads(report.read_text())["threads"]["1"]


def test_a_right_result_is_timed(tmp_path):
    done, table = compare(tmp_path, "dict(y=-x)")
    assert done.returncode == 0, done.stderr
    systems = table["models"]["neg"]["systems"]
    assert systems["dnnc"]["median_ms"] == 2.0
    assert table["geometric_mean"]["onnxruntime"] == pytest.approx(systems["onnxruntime"]["median_ms"] / 2)


@pytest.mark.parametrize(
    ("outputs", "complaint"),
    [
        ("dict(y=-1.001 * x)", "output 'y' is wrong"),
        ("dict(y=np.nan_to_num(-x))", "output 'y' is wrong"),
        ("dict(y=-x[None])", "output 'y' is float32[1, 4], not float32[4]"),
        ("dict(z=-x)", "output 'y' is missing"),
        ("sys.exit('no luck')", "`run` ended with status 1: no luck"),
    ],
)
def test_a_wrong_result_is_not_timed(tmp_path, outputs, complaint):
    done, table = compare(tmp_path, outputs)
    assert done.returncode == 1
    assert f"neg on dnnc: {complaint}" in done.stderr
    assert table["models"]["neg"]["systems"]["dnnc"]["rounds_ms"] == []
    assert table["geometric_mean"] == {"onnxruntime": None}
