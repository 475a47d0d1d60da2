"""The audit catches loaders that are broken on purpose."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import standins
from loaderbench.audits import boxes, order, pixels
from loaderbench.audits.base import Case
from loaderbench.audits.delivery import Delivery
from loaderbench.schema.records import AuditResult
from loaderkit.media.image.boxes import move_boxes, random_crop_keeping
from workspace import BROKEN, NOISE, Workspace

FLAWS = {
    "repeats": ({}, "8 duplicates"),
    "drops": ({}, "8 of 67 samples missing"),
    "mislabels": ({}, "wrong label (first on sample 7)"),
    "swaps_channels": ({}, "red and blue are swapped"),
    "skips_normalising": ({}, "pixels are off"),
    "skips_flip": ({}, "flip applied to 0 of"),
    "skips_cutout": ({}, "cutout applied to 0 of"),
    "mixes_up_images": ({}, "pixels are off"),
    "float64": ({}, "torch.float64"),
    "never_reshuffles": ({}, "repeats the first one's order"),
    "barely_shuffles": ({"dataset": "long"}, "barely mixed"),
    "ignores_filter": ({"filter": "cats"}, "44 samples that were not asked for"),
    "uneven_ranks": ({"ranks": 2}, "unequal numbers of steps"),
    "constant_boxes": ({"dataset": "coco"}, "boxes don't match"),
    "leaves_boxes_unflipped": ({"dataset": "coco"}, "pixels are off"),
    "skips_crop": ({"dataset": "coco"}, "crop applied to 0 of"),
}


def write_study(space, flaws):
    """Writes a study with one loader for each of these flaws, and one without a flaw."""
    datasets = {
        "photos": {"kind": "folder", "path": "photos", "size": 32},
        "long": NOISE | {"samples": 1280},
        "coco": {"kind": "coco", "path": "coco", "split": "val2017"},
    }
    usual = {"dataset": "photos", "workers": 0, "batch_size": 8}
    experiments = {"sound": usual | {"loader": "sound"}}
    for flaw in flaws:
        grid, _ = FLAWS[flaw]
        experiments[flaw] = usual | {"loader": flaw} | grid
    loaders = {name: {"adapter": BROKEN, "options": {"flaw": name}} for name in experiments}
    return space.write(experiments, datasets=datasets, loaders=loaders)


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("audit"))
    standins.photo_folder(space.folder / "photos")
    standins.coco_folder(space.folder / "coco")
    write_study(space, FLAWS).audit()
    return space


def audit_of(space, loader):
    [result] = [record["result"] for record in space.records("audits") if record["cell"]["loader"] == loader]
    return result


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_flaw_is_caught(audited, flaw):
    result = audit_of(audited, flaw)
    _, reason = FLAWS[flaw]
    assert result["status"] == "invalid"
    assert reason in result["reason"]


def test_the_same_loader_without_a_flaw_passes(audited):
    result = audit_of(audited, "sound")
    assert (result["status"], result["delivered"], result["duplicates"]) == ("ok", 67, 0)
    assert result["pixel_error"] < 0.001


def test_a_flawed_loader_is_never_timed_or_ranked(audited):
    space = write_study(audited.with_study("ranked"), ["drops"])
    output = space.run()
    rows = space.table().set_index("loader")
    assert (rows.status["sound"], rows.status["drops"]) == ("ok", "invalid")
    assert rows.loc["drops", ["samples_per_s", "place"]].isna().all()
    assert "INVALID: drops" in output


@given(st.integers(16, 3000), st.integers(0, 1000))
def test_a_true_shuffle_passes(count, seed):
    generator = random.Random(seed)
    first, second = (generator.sample(range(count), count) for _ in range(2))
    assert order.shuffle_score(set(first), first) == pytest.approx(1, abs=0.1)
    assert not order.repeats_order(first, second)


def test_sorted_order_scores_zero():
    assert order.shuffle_score(set(range(3200)), list(range(3200))) == 0


def test_batches_arriving_in_another_order_are_no_reshuffle():
    first = random.Random(0).sample(range(128), 128)
    assert order.repeats_order(first, first[32:64] + first[:32] + first[96:] + first[64:96])


@pytest.mark.parametrize(("padding", "status"), [(0, "ok"), (6, "ok"), (8, "invalid")])
def test_ranks_may_pad_by_less_than_a_global_batch(padding, status):
    generator = random.Random(0)
    epochs = [generator.sample(range(100), 100) + list(range(padding)) for _ in range(2)]
    ranks, result = [Delivery(Case(None, [], set(range(100)), 4, 0)) for _ in range(2)], AuditResult()
    for rank, audit in enumerate(ranks):
        for own in (epoch[rank::2] for epoch in epochs):
            audit.epoch([own[start : start + 4] for start in range(0, len(own), 4)])
    ranks[0].conclude(ranks, result)
    assert ("invalid" if result.findings else "ok", result.duplicates) == (status, padding)


@given(st.integers(0, 10_000), st.integers(1, 6), st.booleans())
def test_the_crop_is_recovered_from_the_boxes(seed, count, flip):
    random.seed(seed)
    corners = np.random.default_rng(seed).uniform(0, 1, (count, 4)) * [300, 200, 339, 279] + [0, 0, 0.1, 0.1]
    annotated = np.hstack([corners[:, :2], corners[:, :2] + corners[:, 2:]]).round(2).tolist()
    region = random_crop_keeping(annotated, 640, 480)
    views = boxes.explain(annotated, move_boxes(annotated, region, 64, flip), 640, 480, 64)
    assert any(flipped == flip and np.allclose(crop, region, atol=0.3) for crop, flipped in views)


@pytest.mark.parametrize(
    ("crop", "off_by", "passes"),
    [((20, 0, 28, 93), 8, True), ((20, 0, 28, 93), 13, False), ((0, 0, 32, 93), 8, False)],
)
def test_only_an_enlarged_sliver_may_differ_as_much_as_filters_do(crop, off_by, passes):
    expected = np.full((32, 32, 3), 100.0)
    assert (pixels.fault(expected + off_by, expected, True, pixels.is_sliver(crop, 32)) is None) == passes
