"""The paper's RANDOM: JPEGs of uniform noise. With `task: detection`, coloured boxes on noise."""

import numpy as np
from PIL import Image

from loaderbench.images import encode_jpeg, encode_png
from loaderbench.manifest import ManifestWriter, Target
from loaderbench.records import Json


def build(settings: Json, writer: ManifestWriter) -> list[str]:
    class_count = len(settings["classes"])
    for index in range(settings["samples"]):
        generator = np.random.default_rng([settings["seed"], index])
        if settings["task"] == "detection":
            pixels, target = _boxes_on_noise(generator, settings["size"], class_count)
        elif settings.get("varied"):
            pixels, target = _smooth_colours(generator, settings["size"]), {"label": index % class_count}
        else:
            pixels = generator.integers(0, 256, (settings["size"], settings["size"], 3), dtype=np.uint8)
            target = {"label": index % class_count}
        image = Image.fromarray(pixels)
        writer.add(encode_png(image) if settings.get("encoding") == "png" else encode_jpeg(image), image.size, target)
    return settings["classes"]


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
