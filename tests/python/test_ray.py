"""Sweeps and tuning on a real Ray cluster, which these tests start on loopback, and whose workers they kill."""

import json
import os
import shutil
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def cluster(dnnc):
    # The paths of its sockets must be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, pytest.MonkeyPatch.context() as patch:
        # Unless this file names a provider, Ray asks each cloud's metadata service, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        patch.setenv("HOME", home)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # On Linux too, this keeps it to loopback.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        # Nor is a name server asked for what /etc/hosts lacks.
        patch.setenv("RES_OPTIONS", "attempts:0")
        import dnnc.ray
        import ray

        with pytest.raises(dnnc.Error, match=r"ray\.init"):
            dnnc.ray.sweep(home, "results.jsonl")
        ray.init(
            "local", num_cpus=2, num_gpus=0, object_store_memory=100 << 20, include_dashboard=False, _temp_dir=home
        )
        try:
            assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
            yield dnnc.ray
        finally:
            ray.shutdown()


def process_of(runner):
    import ray

    return ray.get(runner._actor.__ray_call__.remote(lambda _: os.getpid()))


def test_a_sweep_outlives_a_worker(dnnc, cluster, folder):
    for number in range(7):
        shutil.copy(folder / "model.dnn", folder / f"{number}.dnn")
    results = folder / "results.jsonl"
    results.touch()
    with cluster.runners(2, num_cpus=1) as runners, ThreadPoolExecutor() as pool:
        victim = process_of(runners[0])
        sweep = pool.submit(dnnc.sweep, folder, results, seconds=0.1, meter="none", threads=1, runners=runners)
        while not results.read_text() and not sweep.done():
            time.sleep(0.005)
        os.kill(victim, signal.SIGKILL)
        summary = sweep.result()
        assert process_of(runners[0]) != victim
    assert (summary["measured"], summary["failed"], summary["lost_runners"]) == (8, 0, [])
    lines = [json.loads(line) for line in results.read_text().splitlines()]
    assert sorted(line["module"] for line in lines) == sorted(path.name for path in folder.glob("*.dnn"))


def test_a_tune_begins_with_a_dead_worker(dnnc, cluster, folder):
    with cluster.runners(2, num_cpus=1) as runners:
        os.kill(process_of(runners[1]), signal.SIGKILL)
        settings = {"seconds": 3600, "trials": 2, "threads": 1, "optimize": False, "tuning": folder / "tuning.json"}
        outcome = dnnc.tune(folder / "model.onnx", runners=runners, **settings)
    assert (outcome["trials"], outcome["dropped"]["crashed"], outcome["lost_runners"]) == (2, 0, [])


def test_a_runner_with_no_room_drops_out(dnnc, cluster, folder):
    with cluster.runners(patience=0.2, num_cpus=3) as runners, pytest.raises(dnnc.Error, match="no room"):
        dnnc.sweep(folder, folder / "results.jsonl", runners=runners)
    assert cluster.sweep(folder, folder / "results.jsonl", seconds=0, meter="none")["measured"] == 1
