"""One real study with ceilings, a cold cache, a model of the user's own trained to a target, and traces."""

import gzip
import json
import shutil
import sys
import tempfile
import time
import types
from itertools import pairwise
from pathlib import Path

import pytest
from PIL import Image

import standins
from loaderbench.timing import page_cache
from loaderbench.timing.gpu import watch_gpu
from workspace import NOISE, ROOT, Workspace


@pytest.fixture(scope="module")
def explained(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("explained"))
    colours = {
        f"{colour}/{index}.jpg": standins.encoded(
            Image.blend(standins.picture(index), Image.new("RGB", (48, 40), colour), 0.7)
        )
        for colour in ("red", "blue")
        for index in range(50)
    }
    datasets = {
        "noise": NOISE | {"size": 128},
        "colours": {"kind": "folder", "path": str(standins.write_files(space.folder / "colours", colours))},
    }
    datasets["colours"] |= {"size": 32, "holdout": 0.2}
    common = {"dataset": "noise", "loader": "pytorch", "batch_size": 8, "workers": 0}
    own = {"dataset": "colours", "consumer": f"{ROOT}/docs/examples/small_model.py:build"}
    experiments = {
        "cache": common | {"cache": ["warm", "cold"], "epochs": 3},
        "published": common | {"consumer": "a100-resnet50", "batch_size": 40, "epochs": 2},
        "learns": common | own | {"target_accuracy": 0.95, "epochs": 30, "ranks": 2},
        "in turns": common | {"dataset": "colours", "transform": "imagenet"},
        "too small": common | {"dataset": "colours", "consumer": "alexnet"},
    }
    space.write(experiments, datasets=datasets, ceilings=True).run()
    space.cells = space.table().set_index(["experiment", "cache"])
    return space


def record_of(space, experiment):
    [run] = space.table("runs").query("experiment == @experiment").itertuples()
    return json.loads((space.folder / run.record).read_text())["result"], space.results / run.trace


@pytest.mark.slow
def test_cold_reads_every_epoch_from_the_disk_and_warm_says_that_it_does_not(explained):
    megabytes = explained.table("datasets").set_index("dataset").bytes["noise"] / 1e6
    warm, cold = (explained.cells.loc["cache", cache] for cache in ("warm", "cold"))
    assert (warm.page_cache, cold.page_cache) == ("in memory", "cold")
    assert cold.disk_read_mb >= 3 * megabytes
    assert "data in memory" in (explained.results / "ranking.txt").read_text()


@pytest.mark.slow
def test_every_stage_has_a_ceiling_and_every_cell_a_share_and_a_bottleneck(explained):
    ceilings = explained.table("ceilings").query("dataset == 'noise'").set_index("stage").samples_per_s
    assert list(ceilings.index) == ["read cold", "read", "decode", "transform", "collate", "in series"]
    cell = explained.cells.loc["cache", "warm"]
    assert cell.share_of_ceiling == pytest.approx(cell.samples_per_s * (1 / ceilings[1:-1]).sum(), rel=1e-4)
    assert cell.bottleneck == "CPU"


@pytest.mark.slow
def test_a_ceiling_takes_turns_with_a_cell_that_can(explained):
    timings = explained.table("ceilings").query("stage == 'in series'").set_index(["dataset", "transform"]).timing
    assert (timings["colours", "imagenet"], timings["noise", "paper"]) == ("in turns", "apart")


@pytest.mark.slow
def test_a_published_step_grows_with_the_batch(explained):
    rank = record_of(explained, "published")[0]["ranks"][0]
    held = sum(rank["consumed_s"]) - sum(rank["arrived_s"])
    assert 0.435 * 192 / 400 <= held + 1e-4 < 0.435 * 6  # 192 samples in six batches
    assert "emulated accelerator" in explained.cells.synthetic["published", "warm"]


@pytest.mark.slow
def test_training_stops_at_the_target(explained):
    result, _ = record_of(explained, "learns")
    cell = explained.cells.loc["learns", "warm"]
    assert (cell.consumer, cell.expected) == ("small_model.py:build", 80)
    assert max(result["accuracies"][:-1], default=0) < 0.95 <= result["accuracies"][-1]
    assert cell.time_to_accuracy_s == pytest.approx(result["epoch_ends_s"][-1], rel=1e-4)
    assert (explained.results / "figures" / "accuracy.png").exists()


@pytest.mark.slow
def test_a_model_that_cannot_take_the_images_is_unsupported(explained):
    cell = explained.cells.loc["too small", "warm"]
    assert (cell.status, cell.reason.split(":")[0]) == ("unsupported", "alexnet can't take images of 32 px")


@pytest.mark.slow
def test_a_trace_has_every_batch_of_every_rank(explained):
    result, path = record_of(explained, "learns")
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    for number, rank in enumerate(result["ranks"]):
        [thread] = [event["tid"] for event in events if event["args"].get("name") == f"rank {number}'s loop"]
        loop = [event for event in events if event["ph"] == "X" and event["tid"] == thread]
        assert [event["args"]["samples"] for event in loop if event["name"] == "model step"] == rank["samples"]
        assert all(first["ts"] + first["dur"] == second["ts"] for first, second in pairwise(loop))


def test_eviction_is_checked():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as in_memory:
        shutil.copy(sys.executable, in_memory)
        assert page_cache.evict(Path(in_memory)) == 1


def test_gpu_readings_from_a_pretended_nvml(monkeypatch):
    class NVMLError(Exception):
        pass

    def no_energy(gpu):
        raise NVMLError

    nvml = types.SimpleNamespace(
        NVMLError=NVMLError,
        nvmlInit=lambda: None,
        nvmlDeviceGetHandleByUUID={"GPU-1": "handle"}.__getitem__,
        nvmlDeviceGetUtilizationRates=lambda gpu: types.SimpleNamespace(gpu=80),
        nvmlDeviceGetMemoryInfo=lambda gpu: types.SimpleNamespace(used=2e9),
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    for energy, joules in ((lambda gpu: 5000, 5), (no_energy, None)):
        nvml.nvmlDeviceGetTotalEnergyConsumption = energy
        with watch_gpu("GPU-1", time.monotonic) as readings:
            pass
        assert [reading[1:] for reading in readings[:2]] == [(0.8, 2000, joules)] * 2
