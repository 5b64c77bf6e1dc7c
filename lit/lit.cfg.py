"""Runs the RUN lines of each .mlir file here. DNNC_BIN is the directory of the programs under test."""

import os
import shutil
import subprocess
from pathlib import Path

import lit.formats

ROOT = Path(__file__).resolve().parent.parent
LLVM_TOOLS = ["FileCheck", "count", "mlir-minimal-opt", "not", "split-file"]


def llvm_bindir() -> Path:
    if prefix := os.environ.get("LLVM_SYS_221_PREFIX"):
        return Path(prefix) / "bin"
    if not shutil.which("llvm-config-22"):
        lit_config.fatal("llvm-config-22 is missing: install LLVM 22, or set LLVM_SYS_221_PREFIX")
    return Path(subprocess.check_output(["llvm-config-22", "--bindir"], text=True).strip())


def search_path(directories: list[Path], tools: list[str], advice: str) -> str:
    """The directories in the form of PATH, once they are known to hold the tools."""
    path = os.pathsep.join(map(str, directories))
    if missing := [tool for tool in tools if not shutil.which(tool, path=path)]:
        lit_config.fatal(f"{path} lacks {', '.join(missing)}: {advice}")
    return path


programs = Path(os.environ.get("DNNC_BIN", ROOT / "target" / "release")).resolve()
llvm = llvm_bindir()

config.name = "dnnc"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(ROOT / "lit")
config.test_exec_root = str(ROOT / "target" / "lit")
config.environment["XDG_CACHE_HOME"] = str(ROOT / "target" / "lit" / "cache")
config.environment["PATH"] = os.pathsep.join(
    [
        search_path([programs], ["dnn-opt", "dnnc"], "run `make build`, or set DNNC_BIN"),
        search_path([llvm, llvm.parent / "libexec" / "llvm"], LLVM_TOOLS, "run `make test-lit` to install them"),
        config.environment["PATH"],
    ]
)

config.substitutions += [
    ("%{upstream}", "mlir-minimal-opt --allow-unregistered-dialect --split-input-file --mlir-print-debuginfo"),
    # Checks that a file's short form is the same after a trip through each form and through upstream's parser.
    (
        "%{round-trip}",
        "dnn-opt %s --split-input-file > %t.short"
        " && dnn-opt %t.short --split-input-file | diff %t.short -"
        " && dnn-opt %s --split-input-file --mlir-print-op-generic > %t.generic"
        " && dnn-opt %t.generic --split-input-file | diff %t.short -"
        " && %{upstream} %t.generic | dnn-opt --split-input-file | diff %t.short -",
    ),
]
config.recursiveExpansionLimit = 3
