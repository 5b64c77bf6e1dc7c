"""What every call takes: a model, and how to compile it."""

import os
from collections.abc import Mapping, Sequence
from typing import Protocol, TypeAlias, TypedDict

from . import _native

Path: TypeAlias = str | os.PathLike[str]


class Message(Protocol):
    """An `onnx.ModelProto`."""

    def SerializeToString(self) -> bytes: ...


Model: TypeAlias = Path | bytes | Message


class Options(TypedDict, total=False):
    """How to compile. Every call that takes a model takes these as keywords; they are the command's options."""

    target: str
    """One of `targets()`; by default `host`, or a compiled module's own."""
    threads: int
    """By default the cores that this process may use."""
    cpu: str
    """An LLVM name such as `x86-64-v3`; by default this machine's."""
    device: str
    """Which OpenCL device to use."""
    device_config: Path
    """An accelerator's hardware description, or a preset's name."""
    device_set: dict[str, object]
    """Changes to that description, by key."""
    chains: Path
    """A file of the chains of ops that an accelerator fuses."""
    sim: str
    """An accelerator's simulator: `s0`, or `sc` to count cycles."""
    optimize: bool
    """Whether to apply the optional rewrites, as is the default."""
    disable_rules: Sequence[str]
    strict_math: bool
    sparse: str
    """`auto`, `off` or a block such as `4x4`."""
    sparsity_threshold: float
    schedule: str
    """When a training step updates its weights: `immediate` or `normal`."""
    dims: Mapping[str, int]
    """The sizes of named dimensions, which each run's inputs would otherwise decide."""
    keep: Sequence[str]
    """Intermediate values to give as outputs too."""
    cache: bool | Path
    """The folder of the compile cache; by default the command's."""
    tuning: bool | Path
    """The file of tuning results; by default the command's."""


def prepare(model: Model, options: Options) -> _native.Job:
    """Reads a model, and checks the options."""
    source = model if isinstance(model, str | os.PathLike | bytes) else model.SerializeToString()
    return _native.Job(source, options)
