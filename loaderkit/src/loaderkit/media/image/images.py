"""Images: a sample is a file, and every loader gets the same upright RGB pixels for it."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from PIL import UnidentifiedImageError

from loaderkit.dataset.index import Sample
from loaderkit.dataset.manifest import Dataset, Entry, Target
from loaderkit.dataset.source import Options, Source, content_hash
from loaderkit.errors import Unreadable, UserError
from loaderkit.media import medium
from loaderkit.media.checked import UNKNOWN_SIZE, Checked, Content, Loaded
from loaderkit.media.image.conversion import Examined, Rules, as_png, examine
from loaderkit.media.image.formats import (
    JPEG_SUFFIXES,
    UNREADABLE,
    can_open,
)
from loaderkit.media.image.headers import read_header
from loaderkit.media.image.oddities import ImageOddities
from loaderkit.media.image.shrinking import likely_bytes, shrink_image
from loaderkit.media.image.targets import scaled_target

if TYPE_CHECKING:
    from loaderkit.dataset.shrinking import Shrink


Check = Callable[[BinaryIO, Rules, list[int] | None], Checked]


class Medium(medium.Medium):
    can_defer_check = True
    converts_when_read = True

    def start(self, source: Source, folder: Path) -> Options:
        """Returns the conversion rules that differ from the defaults, so that `load` later converts as `check` did."""
        return {name: value for name, value in vars(_rules_of(source)).items() if value}

    def oddities(self) -> ImageOddities:
        return ImageOddities()

    def check(self, file: str | bytes, stated_size: list[int] | None, source: Source) -> Checked | str:
        return _checked_by(_check_and_convert, file, stated_size, source)

    def check_in_place(self, file: str | bytes, stated_size: list[int] | None, source: Source) -> Checked | str:
        return _checked_by(_check_in_place, file, stated_size, source)

    def check_header(self, file: str | bytes, stated_size: list[int] | None, source: Source) -> Checked | str:
        def check(opened: BinaryIO, rules: Rules, stated_size: list[int] | None) -> Checked:
            exact_size = source.task == "detection" or bool(stated_size)
            content = read_header(opened, rules, stated_size, exact_size)
            if content is None:
                opened.seek(0)
                return _check_in_place(opened, rules, stated_size)
            length = opened.seek(0, io.SEEK_END)
            return Checked(content, "", length, length)

        return _checked_by(check, file, stated_size, source)

    def presume(self, sample: Sample) -> Content | None:
        """Takes a file named like a JPEG to be one, without opening it, unless boxes or a stated size need its size."""
        needs_size = "boxes" in sample.target or "size" in sample.target
        if needs_size or not sample.name.lower().endswith(JPEG_SUFFIXES):
            return None
        return Content(b"", UNKNOWN_SIZE, format="JPEG")

    def can_load(self, file_format: str) -> bool:
        return can_open(file_format)

    def load(self, file: Any, target: Target, size: tuple[int, int], dataset: Dataset, decode: bool = False) -> Loaded:
        content, pixels = _examine_listed(file, target, size, dataset, decode)
        source = file if pixels is None else np.array(pixels)
        return Loaded(source, is_plain=not content.converted_from, remark=_remark_on(content))

    def plain_bytes(self, data: bytes, entry: Entry, dataset: Dataset) -> bytes:
        content, pixels = _examine_listed(data, entry.target, (entry.width, entry.height), dataset, decode=True)
        if pixels is None or not content.converted_from:
            return data
        return as_png(pixels, _rules_in(dataset))

    def shrunk(self, dataset: Dataset, entry: Entry, how: "Shrink") -> medium.Shrunk:
        size = how.size_for(entry.width, entry.height)
        return shrink_image(dataset.read(entry), how), size, scaled_target(entry, size)

    def shrunk_bytes(self, dataset: Dataset, how: "Shrink") -> float:
        return likely_bytes(((entry.width, entry.height) for entry in dataset.entries()), how)


def _rules_of(source: Source) -> Rules:
    return Rules(only_png=source.encoding == "png", levels=source.levels, exif=source.own.get("exif"))


def _rules_in(dataset: Dataset) -> Rules:
    settings = dataset.settings
    levels = settings.get("levels", {}) | dataset.levels
    return Rules(only_png=settings.get("only_png", False), levels=levels, exif=settings.get("exif"))


def _checked_by(check: Check, file: str | bytes, stated_size: list[int] | None, source: Source) -> Checked | str:
    """Opens a path or bytes, and checks the image in that way. Returns the reason if it is unreadable."""
    try:
        with io.BytesIO(file) if isinstance(file, bytes) else open(file, "rb") as opened:  # noqa: PTH123
            checked = check(opened, _rules_of(source), stated_size)
    except UNREADABLE as error:
        return _reason_for(error)
    return _size_mismatch(checked.content, stated_size) or checked


def _check_and_convert(file: BinaryIO, rules: Rules, stated_size: list[int] | None) -> Checked:
    data = file.read()
    content, pixels = examine(data, rules, stated_size)
    if pixels is None or not content.converted_from:
        return Checked(content, content_hash(data), len(data), len(data))
    png = as_png(pixels, rules)
    return Checked(content._replace(encoded=png), content_hash(png), len(png), len(data))


def _check_in_place(file: BinaryIO, rules: Rules, stated_size: list[int] | None) -> Checked:
    data = file.read()
    return Checked(examine(data, rules, stated_size).content, "", len(data), len(data))


def _examine_listed(data: bytes, target: Target, size: tuple[int, int], dataset: Dataset, decode: bool) -> Examined:
    """Examines one of a dataset's images by the rules that its manifest was written by, or raises `Unreadable`."""
    rules = _rules_in(dataset)
    # The size that the boxes were fitted to shows which way up the image was taken to be.
    stated_size = size if "boxes" in target else target.get("size")
    try:
        examined = examine(data, rules, stated_size, decode)
    except UNREADABLE as error:
        raise Unreadable(_reason_for(error)) from None
    content = examined.content
    if "boxes" in target and content.size != size:
        raise Unreadable(f"it is {content.size} pixels, and its boxes are for {size}")
    # Scaling it by its own range would make it inconsistent with the other images.
    if content.depth and content.depth.kind not in rules.levels:
        raise UserError(
            f"it has {content.depth.kind} pixels, but is named like a JPEG or has changed since it was listed, so "
            "no range was found for them. Give it the ending of its format, or set LEVELS"
        )
    return examined


def _reason_for(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "not in a known image format"
    return str(getattr(error, "strerror", None) or error)


def _size_mismatch(content: Content, stated_size: Sequence[int] | None) -> str | None:
    """Returns how the image's size differs from the annotated one. A turned image may be annotated either way up."""
    if not stated_size:
        return None
    stated = tuple(stated_size)
    if content.size == stated or (content.turn and content.size == stated[::-1]):
        return None
    return f"it is {content.size} pixels, annotated as {stated}"


def _remark_on(content: Content) -> str | None:
    if content.flattened:
        return "comes out blank, though it is not"
    if content.depth and content.depth.clipped:
        return "has values beyond black or white, which are clipped"
    return None
