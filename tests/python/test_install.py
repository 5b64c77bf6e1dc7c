"""`make install`, and the completions that it leaves."""

import subprocess
from pathlib import Path

import pytest
from harness import dnnc

ROOT = Path(__file__).resolve().parents[2]


def make(goal, prefix):
    built = f"TARGET={dnnc().parent.parent}"
    subprocess.run(["make", "--assume-old=build", goal, built, f"PREFIX={prefix}"], cwd=ROOT, check=True)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("my programs")
    make("install", prefix)
    yield prefix
    make("uninstall", prefix)
    assert [path for path in prefix.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("program", ["dnnc", "dnn-opt", "dnn-run"])
def test_the_programs_run_where_they_are_installed(prefix, program):
    assert subprocess.check_output([prefix / "bin" / program, "--version"], cwd="/", text=True).startswith(program)


@pytest.mark.parametrize(
    ("line", "expected"),
    [("dnnc insp", "inspect"), ("dnnc run --target int", "interp"), ("dnn-opt --canon", "--canonicalize")],
)
def test_bash_completes(prefix, line, expected):
    words = line.split()
    script = f"""source "$0"; COMP_WORDS=({line}); COMP_CWORD={len(words) - 1}
        $(complete -p {words[0]} | sed 's/.*-F //; s/ .*//') {words[0]} {words[-1]} {words[-2]}
        echo "${{COMPREPLY[@]}}"
    """
    completions = prefix / "share/bash-completion/completions" / words[0]
    assert subprocess.check_output(["bash", "-c", script, completions], text=True).split() == [expected]
