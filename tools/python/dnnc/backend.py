"""dnnc behind the interface of `onnx.backend`, which ONNX's own tests use. It needs the package `onnx`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from ._native import InputError
from ._session import InferenceSession


class BackendRep(base.BackendRep):
    """A prepared model."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs = [each.name for each in session.get_inputs()]
        self._outputs = base.namedtupledict("Outputs", [each.name for each in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes inputs by name, in order, or the only one. Gives outputs by position and by name."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(self._inputs):
                raise InputError(f"the model has {len(self._inputs)} inputs, but {len(values)} were given")
            inputs = dict(zip(self._inputs, values, strict=True))
        return self._outputs(*self._session.run(None, inputs))


class Backend(base.Backend):
    """Keywords are dnnc's options."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.split(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise ValueError(f"dnnc has no device '{device}'; choose one with the option target")
        # ONNX's runner passes on the tolerances that a test has.
        options = {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")}
        return BackendRep(InferenceSession(model, **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        named = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in named.items()}
        declared = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = onnx.helper.make_opsetid(node.domain, kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = onnx.helper.make_model(onnx.helper.make_graph([node], "node", declared, results), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(arrays)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = run = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
