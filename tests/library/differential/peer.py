"""For each line of input, runs the model in the folder that is its argument, and answers `ok` or the error."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

folder = Path(sys.argv[1])
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
options.intra_op_num_threads = 1
options.log_severity_level = 4

for _ in sys.stdin:
    try:
        session = onnxruntime.InferenceSession(folder / "model.onnx", options)
        with np.load(folder / "inputs.npz") as inputs:
            np.savez(folder / "outputs.npz", *session.run(None, dict(inputs)))
        print("ok", flush=True)
    except Exception as error:
        print(" ".join(str(error).split()), flush=True)
