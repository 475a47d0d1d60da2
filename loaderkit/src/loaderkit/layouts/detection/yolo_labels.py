"""Parsing YOLO's label files. A line is a class, and then a box's centre and size, or the points of an outline."""

import math
from collections import Counter

from loaderkit.dataset.manifest import Target
from loaderkit.errors import UserError
from loaderkit.files.trees import Tree
from loaderkit.layouts.common.paths import parent_of
from loaderkit.layouts.common.unicode import decode_leniently, decode_text
from loaderkit.layouts.detection.yolo_settings import MOST_CLASSES, Settings, label_file_of

BOX_VALUES = 4
LARGEST_FRACTION = 2  # a box may reach past the edge, but one in pixels is far beyond this
CHECKED_FOR_KEYPOINTS = 50  # images
VISIBILITY_FLAGS = {0, 1, 2}  # the third value of a keypoint


def read_target(tree: Tree, image: str, settings: Settings) -> tuple[Target, Counter[str]]:
    """Returns an image's boxes as fractions of its size, and a tally of dropped boxes and missing label files."""
    target: Target = {"labels": [], "boxes": [], "relative": True}
    tally = Counter[str]()
    file = label_file_of(image)
    try:
        data = tree.read(file)
    except FileNotFoundError:
        tally["kept: images with no label file"] += 1
        return target, tally

    where = tree.location(file)
    for number, line in enumerate(decode_text(data, where).splitlines(), 1):
        if not line.strip():
            continue
        label, box = _parse_line(line, settings, f"{where}, line {number}")
        if box is None:
            tally["boxes dropped: not four numbers"] += 1
        else:
            target["labels"].append(label)
            target["boxes"].append(box)
    return target, tally


def _as_numbers(words: list[str]) -> list[float]:
    """Returns the words as numbers, or nothing if one of them isn't a number."""
    try:
        return [float(word) for word in words]
    except ValueError:
        return []


def _parse_line(line: str, settings: Settings, at: str) -> tuple[int, list[float] | None]:
    """Returns a line's label, and its box as left, top, right and bottom. The box is None if it isn't finite."""
    numbers = _as_numbers(line.split())
    values = numbers[1:]
    # A box may be followed by a confidence, or by keypoints.
    is_a_box = len(values) in (BOX_VALUES, BOX_VALUES + 1) or (settings.has_keypoints and len(values) > BOX_VALUES)
    is_an_outline = len(values) > BOX_VALUES and len(values) % 2 == 0
    if not (is_a_box or is_an_outline) or not numbers[0].is_integer():
        raise UserError(f"{at}: expected a class and four numbers, as in `0 0.5 0.5 0.2 0.1`, not {line[:60]!r}")

    label = int(numbers[0])
    if not 0 <= label < (len(settings.classes) or MOST_CLASSES):
        known = f"{settings.file} has {len(settings.classes)} classes" if settings.classes else "they count from 0"
        raise UserError(f"{at}: there is no class {label}; {known}")

    if is_a_box:
        values = values[:BOX_VALUES]
    if not math.isfinite(sum(values)):
        return label, None
    if max(values) > LARGEST_FRACTION:
        raise UserError(f"{at}: {max(values):g} is not a fraction of the image, as YOLO's numbers are")
    if is_a_box:
        x, y, width, height = values
        return label, [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    xs = values[0::2]
    ys = values[1::2]
    return label, [min(xs), min(ys), max(xs), max(ys)]


def refuse_keypoints(tree: Tree, images: list[str]) -> None:
    """Raises if the labels seem to have keypoints. With no YAML to say so, they would pass for outlines."""
    files = [file for file in map(label_file_of, images[:CHECKED_FOR_KEYPOINTS]) if tree.is_file(file)]
    long_lines = []
    for file in files:
        for line in decode_leniently(tree.read(file)).splitlines():
            values = _as_numbers(line.split()[1:])
            if len(values) > BOX_VALUES + 1:
                long_lines.append(values)
    have_one_length = len({len(values) for values in long_lines}) == 1
    if have_one_length and sum(map(_looks_like_keypoints, long_lines)) > len(long_lines) / 4:
        where = tree.location(parent_of(files[0]))
        raise UserError(f"the labels in {where} seem to have keypoints; add a data.yaml that has their `kpt_shape`")


def _looks_like_keypoints(values: list[float]) -> bool:
    """Returns whether a line's values are a box followed by keypoints, and not the points of an outline."""
    x, y, width, height, *rest = values
    if len(rest) % 3 == 0 and set(rest[2::3]) <= VISIBILITY_FLAGS:
        return True

    def is_in_the_box(point: tuple[float, float]) -> bool:
        # Half the box's size would be its edge, so 0.6 leaves a margin.
        return abs(point[0] - x) <= 0.6 * width and abs(point[1] - y) <= 0.6 * height

    points = zip(rest[0::2], rest[1::2], strict=False)
    visible_points = [point for point in points if point != (0, 0)]
    # In an outline, what was taken for the width and height is the second point, which is near the first.
    return all(map(is_in_the_box, visible_points)) and not is_in_the_box((width, height))
