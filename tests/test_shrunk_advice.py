"""The lossy half of the advice: which shrunk candidate is chosen, what is said of it, and what shrinking loses."""

import math
from dataclasses import replace

import pytest
from PIL import Image

import standins
from advised import BOTH_COPIES, LOSS, PICTURE, WHOLE, advice_on, originals, shrunk
from loaderbench.advise.terminal import advice_text
from loaderbench.schema.jobs import DatasetJob, LossJob, MeasureJob
from madeup import cell
from workspace import PROBES


def advice_with(*on_copies, loss=LOSS, **race):
    return advice_on([*originals(), *on_copies], loss=loss, shrinks=BOTH_COPIES, **race)


@pytest.mark.parametrize(
    ("loader", "conversion_s", "disk_bytes", "epochs", "left_out"),
    [
        ("pytorch", 300, 2e9, 4, []),
        ("ffcv", 500, 4e9, 7, ["the budget didn't allow for pytorch on jpeg:256, pytorch on raw:256"]),
    ],
)
def test_the_shrunk_choice_is_apart_and_its_costs_include_the_copy(loader, conversion_s, disk_bytes, epochs, left_out):
    advice = advice_with(shrunk(loader, "jpeg:256", 4000), shrunk(loader, "raw:256", 4050))
    best = advice.shrunk
    assert (advice.pick, advice.conclusive) == (advice_with().pick, True)
    assert (best.shrink, best.why, best.ties[0].shrink) == ("jpeg:256", "tie", "raw:256")
    assert (best.conversion_s, best.disk_bytes, best.pays_off_after_epochs) == (conversion_s, disk_bytes, epochs)
    assert (best.gain.value, best.gain_over_pick.value) == (pytest.approx(8), pytest.approx(4))
    assert [candidate.verdict for candidate in best.raced] == ["best", "tie"]
    assert (advice.not_shrunk, best.conclusive, advice.crops_png) == (left_out, not left_out, PICTURE)
    text = advice_text(advice)
    assert "8.00× the 500 of torchvision's tutorial DataLoader on the originals (95%:" in text
    assert "40% of the pixels are kept; 70% of the crops are enlarged (20% from the originals)" in text


@pytest.mark.parametrize(("epochs", "kept"), [(3, True), (4, False), (None, False)])
def test_the_originals_are_kept_if_training_ends_before_the_copy_pays_off(epochs, kept):
    advice = advice_with(shrunk("pytorch", "jpeg:256", 4000), epochs=epochs)
    assert ("Keep the originals" in advice_text(advice)) == kept


def test_a_gain_that_is_not_shown_never_pays_off():
    advice = advice_with(shrunk("pytorch", "jpeg:256", 1200, error=0.2), loss=None)
    assert (advice.shrunk.pays_off_after_epochs, advice.shrunk.conclusive) == (None, False)
    for said in ("Keep the originals", "could not be measured", "didn't allow for raw:256"):
        assert said in advice_text(advice)


@pytest.mark.parametrize(
    ("race", "memory_gb", "why"), [({"free_bytes": 9e9}, 16, "this disk has 9.0 GB"), ({}, 8, "won't stay in memory")]
)
def test_a_copy_that_has_no_room_is_never_advised_in_silence(race, memory_gb, why):
    jpeg = shrunk("pytorch", "jpeg:256", 2000, memory_gb=memory_gb)
    raw = shrunk("pytorch", "raw:256", 4000, memory_gb=memory_gb)
    assert advice_with(jpeg, replace(raw, memory_gb=16)).shrunk.shrink == "raw:256"
    both = advice_with(jpeg, raw, **race)
    assert both.shrunk.shrink == "jpeg:256"
    assert why in both.not_shrunk[0]
    assert why in advice_with(raw, **race).shrunk.warnings[0]


def test_with_a_number_of_epochs_shrinking_counts():
    on_copies = [shrunk("pytorch", "jpeg:256", 2000), shrunk("pytorch", "raw:256", 4000, shrink_s=6)]
    assert [advice_with(*on_copies, epochs=epochs).shrunk.shrink for epochs in (2, 200)] == BOTH_COPIES
    assert "pays off after 6 epochs, and you train for 2" in advice_text(advice_with(*on_copies, epochs=2))


def test_tokens_are_not_said_to_lose_anything():
    rows = [*originals(), shrunk("pytorch", "tokens", 9000)]
    advice = advice_on(rows, transform="tokenise", shrinks=["tokens"], whole=replace(WHOLE, medium="text", encoding=""))
    text = advice_text(advice)
    assert "Tokenised beforehand, which gives the same batches, the best is pytorch" in text
    assert (advice.shrunk.warnings, "Lost" in text, "Accuracy" in text) == ([], False, False)


def test_without_a_shrunk_choice_the_text_says_why():
    busy = advice_on([cell("pytorch", "default", 500, stall=0.01), shrunk("pytorch", "jpeg:256", 505)], shrinks=["x"])
    assert busy.shrunk is None
    assert "Not shrunk: the pick keeps the emulated GPU busy already" in advice_text(busy)
    assert "Not shrunk: the budget didn't allow for jpeg:256, raw:256." in advice_text(advice_with())
    crashed = advice_with(shrunk("pytorch", "raw:256", 1, status="failed", reason="disk full"))
    assert (crashed.out, crashed.not_shrunk[0]) == ([], "pytorch on raw:256 is out: disk full")


def test_what_is_lost(space):
    from loaderbench.advise import loss  # which imports torch

    files = {f"{at % 2}/{at}.jpg": standins.encoded(standins.picture(at, 96, 96)) for at in range(6)}
    photos = {"kind": "folder", "path": str(standins.write_files(space.folder / "photos", files))}
    plan = space.write({"e": {"dataset": "photos", "loader": "pytorch"}}, datasets={"photos": photos}).plan()
    [scan] = plan.jobs_of(DatasetJob)
    space.run(scan.output)

    def losses_through(name):
        transform = replace(plan.jobs_of(MeasureJob)[0].transform, file=str(PROBES / "losing.py"), attribute=name)
        job = LossJob(title="", dataset=scan.reference, transform=transform, shrinks=["raw:48", "raw:32", "jpeg:96"])
        job.output = str(space.folder / name / "record.json")
        return loss.run(job).losses

    half, tiny, same = losses_through("cropped").values()
    assert (half.pixels_kept, half.enlarged_before, half.enlarged, half.wider_view) == (0.25, 0, 1, None)
    assert 35 < half.worst_psnr_db < half.psnr_db < math.inf, "smooth pictures lose little, if the crops match"
    assert tiny.psnr_db < half.psnr_db
    assert (same.unchanged, same.psnr_db, same.enlarged) == (True, None, 0)
    assert Image.open(space.folder / "cropped/data/raw-48.png").width > 1000

    of_function = losses_through("function")["raw:48"]
    assert of_function.psnr_db == pytest.approx(half.psnr_db, abs=0.01)
    assert (of_function.enlarged, of_function.wider_view) == (None, None)
    at_own_scale = losses_through("own_scale")["raw:48"]
    assert (at_own_scale.wider_view, at_own_scale.psnr_db) == (2, None)
    assert losses_through("unseedable")["raw:48"].psnr_db is None


def test_tokens_need_no_room_for_a_file_per_document():
    text = replace(WHOLE, medium="text", encoding="")
    rows = [*originals(), shrunk("pytorch", "tokens", 9000)]
    settings = {"transform": "tokenise", "shrinks": ["tokens"], "whole": text}
    needed = advice_on(rows, **settings).shrunk.disk_bytes
    assert advice_on(rows, **settings, free_bytes=needed + 1).shrunk.warnings == []
    assert "this disk has" in advice_on(rows, **settings, free_bytes=needed - 1).shrunk.warnings[0]
