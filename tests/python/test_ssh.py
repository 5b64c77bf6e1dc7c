"""Measuring through a real `sshd`, which these tests start on loopback with keys of their own."""

import json
import os
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from harness import call, dnnc, reply


@pytest.fixture(scope="module")
def ssh(tmp_path_factory):
    """The start of a command that logs in."""
    home = tmp_path_factory.mktemp("sshd")
    for key in ["host", "user"]:
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (home / "known").write_text(f"[127.0.0.1]:{port} {(home / 'host.pub').read_text()}")
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)

    def options(**values):
        return [f"-o{name}={value}" for name, value in values.items()]

    server = options(
        ListenAddress=f"127.0.0.1:{port}",
        HostKey=home / "host",
        AuthorizedKeysFile=home / "user.pub",
        AuthenticationMethods="publickey",
        StrictModes="no",
        PidFile="none",
    )
    client = options(
        IdentityFile=home / "user",
        IdentitiesOnly="yes",
        IdentityAgent="none",
        UserKnownHostsFile=home / "known",
        BatchMode="yes",
        KexAlgorithms="curve25519-sha256",
    )
    command = ["/usr/sbin/sshd", "-De", "-f", "/dev/null", *server]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as sshd:
        try:
            assert "Server listening" in (said := sshd.stderr.readline()), said
            yield shlex.join(["ssh", "-F", "/dev/null", *client, "-p", str(port), "127.0.0.1"])
        finally:
            sshd.terminate()


@pytest.fixture
def runner(ssh):
    return ["--runner", f"{ssh} {dnnc().with_name('dnn-run').resolve()}"]


def test_profile(folder, runner):
    profile = reply(folder, "dnnc", "profile", "model.onnx", "-i", "in.npz", "--seconds", 0, *runner, *runner)
    for each in [profile, *profile["others"]]:
        assert each["made_up_inputs"] == [] and all(kernel["time_ms"] > 0 for kernel in each["kernels"])
    assert len(profile["others"]) == 1


def test_sweep(folder, runner):
    for name in ["b.dnn", "c.dnn"]:
        shutil.copy(folder / "model.dnn", folder / name)
    assert reply(folder, "dnnc", "sweep", ".", "-o", "r.jsonl", "--seconds", 0, *runner, *runner)["measured"] == 3
    lines = map(json.loads, (folder / "r.jsonl").read_text().splitlines())
    assert sorted(line["module"] for line in lines) == ["b.dnn", "c.dnn", "model.dnn"]


def test_tune(folder, runner, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    tuned = reply(
        folder, "dnnc", "tune", "model.onnx", "-O0", "--threads", 1, "--seconds", 3600, "--trials", 2, *runner, *runner
    )
    assert (tuned["trials"], tuned["lost_runners"]) == (2, [])
    assert not any(tuned["dropped"][cause] for cause in ["wrong", "crashed", "hung"])


def test_a_missing_program_is_named(folder, ssh):
    error = call(folder, "dnnc", "profile", "model.dnn", "--runner", f"{ssh} no-dnn-run", status=1).stderr
    assert "no-dnn-run" in error and "not found" in error
