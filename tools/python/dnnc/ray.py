"""Tuning and sweeps on the machines of a Ray cluster, each of which has this package. It needs the extra `ray`.

Ray only places workers and carries their bytes. Resuming, time limits and the loss of a worker are dealt with as for
any other runner.
"""

import contextlib
import socket
import subprocess
import threading
from collections.abc import Iterator
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayActorError, RayError

from . import _measuring
from ._arrays import Inputs
from ._native import Error
from ._options import Model, Path

_CHUNK = 8 << 20


class _Machine:
    """An actor with one worker at a time. The worker ends with its input, so it cannot outlive the actor."""

    def __init__(self) -> None:
        self._worker: subprocess.Popen[bytes] | None = None

    def start(self) -> int:
        """Replaces the worker. The other calls name it by the number that this gives."""
        if self._worker is not None:
            self.stop(self._worker.pid)
        pipe = subprocess.PIPE
        self._worker = subprocess.Popen(_measuring.WORKER, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT)
        return self._worker.pid

    def write(self, number: int, data: bytes) -> None:
        if (worker := self._find(number)) and worker.stdin:
            with contextlib.suppress(BrokenPipeError):
                worker.stdin.write(data)
                worker.stdin.flush()

    def read(self, number: int) -> tuple[bytes, bool]:
        """A line, and whether more may come. The last says how the worker ended."""
        if not ((worker := self._find(number)) and worker.stdout):
            return b"", False
        if line := worker.stdout.readline():
            return line, True
        return f"its status was {worker.wait()}\n".encode(), False

    def stop(self, number: int) -> None:
        if worker := self._find(number):
            worker.kill()
            worker.wait()

    def _find(self, number: int) -> "subprocess.Popen[bytes] | None":
        worker = self._worker
        return worker if worker and worker.pid == number else None


class _Runner:
    """An actor, which is replaced when it has died, on whichever machine then has room."""

    def __init__(self, name: str, patience: float, options: dict[str, Any]) -> None:
        self._name, self._patience = name, patience
        # A read, a write and a stop may all be waiting when the next worker is to start.
        self._class: Any = ray.remote(_Machine).options(**{**options, "max_concurrency": 4})
        self._actor = self._class.remote()

    def __str__(self) -> str:
        return self._name

    def connect(self) -> int:
        try:
            number = self._start()
        except RayActorError:
            self._actor = self._class.remote()
            number = self._start()
        ours, theirs = socket.socketpair()
        threading.Thread(target=_carry, args=(ours, self._actor, number), daemon=True).start()
        return theirs.detach()

    def close(self) -> None:
        ray.kill(self._actor)

    def _start(self) -> int:
        try:
            return int(ray.get(self._actor.start.remote(), timeout=self._patience))
        except GetTimeoutError:
            raise Error(f"Ray found no room for it within {self._patience:g} s") from None


def _carry(link: socket.socket, actor: Any, number: int) -> None:
    """Joins a socket to a worker, until either ends."""

    def requests() -> None:
        with contextlib.suppress(OSError, RayError):
            while data := link.recv(_CHUNK):
                ray.get(actor.write.remote(number, data))
        # After Ray has been shut down, a call would start it again.
        if ray.is_initialized():
            actor.stop.remote(number)

    with link:
        sender = threading.Thread(target=requests, daemon=True)
        sender.start()
        more = True
        with contextlib.suppress(OSError):
            while more:
                try:
                    line, more = ray.get(actor.read.remote(number))
                except RayError as error:
                    line, more = f"Ray lost it: {type(error).__name__}\n".encode(), False
                link.sendall(line)
            link.shutdown(socket.SHUT_RDWR)
        sender.join()


@contextlib.contextmanager
def runners(workers: int | None = None, patience: float = 60.0, **actor: Any) -> Iterator[list[_measuring.Runner]]:
    """Runners for `dnnc.profile`, `dnnc.tune` and `dnnc.sweep`, on the cluster that `ray.init` has joined.

    By default there is one for each machine with CPUs, and each takes as many as the smallest has, so that no other
    task disturbs it. `actor` holds Ray's options for an actor, such as `num_gpus`. A runner for which Ray finds no
    room within `patience` seconds drops out.
    """
    if not ray.is_initialized():
        raise Error("call ray.init first, with the address of the cluster")
    cpus = [count for node in ray.nodes() if node["Alive"] and (count := node["Resources"].get("CPU"))]
    options = {"num_cpus": min(cpus, default=1), "scheduling_strategy": "SPREAD", **actor}
    with contextlib.ExitStack() as stack:
        each = (_Runner(f"ray worker {number}", patience, options) for number in range(workers or len(cpus) or 1))
        yield [stack.enter_context(contextlib.closing(runner)) for runner in each]


def tune(model: Model, inputs: Inputs | None = None, **settings: Any) -> dict[str, Any]:
    """`dnnc.tune` on every machine."""
    with runners() as machines:
        return _measuring.tune(model, inputs, runners=machines, **settings)


def sweep(folder: Path, results: Path, **settings: Any) -> dict[str, Any]:
    """`dnnc.sweep` on every machine. The modules and the results are files of this one."""
    with runners() as machines:
        return _measuring.sweep(folder, results, runners=machines, **settings)
