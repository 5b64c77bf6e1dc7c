"""The commands `dnnc` and `dnn-opt`. They live in the extension, so that the wheel holds LLVM once."""

import signal
import sys

from . import _native
from ._measuring import WORKER


def _act_as_a_command() -> None:
    # Python would only note Ctrl-C, for when the command has finished.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def dnnc() -> int:
    _act_as_a_command()
    return _native.dnnc_main(["dnnc", *sys.argv[1:]], WORKER)


def dnn_opt() -> int:
    _act_as_a_command()
    return _native.dnn_opt_main(["dnn-opt", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(dnnc())
