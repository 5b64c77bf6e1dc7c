"""What the compiler makes of a model."""

import json
from collections.abc import Mapping
from typing import Any, Unpack

from ._arrays import Inputs, lend_all
from ._options import Model, Options, Path, prepare


def compile(
    model: Model,
    output: Path,
    *,
    emit: str | None = None,
    sample: Inputs | None = None,
    description: Mapping[str, object] | None = None,
    **options: Unpack[Options],
) -> None:
    """Writes what `emit` names, or else what the extension of `output` says, as `dnnc compile` does.

    The sample decides shapes, and a module keeps it and the description for `profile` and `sweep`.
    """
    described = [(key, str(value)) for key, value in (description or {}).items()]
    prepare(model, options).compile(output, emit, lend_all(sample), described)


def inspect(model: Model, inputs: Inputs | None = None, **options: Unpack[Options]) -> dict[str, Any]:
    """The inputs, the outputs, and each kernel with what was chosen and why, as `dnnc inspect --json` has them."""
    report: dict[str, Any] = json.loads(prepare(model, options).inspect(lend_all(inputs)))
    return report
