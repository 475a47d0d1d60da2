"""A copy of a dataset that is much quicker to load: smaller pictures, which changes them, or text as tokens."""

import math
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from loaderkit.dataset.manifest import MANIFEST, Dataset, Entry
from loaderkit.dataset.source import content_hash
from loaderkit.errors import UserError
from loaderkit.files.bundle import BundleWriter
from loaderkit.media.medium import medium_of
from loaderkit.media.traits import TRAITS
from loaderkit.parallel import batched, cores

NAME = re.compile(r"(?P<format>[a-z0-9]+)(:(?P<side>[1-9][0-9]{0,4}))?")
WITHOUT_SIDE = ("tokens",)  # the formats that have no pixels
# The formats whose files have an encoding of another name. A PPM file is its pixels, after a line with their size.
ENCODINGS = {"raw": "ppm"}
SAMPLES_AT_ONCE = 1024


class Shrink(NamedTuple):
    """How a dataset is shrunk."""

    encoding: str
    side: int  # the shorter one; 0 for a format with no pixels

    @classmethod
    def named(cls, name: str, medium: str = "image") -> "Shrink":
        """Returns the shrink that a name such as jpeg:256 stands for, or raises if the medium has no such format."""
        formats = TRAITS[medium].shrinks
        match = NAME.fullmatch(str(name))
        if match and match["format"] in formats:
            has_side = match["side"] is not None
            needs_side = match["format"] not in WITHOUT_SIDE
            if has_side == needs_side:
                return cls(ENCODINGS.get(match["format"], match["format"]), int(match["side"] or 0))
        examples = [format if format in WITHOUT_SIDE else f"{format}:256" for format in formats]
        if set(formats) <= set(WITHOUT_SIDE):
            raise UserError(f"{name!r} is not for {medium}, which takes {' or '.join(['none', *examples])}")
        raise UserError(f"{name!r} is neither 'none' nor a format and the shorter side, like {' or '.join(examples)}")

    def size_for(self, width: int, height: int) -> tuple[int, int]:
        """Returns the size that a picture is shrunk to. Nothing is enlarged."""
        scale = min(self.side / min(width, height), 1)
        return round(width * scale), round(height * scale)

    def pixels_of(self, sizes: Iterable[tuple[int, int]]) -> int:
        """Returns how many pixels pictures of these sizes have once they are shrunk."""
        return sum(math.prod(self.size_for(*size)) for size in sizes)

    def pixels_kept(self, sizes: list[tuple[int, int]]) -> float:
        """Returns the share of their pixels that pictures of these sizes keep."""
        return self.pixels_of(sizes) / sum(map(math.prod, sizes))


class ShrunkSample(NamedTuple):
    entry: Entry
    length: int
    unwritten: bytes  # what is left to put into a bundle


def shrink(dataset: Dataset, how: Shrink, folder: Path, require_room: Callable[[float], None] | None = None) -> Dataset:
    """Writes the shrunk copy into an empty folder, on every core. Ids and labels stay, and boxes are scaled.

    `require_room` is first called with the copy's likely size in bytes, and may raise.
    """
    medium = medium_of(dataset.medium)
    if require_room:
        require_room(medium.shrunk_bytes(dataset, how))

    def shrink_sample(original: Entry) -> ShrunkSample:
        encoded, (width, height), target = medium.shrunk(dataset, original, how)
        name = dataset.file_name(original.id)
        entry = Entry(original.id, name, False, content_hash(encoded), width, height, target)
        if dataset.traits.bundled:
            return ShrunkSample(entry, len(encoded), unwritten=encoded)
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(encoded)
        return ShrunkSample(entry, len(encoded), unwritten=b"")

    total_bytes = 0
    max_bytes = 0
    resize = False
    with ExitStack() as stack:
        manifest = stack.enter_context((folder / MANIFEST).open("w"))
        pool = stack.enter_context(ThreadPoolExecutor(cores()))
        bundle = stack.enter_context(closing(BundleWriter(folder))) if dataset.traits.bundled else None
        for entries in batched(dataset.entries(), lambda: SAMPLES_AT_ONCE):
            for sample in pool.map(shrink_sample, entries):
                if bundle:
                    bundle.append(sample.unwritten)
                manifest.write(sample.entry.line())
                total_bytes += sample.length
                max_bytes = max(max_bytes, sample.length)
                resize |= (sample.entry.width, sample.entry.height) != (dataset.size, dataset.size)
    return replace(
        dataset, folder=folder, total_bytes=total_bytes, max_bytes=max_bytes, resize=resize, encoding=how.encoding
    )
