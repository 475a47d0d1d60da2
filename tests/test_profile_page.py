"""What the terminal and the page show of the batches and the faults."""

import base64
import io

import numpy as np
import pytest
import torch
from PIL import Image

from loaderbench.profile.agent.events.snapshot_events import Snapshot
from loaderbench.profile.agent.values import snapshots
from loaderbench.profile.analysis.batch_values import fields_in
from loaderbench.profile.output.image_preview import NOT_FINITE, SIDE, image_previews
from loaderbench.profile.output.titles import TITLES
from loaderbench.profile.output.waveform_preview import waveform_previews
from loaderbench.schema.findings import Code
from profiles import furnish, profile

GREEN = (0, 255, 102)  # a box's


@pytest.fixture
def fields_of(monkeypatch):
    def take(batch, batch_size):
        events = []
        monkeypatch.setattr(snapshots.event_log, "write", events.append)
        snapshots.Snapshots(batch_size, is_free=True).take(batch, 1, 0)
        return fields_in([event for event in events if isinstance(event, Snapshot)])

    return take


def drawn(fields):
    [preview] = image_previews(fields)
    contents = [base64.b64decode(picture.address.partition(",")[2]) for picture in preview.pictures]
    return [np.array(Image.open(io.BytesIO(content))) for content in contents]


def grey_noise(*shape):
    return torch.rand(shape[0], 1, *shape[1:], generator=torch.Generator().manual_seed(0)).repeat_interleave(3, dim=1)


def extent(is_marked):
    """Returns the left, top, right and bottom of the marked pixels, as shares of the picture."""
    rows, columns = np.nonzero(is_marked)
    height, width = is_marked.shape
    return [columns.min() / width, rows.min() / height, columns.max() / width, rows.max() / height]


@pytest.mark.parametrize("arrange", [lambda images: images, lambda images: images.permute(0, 2, 3, 1)])
def test_images_keep_their_colours_and_show_what_is_not_finite(fields_of, arrange):
    images = torch.zeros(2, 3, 32, 64)
    images[0, 0] = 1
    images[1, 2, :16] = torch.nan
    first, second = drawn(fields_of(arrange(images), 2))
    assert first.shape == (SIDE // 2, SIDE, 3)
    assert [tuple(pixel) for pixel in (first[5, 5], second[5, 5], second[-5, 5])] == [
        (255, 0, 0),
        NOT_FINITE,
        (0, 0, 0),
    ]


@pytest.mark.parametrize(
    "encode",
    [
        lambda masks: masks,
        lambda masks: masks[:, None].float(),
        lambda masks: masks[:, None] / 255,
        lambda masks: torch.nn.functional.one_hot(masks).permute(0, 3, 1, 2).float(),
    ],
)
def test_a_mask_is_drawn_where_it_is(fields_of, encode):
    masks = torch.zeros(2, 64, 64, dtype=torch.long)
    masks[:, 16:32, 32:48] = 1
    picture = drawn(fields_of({"image": grey_noise(2, 64, 64), "mask": encode(masks)}, 2))[0]
    assert extent(picture[..., 0] != picture[..., 2]) == pytest.approx([0.5, 0.25, 0.75, 0.5], abs=0.01)


@pytest.mark.parametrize(
    "batch",
    [
        lambda images: (list(images), [{"boxes": torch.tensor([[32.0, 8, 48, 16]])}] * 2),
        lambda images: {"image": images, "boxes": torch.tensor([[[32.0, 8, 16, 8], [-1, -1, -1, -1]]] * 2)},
        lambda images: {
            "batch_idx": torch.tensor([1.0, 0]),
            "bboxes": torch.tensor([[0.2, 0.2, 0.1, 0.1], [0.625, 0.375, 0.25, 0.25]]),
            "img": images,
        },
        lambda images: (images, torch.tensor([[1, 0, 0.2, 0.2, 0.1, 0.1], [0, 3, 0.625, 0.375, 0.25, 0.25]])),
    ],
    ids=["torchvision", "COCO, padded", "Ultralytics", "YOLOv5"],
)
def test_a_box_is_drawn_where_it_is(fields_of, batch):
    picture = drawn(fields_of(batch(grey_noise(2, 32, 64)), 2))[0]
    assert extent((picture == GREEN).all(axis=-1)) == pytest.approx([0.5, 0.25, 0.75, 0.5], abs=0.02)


def test_a_volume_shows_the_slice_with_its_mask(fields_of):
    masks = torch.zeros(1, 1, 20, 32, 32)
    masks[0, 0, 3, 8:16, 16:24] = 1
    [picture] = drawn(fields_of({"img": torch.rand(1, 1, 20, 32, 32), "seg": masks}, 1))
    assert extent(picture[..., 0] != picture[..., 2]) == pytest.approx([0.5, 0.25, 0.75, 0.5], abs=0.01)


def test_a_waveform_is_drawn_with_its_peak_and_its_padding(fields_of):
    audio = torch.zeros(2, 4000)
    audio[0, :2000] = torch.tensor([0.25, -0.25]).repeat(1000)
    [preview] = waveform_previews(fields_of(audio, 2))
    points = preview.outlines[0].split()
    assert (points[100], points[300]) == ("100,-1.00", "300,-0.00")


def test_every_code_of_profile_has_a_title():
    codes = list(Code)
    assert set(codes[codes.index(Code.DUPLICATES_ACROSS_WORKERS) : codes.index(Code.NOT_CHECKED)]) <= set(TITLES)


def test_faults_come_first_and_only_the_page_has_samples(space, torch_python):
    found = profile(furnish(space), torch_python, "shown.py", options="--watch-only --strict", status=3)
    page = (space.folder / "results/profile/report.html").read_text()
    for text in (found["said"], page):
        assert text.index(TITLES[Code.NOT_FINITE]) < text.index("What the batches hold") < text.index("Training loader")
        assert "holds samples of your data" in text
    assert (page.count("<img"), page.count("<polygon")) == (8, 8)
    assert found["exit_status"] == 0


@pytest.mark.slow
def test_samples_can_be_left_out_and_faults_fail_only_a_strict_run(space, torch_python):
    found = profile(furnish(space), torch_python, "shown.py", options="--watch-only --no-samples", status=0)
    page = (space.folder / "results/profile/report.html").read_text()
    assert not any(words in page + found["said"] for words in ("<img", "<polygon", "holds samples"))
    assert "What the batches hold" in page
