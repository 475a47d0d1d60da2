"""The paper's RANDOM: JPEGs of uniform noise. With `task: detection`, coloured boxes on noise. Or another `medium`."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from PIL import Image

from loaderkit.dataset.manifest import Source, Target
from loaderkit.dataset.scanning import Importer
from loaderkit.layouts.parts import generating
from loaderkit.layouts.text import TOKEN_KEYS
from loaderkit.layouts.video import CLIP_KEYS
from loaderkit.media.image.images import Picture, encode
from loaderkit.media.traits import TRAITS

ABOUT = {
    "keys": ["task", "encoding", "holdout"],
    "own": {"varied": {"type": "boolean"}, "medium": {"enum": list(TRAITS)}, **TOKEN_KEYS, **CLIP_KEYS},
    "defaults": {"samples": 45_000, "classes": [str(label) for label in range(20)]},
    "by_task": {"classification": {"size": 256, "mean": [0.5] * 3, "std": [0.2] * 3}, "detection": {"size": 64}},
    "by_medium": generating.DEFAULTS,
}

BYTES_PER_PIXEL = 0.62  # of noise, as a JPEG at Pillow's default quality


def likely_bytes(source: Source) -> float:
    """Of one sample."""
    if source.medium != "image":
        return generating.LIKELY_BYTES[source.medium]
    pixels = source.size**2 * (9 if source.task == "detection" or source.own.get("varied") else 1)
    return 600 + BYTES_PER_PIXEL * pixels * (5 if source.encoding == "png" else 1)


def build(source: Source, importer: Importer) -> list[str]:
    if source.medium != "image":
        return generating.build(source, importer)
    count = source.samples or 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for start in range(0, count, 256):
            for picture, target in pool.map(partial(_generate, source), range(start, min(start + 256, count))):
                importer.add(picture, target)
    return source.classes


def _generate(source: Source, index: int) -> tuple[Picture, Target]:
    generator, class_count = np.random.default_rng([source.seed, index]), len(source.classes)
    if source.task == "detection":
        pixels, target = _boxes_on_noise(generator, source.size, class_count)
    elif source.own.get("varied"):
        pixels, target = _smooth_colours(generator, source.size), {"label": index % class_count}
    else:
        pixels = generator.integers(0, 256, (source.size, source.size, 3), dtype=np.uint8)
        target = {"label": index % class_count}
    return encode(Image.fromarray(pixels), source.encoding), target


def _smooth_colours(generator: np.random.Generator, size: int) -> np.ndarray:
    """More like a photo than noise is, with sides of 0.75 to 3 times `size`."""
    coarse = Image.fromarray(generator.integers(0, 256, (4, 5, 3), dtype=np.uint8))
    width, height = generator.integers(3 * size // 4, 3 * size + 1, 2).tolist()
    return np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))


def _boxes_on_noise(generator: np.random.Generator, size: int, class_count: int) -> tuple[np.ndarray, Target]:
    """Up to five boxes, on an image whose sides are 2 to 4 times `size`."""
    width, height = generator.integers(2 * size, 4 * size + 1, 2).tolist()
    pixels = generator.integers(0, 128, (height, width, 3), dtype=np.uint8)
    boxes = []
    for _ in range(generator.integers(0, 6)):
        left, right = sorted(generator.choice(width + 1, 2, replace=False).tolist())
        top, bottom = sorted(generator.choice(height + 1, 2, replace=False).tolist())
        area = pixels[top:bottom, left:right]
        area[:] = area // 2 + generator.integers(0, 128, 3, dtype=np.uint8)
        boxes.append([float(left), float(top), float(right), float(bottom)])
    return pixels, {"labels": generator.integers(0, class_count, len(boxes)).tolist(), "boxes": boxes}
