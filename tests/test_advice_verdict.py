"""What the advice concludes from a race on the original files, and how it says so."""

from dataclasses import replace

import pytest

from advised import WHOLE, advice_on, originals
from loaderbench.advise.advising import rank_originals
from loaderbench.advise.race_types import Ending
from loaderbench.advise.terminal import advice_text
from loaderbench.study.entries import resolve_loader
from loaderkit.feeding.promises import NOT_CHECKED
from madeup import cell


def test_the_advice_scales_to_the_whole_dataset():
    cells = [*originals(), cell("ffcv", "tuned", 2000)]
    advice = advice_on(cells)
    pick = advice.pick
    assert (pick.loader, pick.ties, pick.warnings, advice.conclusive) == ("ffcv", [], [], True)
    assert [pick.epoch_s, pick.conversion_s, pick.disk_bytes] == [50, 200, 6e9]
    assert "4.00× the 500 of torchvision's tutorial" in advice_text(advice)
    assert "pays off after 4 epochs, against pytorch on your files" in advice_text(advice)

    small_machine = advice_text(advice_on([replace(row, memory_gb=4) for row in cells]))
    assert "the whole dataset won't, so an epoch takes longer unless the disk delivers 120 MB/s" in small_machine
    assert advice_on(cells, free_bytes=1e9).pick.warnings == ["converting needs 6.0 GB, and this disk has 1.0 GB free"]


def test_it_says_what_the_pick_changes():
    assert advice_on([cell("pytorch", "default", 500)]).pick.changes == []

    advice = advice_on([*originals(), cell("ffcv", "tuned", 2000, workers=8)])
    text = advice_text(advice)
    assert all(change in text for change in advice.pick.changes)
    for said in ("Loads with the library ffcv", "8 workers in place of 4", "into the library's own format"):
        assert said in text
    for clause in resolve_loader("ffcv", {}).about.tuned.split("; "):
        assert clause.lower() in text.lower()


def test_it_says_how_a_users_transform_runs():
    columns = {"transform": "/home/me/augment.py:train", "transform_steps": "all in the workers"}
    advice = advice_on([cell("pytorch", "default", 500, **columns), cell("pytorch", "tuned", 900, **columns)])
    assert "Runs your transform in this way: all in the workers." in advice.pick.changes


def test_the_recipe_is_described_for_the_medium():
    pick = advice_on(originals(), transform="waveform", whole=replace(WHOLE, medium="audio")).pick
    said = " ".join(pick.changes)
    assert "soxr" in said
    assert "uint8" not in said


@pytest.mark.parametrize(
    ("loader", "transform", "limit"),
    [
        ("pytorch", "/home/me/augment.py:train", None),
        ("ffcv", "imagenet", None),
        ("ffcv", "/home/me/augment.py:train", "loading changes the script's own random numbers"),
        ("datasets", "imagenet", "A resumed run doesn't get the batches of an unbroken one"),
    ],
)
def test_it_says_what_a_library_cannot_promise(loader, transform, limit):
    rows = [cell("pytorch", "default", 500, transform=transform), cell(loader, "tuned", 2000, transform=transform)]
    said = advice_text(advice_on(rows, transform=transform)).partition("What it can't promise:")[2]
    assert (limit in said) if limit else not said


def test_a_users_own_loader_is_compared_and_kept_if_it_ties():
    def pick_with_own(rate):
        rows = [cell("pytorch", "default", 500), cell("ffcv", "tuned", 2000), cell("mine", "default", rate, own=True)]
        return advice_on(rows).pick

    assert (pick_with_own(800).loader, pick_with_own(800).yours[0].gain.value) == ("ffcv", pytest.approx(2.5))
    assert (pick_with_own(1990).loader, pick_with_own(1990).limits) == ("mine", [NOT_CHECKED])


@pytest.mark.parametrize(
    ("plain", "why", "conclusive"),
    [
        (cell("pytorch", "default", 970), "tie", True),
        (cell("pytorch", "default", 900, stall=0.08), "fed", True),
        (cell("pytorch", "default", 930), "", True),
        (cell("pytorch", "default", 970, error=0.1), "", False),
        (cell("pytorch", "default", 990, repeats=1), "", False),
    ],
)
def test_when_to_keep_plain_pytorch(plain, why, conclusive):
    advice = advice_on([plain, cell("ffcv", "tuned", 1000)], Ending(seconds_to_settle=50))
    text = advice_text(advice)
    assert (advice.pick.why_keep, text.startswith("Keep the plain"), advice.conclusive) == (why, bool(why), conclusive)
    assert text.startswith("The best guess") == ("About --budget 8m should settle it." in text) == (not conclusive)


@pytest.mark.parametrize(
    ("columns", "trainer"),
    [
        ({}, "the emulated GPU"),
        ({"real_model": True, "device": "cpu"}, "the model"),
        ({"real_model": True, "device": "cuda"}, "the GPU"),
    ],
)
def test_only_a_real_gpu_is_called_one(columns, trainer):
    advice = advice_on([cell("pytorch", "default", 500, stall=0.01, **columns)])
    assert f"it already keeps {trainer} busy." in advice_text(advice)


def test_a_pick_is_not_conclusive_while_a_setting_is_yet_to_be_tried():
    assert not advice_on(originals(), Ending(unfinished=True)).conclusive


def test_a_pick_is_not_conclusive_while_loaders_are_yet_to_be_raced():
    advice = advice_on(originals(), Ending(not_raced=["ffcv"], seconds_to_settle=200))
    assert (advice.conclusive, advice.budget_to_settle_s) == (False, 600)
    assert "The budget didn't allow for ffcv." in advice_text(advice)


def test_a_provisional_result_says_that_the_race_goes_on():
    text = advice_text(advice_on(originals(), Ending(not_raced=["ffcv"], pausing=True)))
    assert "This is a provisional result. The race goes on with ffcv" in text
    assert "budget" not in text


def test_a_loader_whose_epoch_could_not_be_predicted_is_not_called_slower():
    advice = advice_on([cell("pytorch", "default", 1000), cell("hub", "tuned", 850, headroom=1.6)])
    assert (advice.pick.raced[1].verdict, advice.conclusive, advice.budget_to_settle_s) == ("not known", False, None)
    assert "hub (tuned) may do better than so small a sample shows" in advice_text(advice)


def test_a_tie_that_only_a_larger_sample_could_break_is_not_run_on():
    cells = [cell("pytorch", "default", 1000), cell("hub", "tuned", 990, headroom=1.2)]
    advice = advice_on(cells)
    assert rank_originals(cells).standings[1].needs_larger_sample
    assert ([tie.loader for tie in advice.pick.ties], advice.pick.not_known) == (["hub"], [])
    assert "hub (tuned) may do better than so small a sample shows" in advice_text(advice)


def test_a_race_of_one_claims_no_comparison():
    assert "4 workers: nothing else was measured." in advice_text(advice_on([cell("pytorch", "default", 500)]))


@pytest.mark.parametrize(
    ("loader", "more", "read_as"),
    [
        ("pytorch", {}, "converted each time that they were read, as they will be by the script"),
        ("pytorch", {"unpacked": True}, "measured as converted copies, and the time to make those is not counted"),
        ("dali", {"format": "files"}, "measured as converted copies, and the time to make those is not counted"),
    ],
)
def test_it_warns_of_unreadable_images_and_says_how_odd_ones_were_read(loader, more, read_as):
    assert advice_on([cell(loader, "default", 500, converted={"WEBP": 600}, unreadable=2, **more)]).pick.warnings == [
        "2 image(s) of the sample can't be read; the script names them and leaves them out",
        f"600 images (WEBP) were {read_as}",
    ]


def test_a_files_name_cannot_command_the_terminal():
    crashed = cell("dali", "tuned", 1, status="failed", reason="can't read \x1b[2Ja.jpg")
    text = advice_text(advice_on([*originals(), crashed]))
    assert "\x1b" not in text
    assert r"can't read \x1b[2Ja.jpg" in text
