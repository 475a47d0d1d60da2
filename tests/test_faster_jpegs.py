"""Decoding no more of a JPEG than a crop needs gives Pillow's pixels, or Pillow's error."""

import io
import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile
from torchvision import transforms

from loaderbench.audits.pixels import RESIZED_TOLERANCE, difference
from loaderkit.feeding.randomness import UNSEEDED
from loaderkit.media.image import decoding
from loaderkit.media.image.fast import running
from loaderkit.media.image.fast.picture import Picture, realised
from loaderkit.media.image.photos import photo_of
from probes import random_jpegs
from probes.random_jpegs import saved
from probes.random_pipelines import picture

JPEG = saved(picture(random.Random(0), (90, 120)))
TOP = (0, 0, 90, 10)


def test_crops_of_random_jpegs_and_of_damaged_copies_are_pillows():
    outcomes = random_jpegs.check(range(600))
    assert min(outcomes["same pixels"], outcomes["raises"], outcomes["left to Pillow"]) > 300
    assert outcomes["only Pillow's parser refuses it"] < 10


def test_the_size_that_the_decoder_is_given_is_the_one_that_it_reads_itself():
    """A wider image would overrun the decoder's buffer, so this changes nothing but the headers of files."""
    rng = random.Random(0)
    decoded = 0
    for _ in range(300):
        original = random_jpegs.random_jpeg(rng)
        for _ in range(20):
            jpeg = bytearray(original)
            for _ in range(rng.randint(1, 3)):
                place = rng.randrange(2, decoding.height_place(original))
                jpeg[place] = rng.choice([rng.randrange(256), *random_jpegs.MARKERS])
            size = decoding.jpeg_size(jpeg)
            pixels = decoding.decode_jpeg(bytes(jpeg), size) if size and max(size) < 500 else None
            if pixels is not None:
                decoded += 1
                assert pixels.shape[:2] == Image.open(io.BytesIO(original)).size[::-1]
    assert decoded > 1000


@pytest.mark.parametrize("missing", [200, len(JPEG) // 2])
def test_a_file_that_is_cut_off_below_the_crop_raises_unless_pillow_is_told_to_load_it(missing, monkeypatch):
    with pytest.raises(OSError, match="truncated"):
        photo_of(JPEG[:-missing]).pixels(TOP)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    expected = Image.open(io.BytesIO(JPEG[:-missing])).crop(TOP)
    assert np.array_equal(photo_of(JPEG[:-missing]).pixels(TOP)[..., :3], expected)


def test_an_image_that_is_too_large_for_pillow_is_refused(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(Image.DecompressionBombError):
        photo_of(JPEG)


@pytest.mark.parametrize(
    ("size", "side", "scale"), [((1203, 901), 224, 2), ((1005, 1007), 96, 4), ((1401, 793), 40, 8)]
)
def test_a_large_jpeg_at_a_smaller_scale_is_within_the_audits_tolerance_up_to_its_edges(size, side, scale):
    rng = random.Random(side)
    jpeg = saved(picture(rng, (60, 50)).resize(size))
    image = Image.open(io.BytesIO(jpeg))
    assert photo_of(jpeg).reduction((0, 0, *size), (side, side)) == scale
    pipelines = [
        [transforms.Resize((side, side))],
        [transforms.Resize(side), transforms.CenterCrop(side * 7 // 8)],
        *[[transforms.RandomResizedCrop(side, scale=(0.4, 1))]] * 5,
    ]
    for seed, steps in enumerate(pipelines):
        torch.manual_seed(seed)
        expected = np.asarray(transforms.Compose(steps)(image), np.float32)
        torch.manual_seed(seed)
        result = np.asarray(realised(running.run_all(steps, Picture(photo_of(jpeg)), UNSEEDED)), np.float32)
        assert result.shape == expected.shape
        for part in (np.s_[:], np.s_[-4:], np.s_[:, -4:]):
            assert difference(result[part], expected[part], resized=True) < RESIZED_TOLERANCE / 2
