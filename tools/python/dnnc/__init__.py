"""Compiles neural networks and runs them. `docs/python.md` is the manual.

>>> session = dnnc.InferenceSession("resnet18.onnx")
>>> [scores] = session.run(None, {"input": image})
"""

from ._compiling import compile, inspect
from ._measuring import Profile, profile, sweep, tune
from ._native import Error, InputError, ModelError, OptionError, __version__, targets
from ._onnxruntime import (
    ExecutionMode,
    GraphOptimizationLevel,
    NodeArg,
    RunOptions,
    SessionOptions,
    get_available_providers,
)
from ._options import Options
from ._session import InferenceSession
from ._training import Trainer, grad, train

__all__ = [
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InputError",
    "ModelError",
    "NodeArg",
    "OptionError",
    "Options",
    "Profile",
    "RunOptions",
    "SessionOptions",
    "Trainer",
    "__version__",
    "compile",
    "get_available_providers",
    "grad",
    "inspect",
    "profile",
    "sweep",
    "targets",
    "train",
    "tune",
]
