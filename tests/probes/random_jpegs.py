"""Holds the decoding of JPEGs, whole and damaged, against Pillow: python random_jpegs.py FIRST_SEED END_SEED

It needs only torch and loaderkit, so that it runs on the oldest and the newest Pillow.
"""

import io
import random
import sys
import warnings
from collections import Counter
from unittest import mock

import numpy as np
from PIL import Image, UnidentifiedImageError

from loaderkit.media.image import decoding, photos

CROPS = 4  # of each file
DAMAGED_COPIES = 6  # of each file
MARKERS = [0x00, 0x01, 0xC0, 0xC2, 0xC4, 0xD0, 0xD3, 0xD8, 0xD9, 0xDA, 0xDB, 0xDC, 0xDD, 0xE1, 0xFE, 0xFF]


def saved(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def noisy_image(rng):
    sides = [rng.choice([rng.randint(1, 20), rng.randint(20, 110), 16 * rng.randint(1, 5)]) for _ in range(2)]
    return Image.fromarray(np.random.default_rng(rng.getrandbits(32)).integers(0, 256, (*sides, 3), np.uint8))


def random_jpeg(rng):
    image = noisy_image(rng)
    options = {"quality": rng.choice([30, 90]), "progressive": rng.random() < 0.3}
    options |= rng.choice([{}, {}, {"restart_marker_rows": 1}, {"restart_marker_blocks": 3}])
    if rng.random() < 0.3:
        options["comment"] = saved(noisy_image(rng).resize((9, 7)))  # as a thumbnail, it has a frame and an end too
    kind = rng.choice(["colour", "colour", "colour", "other sampling", "grey", "Adobe RGB", "MPO"])
    if kind == "grey":
        jpeg = saved(image.convert("L"), **options)
    elif kind == "Adobe RGB":
        jpeg = saved(image, keep_rgb=True, **options)
    elif kind == "MPO":
        jpeg = saved(image, "MPO", save_all=True, append_images=[noisy_image(rng)])
    elif kind == "other sampling":
        jpeg = resampled(saved(image, subsampling=2, quality=90), rng.choice([0x12, 0x41, 0x14, 0x42]))
    else:
        jpeg = saved(image, subsampling=rng.randrange(3), **options)
    return jpeg + rng.choice([b"", b"", b"\0" * 9, rng.randbytes(300)])


def resampled(jpeg, factors):
    """Returns the JPEG with other sampling factors for its brightness. Pillow can't write those, such as 4:4:0."""
    place = decoding.height_place(jpeg) + 6
    return jpeg[:place] + bytes([factors]) + jpeg[place + 1 :]


def damaged(rng, jpeg):
    """Returns the file with one fault, which is in its header half of the time."""
    header_end = jpeg.index(b"\xff\xda", decoding.height_place(jpeg)) + 14
    place = rng.randrange(2, rng.choice([header_end, len(jpeg)]))
    before = jpeg[:place]
    frame = decoding.height_place(jpeg) - 5
    return rng.choice(
        [
            before,
            before + b"\xff\xd9",
            jpeg[: -rng.randint(1, 4)],
            before + rng.randbytes(1) + jpeg[place + 1 :],
            before + bytes([0xFF, rng.choice(MARKERS)]) + jpeg[place:],
            before + jpeg[place + rng.randint(1, 40) :],
            jpeg[:frame] + jpeg[frame : frame + 5] + b"\0\x03\0\x03" + jpeg[frame + 9 : frame + 19] + jpeg[frame:],
        ]
    )


def random_region(rng, width, height):
    left, right = sorted(rng.sample(range(width + 1), 2))
    top, bottom = sorted(rng.sample(range(height + 1), 2))
    return left, top, right, bottom


def check_file(rng, jpeg):
    """Checks that crops of the file have Pillow's pixels, or raise as Pillow does. Returns which it was."""
    size = decoding.jpeg_size(jpeg)
    if size is None or size[0] * size[1] > 10**5:  # a damaged header can ask for any size
        return "left to Pillow"
    height, width = size
    try:
        expected = np.asarray(Image.open(io.BytesIO(jpeg)).convert("RGB"))
    except OSError as error:
        expected = error
    for _ in range(CROPS):
        region = left, top, right, bottom = random_region(rng, width, height)
        try:
            pixels = photos.photo_of(jpeg).pixels(region)[..., :3]
        except OSError as error:
            assert type(error) is type(expected), (error, expected)
            continue
        if isinstance(expected, UnidentifiedImageError):
            return "only Pillow's parser refuses it"  # it reads metadata that the decoder has no use for
        assert not isinstance(expected, OSError), (expected, region, size)
        assert expected.shape[:2] == size
        assert np.array_equal(pixels, expected[top:bottom, left:right]), (region, size)
    return "raises" if isinstance(expected, OSError) else "same pixels"


def check(seeds):
    """Checks one file for each seed, and damaged copies of it. Returns how often each outcome came."""
    outcomes = Counter()
    for seed in seeds:
        rng = random.Random(seed)
        jpeg = random_jpeg(rng)
        try:
            with mock.patch.object(photos, "open_image", side_effect=AssertionError("it was left to Pillow")):
                assert check_file(rng, jpeg) == "same pixels"
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of a damaged MPO
                outcomes.update(check_file(rng, damaged(rng, jpeg)) for _ in range(DAMAGED_COPIES))
        except AssertionError as error:
            raise AssertionError(f"seed {seed}") from error
    return outcomes


if __name__ == "__main__":
    counts = check(range(int(sys.argv[1]), int(sys.argv[2])))
    print(f"Pillow {Image.__version__}, damaged files: {dict(counts)}")
