"""Checking one sample, and fitting an image's boxes to it."""

from collections import Counter
from typing import NamedTuple

from PIL import UnidentifiedImageError

from loaderkit.dataset.manifest import Entry, Source, Target, content_hash
from loaderkit.media.image.images import UNREADABLE, Picture, to_rgb

SMALLEST_SIDE = 0.1  # pixels; anything thinner has no area left once scaled down in float32
FAR_OUTSIDE = 0.02  # of the image's side; more than rounding or a slip of the hand


class Checked(NamedTuple):
    picture: Picture  # without its bytes if they are the original ones
    hash: str
    length: int
    original_length: int
    facts: Target | None = None  # for its target


def check(file: str | bytes, stated_size: list[int] | None, source: Source) -> Checked | str:
    """Or why it is unreadable."""
    try:
        if isinstance(file, str):
            with open(file, "rb", buffering=0) as opened:  # noqa: PTH123  (pathlib is slower)
                file = opened.read()
        picture = to_rgb(file, source.encoding, source.levels, source.own.get("exif", ""), stated_size)
    except UnidentifiedImageError:
        return "not in a known image format"
    except UNREADABLE as error:
        return str(getattr(error, "strerror", None) or error)
    if stated_size and list(picture.size) not in (stated_size, stated_size[::-1] if picture.turn else None):
        return f"it is {picture.size} pixels, annotated as {tuple(stated_size)}"
    slim = picture if picture.converted_from else picture._replace(encoded=b"")
    return Checked(slim, content_hash(picture.encoded), len(picture.encoded), len(file))


def fitted(target: Target, size: tuple[int, int], tally: Counter[str]) -> tuple[Target, int]:
    """With its boxes in pixels and inside the image; and how many of them were far outside it."""
    kept: Target = {"labels": [], "boxes": []}
    sides, outside = size * 2, 0
    for label, given in zip(target["labels"], target["boxes"], strict=True):
        exact = [value * side for value, side in zip(given, sides, strict=True)] if target.get("relative") else given
        box = [min(max(value, 0), side) for value, side in zip(exact, sides, strict=True)]
        outside += any(abs(old - new) > FAR_OUTSIDE * side for old, new, side in zip(exact, box, sides, strict=True))
        if min(box[2] - box[0], box[3] - box[1]) < SMALLEST_SIDE:
            tally["boxes dropped: no area"] += 1
        else:
            kept["labels"].append(label)
            kept["boxes"].append([round(float(value), 2) for value in box])
    if not kept["boxes"]:
        tally["kept: images with no box"] += 1
    return kept, outside


def scaled_target(entry: Entry, size: tuple[int, int]) -> Target:
    if "boxes" not in entry.target:
        return entry.target
    sides = [(entry.width, size[0]), (entry.height, size[1])] * 2
    boxes = [
        [min(value * new / old, new) for value, (old, new) in zip(box, sides, strict=True)]
        for box in entry.target["boxes"]
    ]
    return entry.target | {"boxes": boxes}
