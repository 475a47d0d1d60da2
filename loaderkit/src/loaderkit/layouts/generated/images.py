"""Made-up images: the paper's uniform noise, smooth colours of varied sizes, or coloured boxes on noise."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from PIL import Image

from loaderkit.dataset.manifest import Target
from loaderkit.dataset.scanning import Importer
from loaderkit.dataset.source import Source
from loaderkit.media.checked import Content
from loaderkit.media.image.formats import encode

JPEG_HEADER_BYTES = 600
JPEG_BYTES_PER_PIXEL = 0.62  # of noise, at Pillow's default quality
PNG_TO_JPEG_SIZE = 5
VARIED_AREA = 9  # an image of a varied size has up to about so many times `size` squared pixels
IMAGES_AT_ONCE = 256  # no more are held in memory
MOST_BOXES = 5


def likely_bytes(source: Source) -> float:
    pixels = source.size**2
    if source.task == "detection" or source.own.get("varied"):
        pixels *= VARIED_AREA
    pixel_bytes = JPEG_BYTES_PER_PIXEL * pixels
    if source.encoding == "png":
        pixel_bytes *= PNG_TO_JPEG_SIZE
    return JPEG_HEADER_BYTES + pixel_bytes


def generate(source: Source, importer: Importer) -> None:
    count = source.samples or 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for start in range(0, count, IMAGES_AT_ONCE):
            numbers = range(start, min(start + IMAGES_AT_ONCE, count))
            for content, target in pool.map(partial(_make_image, source), numbers):
                importer.add(content, target)


def _make_image(source: Source, number: int) -> tuple[Content, Target]:
    generator = np.random.default_rng([source.seed, number])
    if source.task == "detection":
        pixels, target = _boxes_on_noise(generator, source.size, len(source.classes))
    else:
        target = {"label": number % len(source.classes)}
        if source.own.get("varied"):
            pixels = _smooth_colours(generator, source.size)
        else:
            pixels = generator.integers(0, 256, (source.size, source.size, 3), dtype=np.uint8)
    return encode(Image.fromarray(pixels), source.encoding), target


def _smooth_colours(generator: np.random.Generator, size: int) -> np.ndarray:
    """Returns pixels that are more like a photo than noise is, with sides of 0.75 to 3 times `size`."""
    coarse = Image.fromarray(generator.integers(0, 256, (4, 5, 3), dtype=np.uint8))
    width, height = generator.integers(3 * size // 4, 3 * size + 1, 2).tolist()
    return np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))


def _boxes_on_noise(generator: np.random.Generator, size: int, class_count: int) -> tuple[np.ndarray, Target]:
    """Returns noise with a few tinted boxes, and their target. The image's sides are 2 to 4 times `size`."""
    width, height = generator.integers(2 * size, 4 * size + 1, 2).tolist()
    pixels = generator.integers(0, 128, (height, width, 3), dtype=np.uint8)
    boxes = []
    for _ in range(generator.integers(0, MOST_BOXES + 1)):
        left, right = sorted(generator.choice(width + 1, 2, replace=False).tolist())
        top, bottom = sorted(generator.choice(height + 1, 2, replace=False).tolist())
        area = pixels[top:bottom, left:right]
        area[:] = area // 2 + generator.integers(0, 128, 3, dtype=np.uint8)
        boxes.append([float(left), float(top), float(right), float(bottom)])
    labels = generator.integers(0, class_count, len(boxes)).tolist()
    return pixels, {"labels": labels, "boxes": boxes}
