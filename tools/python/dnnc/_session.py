"""Compiled models."""

from collections.abc import Sequence
from typing import Any, Unpack

from . import _native
from ._arrays import Array, Inputs, adopt, lend_all
from ._onnxruntime import CPU, NodeArg, Providers, RunOptions, SessionOptions, node_arg, translate
from ._options import Model, Options, listed, prepare


class InferenceSession:
    """A model that is ready to run, from any number of threads at once.

    The model is the path of an ONNX file, IR text or a compiled module; or ONNX's bytes; or an `onnx.ModelProto`.
    One with open dimensions is compiled at the first run with each set of shapes.
    """

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._session = prepare(path_or_bytes, translate(sess_options, providers) | options).session()
        self._positions = {spec[0]: position for position, spec in enumerate(self._session.outputs())}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Inputs, run_options: RunOptions | None = None
    ) -> list[Array]:
        """Runs once, without the GIL, and gives the named outputs or else all.

        Inputs are read where they are, so no other thread may write to them meanwhile.
        """
        try:
            positions = [self._positions[name] for name in listed("output_names", output_names or [])]
        except KeyError as name:
            known = ", ".join(map(repr, self._positions))
            raise _native.InputError(f"the model has no output {name}; it gives {known}") from None
        outputs = self._session.run(lend_all(input_feed))
        return [adopt(outputs[position]) for position in positions] if positions else list(map(adopt, outputs))

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run needs."""
        return list(map(node_arg, self._session.inputs()))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(node_arg, self._session.outputs()))

    def get_providers(self) -> list[str]:
        return [CPU]
