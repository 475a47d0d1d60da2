"""The race and its verdict, on simulated candidates and for real."""

import json
import math
import os
import random
import signal
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import standins
from loaderbench.advice import sampling
from loaderbench.advice.planning import MOST_ROUNDS
from loaderbench.advice.race import Candidate, next_round
from loaderbench.advice.types import Race, WholeFacts
from loaderbench.advice.verdict import advise
from loaderbench.advice.wording import advice_text
from workspace import wait_for

LOADERS = ["pytorch", *"abcdefghijkl"]
RACE = Race(0, 1e4, "", [4, 2, 8], None, WholeFacts("photos", 100_000, 5e9, "jpeg"))
RUN_S, PREPARATION_S = 8, 7


def simulate(speed_of, budget=1e4, stall=1.0, own=()):
    candidates = [
        Candidate(loader=name, recipe=recipe, workers=workers)
        for name in LOADERS
        for recipe in ("default", "tuned")
        for workers in (4, 2, 8)
    ]
    left = budget
    for _ in range(MOST_ROUNDS - 1):
        if not (chosen := next_round(candidates, replace(RACE, deadline=budget, own=list(own)), left)):
            return candidates, budget - left
        left -= 2
        for each in chosen:
            left -= RUN_S + PREPARATION_S * (not each.runs)
            each.preparation_s, each.out = PREPARATION_S, not speed_of(each)
            each.run_s.append(RUN_S)
            if not each.out:
                each.rates.append(speed_of(each))
                each.stalls.append(stall)
    pytest.fail("the race needs more rounds than a plan has")


def speeds(seed):
    generator = random.Random(seed)
    base = {name: generator.uniform(500, 3000) for name in LOADERS}
    scale = {2: 0.6, 4: 1, 8: generator.uniform(0.8, 1.3)}
    return lambda each: base[each.loader] * scale[each.workers] * (1 if each.recipe == "tuned" else 0.4)


@given(st.integers(0, 10_000))
def test_the_race_finds_the_best_in_a_fifth_of_the_grids_time(seed):
    candidates, took = simulate(speed_of := speeds(seed))
    assert max(candidates, key=speed_of).runs == 3
    assert took < len(candidates) * (PREPARATION_S + 3 * RUN_S) / 5


@given(st.integers(0, 10_000), st.integers(30, 500))
def test_the_race_keeps_to_its_budget(seed, budget):
    assert simulate(speeds(seed), budget)[1] <= budget


def test_nothing_else_is_raced_once_a_plain_dataloader_feeds_the_accelerator():
    candidates, _ = simulate(lambda each: 1000, stall=0.02)
    assert [(each.loader, each.recipe, each.runs) for each in candidates if each.runs] == [("pytorch", "default", 3)]


def test_a_loader_that_takes_too_much_memory_gets_fewer_workers():
    candidates, _ = simulate(lambda each: each.workers == 2 and (2000 if each.loader == "c" else 500))
    assert [each.runs for each in candidates if (each.loader, each.recipe, each.workers) == ("c", "tuned", 2)] == [3]


def cell(loader, recipe, rate, spread=0.01, repeats=3, **more):
    rates = [rate * factor for factor in (1, 1 + spread, 1 / (1 + spread))[:repeats]]
    return {
        **{"loader": loader, "recipe": recipe, "workers": 4, "batch_size": 64, "status": "ok", "repeats": repeats},
        **{"samples_per_s": rate, "rates": rates, "ci_low": 0.9 * rate, "ci_high": 1.1 * rate, "expected": 1000},
        **{"format": "files" if loader == "pytorch" else loader, "conversion_s": 2, "store_bytes": 6e7},
        **{"consumer": "step:20ms", "stall_fraction": 0.5, "real_model": False, "device": "cpu", "storage": "local"},
        **{"bottleneck": "CPU", "share_of_ceiling": math.nan, "peak_memory_mb": 1, "hardware": "made up"},
        **{"synthetic": "emulated accelerator", "doubts": [], "page_cache": "in memory", "memory_gb": 16},
        **{"converted": {}, "unreadable": 0, "transform_steps": "", "pixel_check": "", "not_checked": ""},
        **more,
    }


def advice_on(cells, **race):
    return advise(cells, replace(RACE, **race), "imagenet", [])


def test_the_advice_scales_to_the_whole_dataset():
    cells = [cell("pytorch", "default", 500), cell("pytorch", "tuned", 1000), cell("ffcv", "tuned", 2000)]
    pick, text = advice_on(cells).pick, advice_text(advice_on(cells))
    assert (pick.loader, pick.ties, pick.warnings) == ("ffcv", [], [])
    assert [pick.epoch_s, pick.conversion_s, pick.disk_bytes] == [50, 200, 6e9]
    assert "4.0× the 500 of torchvision's tutorial" in text
    assert "pays off after 4 epochs, against pytorch on your files" in text
    assert [advice_on(cells, epochs=epochs).pick.loader for epochs in (3, 5)] == ["pytorch", "ffcv"]
    small_machine = advice_text(advice_on([each | {"memory_gb": 4} for each in cells]))
    assert "the whole dataset won't, so an epoch takes longer unless the disk delivers 120 MB/s" in small_machine


def test_a_users_own_loader_is_repeated_and_compared_and_kept_if_it_ties():
    candidates, _ = simulate(lambda each: 100 if each.loader == "l" else 1000, own=["l"])
    assert max(each.runs for each in candidates if each.loader == "l") == 3
    others = [cell("pytorch", "default", 500), cell("ffcv", "tuned", 2000)]
    slow, close = (advice_on([*others, cell("mine", "default", rate)], own=["mine"]).pick for rate in (800, 1990))
    assert (slow.loader, slow.yours[0].gain.value, close.loader) == ("ffcv", pytest.approx(2.5), "mine")


@pytest.mark.parametrize(
    ("plain", "why"),
    [
        (cell("pytorch", "default", 950, spread=0.1), "tie"),
        (cell("pytorch", "default", 900, stall_fraction=0.08), "fed"),
        (cell("pytorch", "default", 950), ""),
        (cell("pytorch", "default", 400, spread=0.9, repeats=2), ""),  # too noisy to tell apart, but no equal
        (cell("pytorch", "default", 990, repeats=1), ""),
    ],
)
def test_when_to_keep_plain_pytorch(plain, why):
    advice = advice_on([plain, cell("ffcv", "tuned", 1000)])
    assert (advice.pick.why_keep, advice_text(advice).startswith("Keep the plain")) == (why, bool(why))


def test_a_race_of_one_claims_no_comparison():
    assert "4 workers: nothing else was measured." in advice_text(advice_on([cell("pytorch", "default", 500)]))


def test_it_warns_of_images_that_it_could_not_measure_as_they_are():
    assert advice_on([cell("pytorch", "default", 500, converted={"WEBP": 600}, unreadable=2)]).pick.warnings == [
        "2 image(s) of the sample can't be read; the script names them and leaves them out",
        "600 images (WEBP) were measured as plain RGB JPEGs, as the script will store them",
    ]


def test_a_coco_sample_has_only_its_own_boxes(tmp_path):
    whole = sampling.survey(standins.coco_folder(tmp_path / "coco"), None)
    entry = sampling.link_sample(whole, 5, tmp_path / "sample")
    subset = json.loads((tmp_path / "sample/annotations/instances_val2017.json").read_text())
    assert (entry["kind"], whole.facts().samples, len(list((tmp_path / "sample/val2017").iterdir()))) == (
        "coco",
        23,
        5,
    )
    assert {each["image_id"] for each in subset["annotations"]} <= {image["id"] for image in subset["images"]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fotos"], "did you mean 'photos'?"),
        (["photos/cats"], "has no class folders"),
        (["."], "which is only read"),
        (["photos", "--loaders", "dali,fcv"], "did you mean 'ffcv'?"),
        (["photos", "--model", "resnet-50"], "did you mean 'resnet50'?"),
        (["photos", "--transform", "image-net"], "did you mean 'imagenet'?"),
        (["photos", "--loaders", "mine.py"], "no such file"),
        (["photos", "--with", "a b"], "is not a pip requirement"),
        (["photos", "--budget", "10"], "is not like 90s, 10m or 1h"),
        (["photos", "--max-memory", "8"], "is not like 8GB"),
        (["photos", "--json", "no/such.json"], "not a file in a folder that exists"),
    ],
)
def test_a_mistake_is_named_before_any_work(space, arguments, message):
    standins.photo_folder(space.folder / "photos", count=6)
    output = space.command("advise", *arguments, status=2)
    assert message in output.splitlines()[-1]
    assert not (space.folder / "results").exists()


@pytest.mark.slow
def test_a_folder_of_pngs_is_raced_as_pngs(space):
    files = {f"{index % 2}/{index}.png": standins.encoded(standins.picture(index), "PNG") for index in range(200)}
    standins.write_files(space.folder / "pngs", files)
    before = sorted(space.folder.glob("pngs/**/*"))
    options = ["--step-ms", 300, "--batch-size", 8, "--size", 32, "--samples", 100, "--loaders", "ffcv", "dali"]
    output = space.command("advise", "pngs", *options, "--json", "advice.json", "--config", "device=cpu")
    advice = json.loads((space.folder / "advice.json").read_text())
    assert (advice["loader"], advice["recipe"], advice["why_keep"], advice["ties"]) == ("pytorch", "default", "fed", [])
    assert advice["epoch_s"] == pytest.approx(200 / advice["samples_per_s"])
    assert advice["samples_per_s"] < 1.01 * 8 / 0.3
    assert "Out: ffcv: FFCV stores JPEGs or raw pixels, and can't decode PNG." in output
    assert space.records("audits")[0]["result"]["dataset"]["headline"] == "100 images"  # and none converted
    assert "Keep the plain PyTorch DataLoader" in (space.folder / advice["report"]).read_text()
    assert "import pytorch as" in (space.folder / advice["script"]).read_text()
    assert sorted(space.folder.glob("pngs/**/*")) == before

    def delivered():
        return {path: path.read_bytes() for path in space.folder.glob("results/advice/**/[!.]*") if path.is_file()}

    last = delivered()
    for number in (signal.SIGKILL, signal.SIGINT):  # the second start also shows that nothing is left locked
        rounds = len(space.records("races"))
        process = space.start_command("advise", "pngs", *options, "--config", "device=cpu")
        wait_for(lambda rounds=rounds: len(space.records("races")) > rounds)
        os.killpg(process.pid, number)
        assert ("The last advice is as it was" in process.communicate(timeout=120)[0]) == (number == signal.SIGINT)
        wait_for(lambda: not space.processes(), 30)
        assert delivered() == last
    space.command("clean", "old-stores")
    assert not list(space.folder.glob("resources/*"))


@pytest.mark.slow
def test_a_race_goes_on_past_failures(space):
    standins.coco_folder(space.folder / "coco")
    output = space.command("advise", "coco", "--loaders", "spdl", "--max-memory", "120MB", "--size", 32, status=1)
    assert "No loader finished a run." in output
    assert "spdl, tuned recipe" in output.rpartition("No loader finished")[2]
    assert "out of memory" in output
