"""Runs the RUN lines of each .mlir file here. FileCheck is on PATH, and acme-opt there or in DNNC_BIN."""

import os
from pathlib import Path

import lit.formats

HERE = Path(__file__).resolve().parent
PROGRAMS = Path(os.environ.get("DNNC_BIN", HERE.parent / "target" / "release")).resolve()

config.name = "acme"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = str(HERE)
config.test_exec_root = str(PROGRAMS.parent / "lit-acme")
config.environment["PATH"] = os.pathsep.join([str(PROGRAMS), config.environment["PATH"]])
