"""How tuned recipes and the ceilings decode and crop."""

import io
import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

from loaderbench.audits.pixels import difference
from loaderbench.ceilings.sample import in_cache, pick
from loaderkit.dataset.manifest import Entry
from loaderkit.media.image import decoding, photos
from loaderkit.media.image.cropping import draw_region
from loaderkit.media.image.steps import RandomCrop
from loaderkit.media.image.transform import prepare

FINISH = [transforms.ToTensor(), transforms.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.25])]
CROPS = {
    "random": [transforms.RandomResizedCrop((32, 24)), transforms.RandomHorizontalFlip()],
    "centre": [transforms.Resize(36), transforms.CenterCrop(32)],
    "stretch": [transforms.Resize((24, 32))],
}
FORMATS = [
    ("JPEG", {}),
    ("JPEG", {"progressive": True}),
    ("JPEG", {"restart_marker_rows": 1}),
    ("PNG", {}),
    ("PPM", {}),
]


def photo(width, height, kind="JPEG", **options):
    coarse = np.random.default_rng(width).integers(0, 256, (3, 3, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(coarse).resize((width, height)).save(file, kind, **options)
    return file.getvalue()


def tuned_transform(steps, encoded, encoding="jpeg"):
    entry = Entry(0, "", False, "", *Image.open(io.BytesIO(encoded)).size, {"label": 1})
    dataset = SimpleNamespace(
        detection=False, encoding=encoding, entries=lambda: iter([entry]), samples=lambda: iter([(entry, encoded)])
    )
    return prepare(transforms.Compose([*steps, *FINISH]), dataset, tuned=True)


def test_a_crop_is_torchvisions_at_whatever_scale_it_is_decoded(monkeypatch):
    scales = set()

    def note_the_scale(jpeg, size, scale):
        scales.add(scale)
        return decoding.decode_jpeg(jpeg, size, scale)

    monkeypatch.setattr(photos, "decode_jpeg", note_the_scale)
    monkeypatch.setattr(photos, "LARGE_PIXELS", 0)  # so that small images, which are quick, stand for large ones
    generator = random.Random(0)
    for seed in range(90):
        width, height = (generator.randint(30, generator.choice([70, 150, 700])) for _ in range(2))
        kind, options = generator.choice(FORMATS)
        encoded = photo(width, height, kind, **options, comment=photo(8, 8))  # a thumbnail has a frame of its own
        assert decoding.jpeg_size(encoded) == ((height, width) if kind == "JPEG" else None)
        for name, steps in CROPS.items():
            transform = tuned_transform(steps, encoded, kind.lower())
            torch.manual_seed(seed)
            tuned = transform(0, encoded, {"label": 1})["image"]
            torch.manual_seed(seed)
            plain = np.asarray(transforms.Compose(steps)(Image.open(io.BytesIO(encoded))), np.float32)
            assert difference(tuned, plain, resized=True) <= 4, (name, seed)
    assert scales == {1, 2, 4, 8}


@pytest.mark.parametrize(("side", "is_said"), [(50, False), (999, False), (1000, True)])
def test_the_row_says_when_images_are_decoded_at_a_smaller_scale(side, is_said):
    assert (decoding.SCALED_NOTE in tuned_transform(CROPS["random"], photo(side, side)).where) == is_said


def test_each_ceiling_has_its_share_of_the_crops_that_are_slow_to_resize():
    def share_reduced(regions):
        return np.mean([min(right - left, bottom - top) >= 224 for left, top, right, bottom in regions])

    crop = RandomCrop((224, 224), (0.08, 1.0), (3 / 4, 4 / 3))
    width, height = 341, 256
    jpeg = photo(width, height)
    dataset = SimpleNamespace(
        count=64,
        encoding="jpeg",
        entries=lambda: [SimpleNamespace(id=number, width=width, height=height) for number in range(64)],
        path=lambda _: Path.cwd(),
        read=lambda _: jpeg,
    )
    torch.manual_seed(0)
    true_share = share_reduced([draw_region(crop, width, height) for _ in range(10_000)])
    timed_shares = []
    for seed in range(8):
        samples = in_cache(pick(dataset, crop, seed))
        timed_shares.append(share_reduced([sample.region for sample in samples]))
    assert timed_shares == pytest.approx([true_share] * 8, abs=0.06)
    assert np.mean(timed_shares) == pytest.approx(true_share, abs=0.025)
