"""`profile` on scripts that use loaderkit.DataLoader."""

import re

import pytest

from profiles import by_case, cases_in, codes, expected_of, furnish, profile, unwatched
from workspace import ROOT, Workspace

SCRIPT = "with_loaderkit.py"
# The Dataset waits as for a disk, so workers help on any machine. Each worker says whether it is one of loaderkit's.
TO_TUNE = """
import sys, time, torch, loaderkit
from common import Indexed, sample, train

@loaderkit.cached
def fixed(index):
    print("missed the cache", flush=True)
    return sample(index)

def read(index):
    time.sleep(0.005)
    return fixed(index)

def say_kind(worker):
    print(f"<{sys._getframe(2).f_globals['__name__']} started a worker>", flush=True)

data = Indexed(read, count=32)
train(loaderkit.DataLoader(data, 4, shuffle=True, worker_init_fn=say_kind, cache="5MB", device="cpu"), step_s=0.01)
"""


@pytest.fixture(autouse=True, scope="module")
def with_loaderkit():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT / "loaderkit" / "src"))
        yield


@pytest.fixture(scope="module")
def space_with_scripts(tmp_path_factory):
    return furnish(Workspace(tmp_path_factory.mktemp("loaderkit")))


@pytest.fixture(scope="module")
def watched(space_with_scripts, torch_python):
    return profile(space_with_scripts, torch_python, SCRIPT, options="--watch-only --budget=9m")


def digests(said):
    return re.findall(r"digest .*", said)


def test_watching_changes_no_batch(space_with_scripts, torch_python, watched):
    assert (watched["ending"], watched["notes"]) == ("finished", [])
    assert digests(watched["said"]) == digests(unwatched(space_with_scripts, torch_python, SCRIPT))
    assert len(digests(watched["said"])) == len(cases_in(SCRIPT))


def test_each_loader_is_found_at_its_line_with_just_its_own_faults(watched):
    loaders = by_case(watched, SCRIPT)
    loaders["poorly_shuffled"]["findings"].pop(0)  # its epochs are also all in one order
    assert {case: codes(loader) for case, loader in loaders.items()} == {
        case: expected_of(case) for case in cases_in(SCRIPT)
    }
    assert len(watched["loaders"]) == len(loaders)
    assert "give each worker its own part" in loaders["duplicates_across_workers"]["findings"][0]["remedy"]


def test_every_batch_is_counted_once_and_has_its_stages(watched):
    for case, loader in by_case(watched, SCRIPT).items():
        if not case.startswith(("fine_folder", "fine_own")):
            continue
        stages = {stage["name"] for stage in loader["stages"]}
        assert (loader["role"], loader["epochs"], loader["batches"]) == ("training", 3, 30), case
        assert loader["samples_per_s"] * loader["epoch_s"] == pytest.approx(120), case
        assert {"same_order_every_epoch", "poorly_shuffled"} <= set(loader["passed"]), case
        assert {"RandomResizedCrop", "ColorJitter", "collating"} <= stages, case
        is_cached = case in ("fine_folder_with_a_cache", "fine_folder_sent_as_bytes")
        assert bool(stages & {"decoding", "reading and decoding on threads"}) != is_cached, case


@pytest.mark.release
def test_trials_use_loaderkits_workers_and_the_scripts_cache(space, torch_python):
    (furnish(space).folder / "mine.py").write_text(TO_TUNE)
    result = profile(space, torch_python, "mine.py", options="")
    assert (result["notes"], result["loaders"][0]["not_tried"], result["loaders"][0]["avoid"]) == ([], "", [])
    assert set(re.findall(r"<(\S+) started a worker>", result["said"])) == {"loaderkit.dataloader.workers"}
    assert result["said"].count("missed the cache") < 2 * 32  # the first few calls are made twice
