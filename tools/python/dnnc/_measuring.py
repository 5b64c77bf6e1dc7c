"""Profiles, tuning and sweeps. Their results have the keys of the commands' JSON."""

import json
import sys
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, Unpack

from . import _native
from ._arrays import Inputs, lend_all
from ._options import Model, Options, Path, listed, prepare

# With -P, a folder `dnnc` where the user happens to be cannot stand in for this package.
WORKER = [sys.executable, "-P", "-m", "dnnc", "serve"]


class Connector(Protocol):
    """A way to a worker that is no command. Its `str` names it in errors."""

    def connect(self) -> int:
        """Starts a worker, and gives away the descriptor of a Unix socket that leads to it."""


Runner: TypeAlias = str | Connector


def _workers(runners: Sequence[Runner]) -> Sequence[Runner | list[str]]:
    return listed("runners", runners) if runners else [WORKER]


class Profile(dict[str, Any]):
    """What each kernel of a model costs."""

    def save_csv(self, path: Path) -> None:
        _native.save_profile(json.dumps(self), "csv", path)

    def save_html(self, path: Path) -> None:
        """Writes a page with charts, which needs no other file."""
        _native.save_profile(json.dumps(self), "html", path)

    def save_trace(self, path: Path) -> None:
        """Writes a timeline, which Perfetto opens."""
        _native.save_profile(json.dumps(self), "trace", path)


def profile(
    model: Model,
    inputs: Inputs | None = None,
    *,
    seconds: float = 1.0,
    meter: str = "auto",
    runner: Runner | None = None,
    **options: Unpack[Options],
) -> Profile:
    """Measures each kernel's time and power, here or through a runner such as `ssh board dnn-run`."""
    return Profile(json.loads(prepare(model, options).profile(lend_all(inputs), seconds, meter, runner)))


def tune(
    model: Model,
    inputs: Inputs | None = None,
    *,
    seconds: float = 60.0,
    trials: int | None = None,
    runners: Sequence[Runner] = (),
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Searches for faster kernels. Later sessions with the same options use what it finds."""
    job, workers = prepare(model, options), _workers(runners)
    outcome: dict[str, Any] = json.loads(job.tune(lend_all(inputs), seconds, trials, workers))
    return outcome


def sweep(
    folder: Path,
    results: Path,
    *,
    seconds: float = 0.2,
    meter: str = "auto",
    timeout: float = 300.0,
    retry_failed: bool = False,
    threads: int | None = None,
    device: str | int | None = None,
    runners: Sequence[Runner] = (),
) -> dict[str, Any]:
    """Profiles each module of a folder that has no line in the results yet, and gives the counts."""
    chosen = None if device is None else str(device)
    sweeping = _native.Sweep(_workers(runners), seconds, meter, timeout, retry_failed, threads, chosen)
    summary: dict[str, Any] = json.loads(sweeping.run(folder, results))
    return summary
