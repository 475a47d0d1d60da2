"""The `shrink` axis: the smaller copy itself, and its place in a study."""

import io
import json
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import standins
from loaderbench.errors import UserError
from loaderbench.schema.jobs import ConvertJob, MeasureJob, ShrinkJob
from loaderkit.dataset.manifest import MANIFEST, Dataset, Entry
from loaderkit.dataset.shrinking import Shrink, shrink
from loaderkit.dataset.source import content_hash
from loaderkit.media.image.shrinking import shrink_image
from workspace import NOISE

SIDES = st.integers(1, 6000)


def dataset_of(folder, images, task="classification"):
    """From each one's (bytes, target)."""
    standins.write_files(folder, {f"{place}.jpg": data for place, (data, _) in enumerate(images)})
    entries = [
        Entry(place, f"{place}.jpg", False, content_hash(data), *Image.open(io.BytesIO(data)).size, target)
        for place, (data, target) in enumerate(images)
    ]
    (folder / MANIFEST).write_text("".join(json.dumps(asdict(entry)) + "\n" for entry in entries))
    (folder / "small").mkdir()
    return Dataset(folder, None, task, ["a"], len(images), 1, 1, 32, True, [0.5] * 3, [0.2] * 3)


@given(SIDES, SIDES, SIDES)
def test_the_shorter_side_is_the_one_asked_for_and_nothing_is_enlarged(width, height, side):
    new_width, new_height = Shrink("jpeg", side).size_for(width, height)
    assert min(new_width, new_height) == min(width, height, side)
    assert abs(max(new_width, new_height) - max(width, height) * min(new_width, new_height) / min(width, height)) <= 0.5


@pytest.mark.parametrize("name", ["jpeg:64", "raw:64"])
@pytest.mark.parametrize("size", [(100, 70), (1003, 1517)])
def test_a_box_still_lies_on_its_object(tmp_path, name, size):
    box = [size[0] * 0.25, size[1] * 0.5, size[0], size[1] * 0.8]
    (image := Image.new("RGB", size)).paste("white", tuple(map(round, box)))
    dataset = dataset_of(tmp_path, [(standins.encoded(image), {"labels": [0], "boxes": [box]})], "detection")
    small = shrink(dataset, Shrink.named(name), tmp_path / "small")
    [(entry, data)] = small.samples()
    pixels = Image.open(io.BytesIO(data))
    assert (pixels.size, min(pixels.size)) == ((entry.width, entry.height), 64)
    assert pixels.convert("L").point(lambda level: level > 127).getbbox() == pytest.approx(
        entry.target["boxes"][0], abs=1
    )
    assert entry.target["boxes"][0][2] == entry.width
    assert (small.total_bytes, small.encoding) == (len(data), pixels.format.lower())


def test_an_image_that_is_small_already_loses_nothing(tmp_path):
    jpeg = standins.encoded(standins.picture(0))
    assert shrink_image(jpeg, Shrink.named("jpeg:40")) == jpeg
    raw = Image.open(io.BytesIO(shrink_image(jpeg, Shrink.named("raw:256"))))
    assert np.array_equal(raw, Image.open(io.BytesIO(jpeg)))


def test_it_is_made_once_for_all_stores_and_the_originals_rerun_nothing(space):
    grid = {"dataset": "noise", "loader": ["pytorch", "ffcv", "webdataset"], "recipe": ["default", "tuned"]}
    before = {job.id for job in space.write({"e": grid}).plan().jobs_of(MeasureJob)}
    plan = space.write({"e": grid | {"shrink": ["none", "jpeg:16", "raw:16"]}}).plan()
    assert before < set(plan.jobs)
    for shrunk in plan.jobs_of(ShrinkJob):
        assert sum(store.dataset.record == shrunk.output for store in plan.jobs_of(ConvertJob)) == 3
    assert len(plan.jobs_of(ShrinkJob)) == 2
    assert {run.dataset.unshrunk for run in plan.jobs_of(MeasureJob)} == {plan.jobs_of(ShrinkJob)[0].dataset}


@pytest.mark.parametrize("typed", ["jpg:256", "jpeg", "jpeg:0", "JPEG:256", "jpeg: 256", 256, {"jpeg": 256}])
def test_a_wrong_value_is_named_with_the_right_form(space, typed):
    with pytest.raises(UserError, match=r"experiments\.e\.shrink: .* such as jpeg:256"):
        space.write({"e": {"dataset": "noise", "loader": "pytorch", "shrink": typed}}).plan()


def test_ffcv_can_read_pngs_once_they_are_shrunk(space):
    grid = {"dataset": "pngs", "loader": "ffcv", "shrink": ["none", "raw:16"]}
    rows = space.write({"e": grid}, datasets={"pngs": NOISE | {"encoding": "png"}}).plan().rows
    assert [bool(row.unsupported) for row in rows] == [True, False]


def test_it_is_never_ranked_with_the_originals(space, report):
    grid = {"dataset": "noise", "loader": ["pytorch", "webdataset"], "shrink": ["none", "raw:16"]}
    space.write({"e": grid}, repeats=3)
    summary = report(lambda cell: 1000 * (5 if cell.shrink != "none" else 1) * (2 if cell.loader == "pytorch" else 1))
    assert list(summary.query("verdict == 'best'").shrink) == ["none", "raw:16"]
    assert list(summary.relative) == pytest.approx([1, 1, 0.5, 0.5], rel=0.05)
