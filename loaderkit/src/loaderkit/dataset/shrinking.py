"""A copy of a dataset that is much quicker to load: smaller pictures, which changes them, or text as tokens."""

import io
import math
import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from PIL import Image

from loaderkit.dataset.manifest import MANIFEST, Dataset, Entry, UserError, content_hash
from loaderkit.files.bundle import BundleWriter
from loaderkit.media.image.images import encode
from loaderkit.media.medium import medium_of
from loaderkit.media.traits import TRAITS

QUALITY = 90
ENCODINGS = {"raw": "ppm"}  # a PPM file is its pixels, behind a line that gives their size
BYTES_PER_PIXEL = {"jpeg": 0.4, "ppm": 3}  # the first is a photo's, roughly

SomeDataset = TypeVar("SomeDataset", bound=Dataset)


class Shrink(NamedTuple):
    encoding: str
    side: int  # the shorter one

    @classmethod
    def named(cls, name: str, medium: str = "image") -> "Shrink":
        """Such as jpeg:256."""
        formats, found = TRAITS[medium].shrinks, re.fullmatch(r"(tokens)|(jpeg|raw|h264):([1-9][0-9]{0,4})", str(name))
        if not (found and (kind := found[1] or found[2]) in formats):
            if medium == "image":
                hint = "is neither 'none' nor a format and the shorter side, like jpeg:256 or raw:256"
            else:
                others = (each if each == "tokens" else f"{each}:256" for each in formats)
                hint = f"is not for {medium}, which takes {' or '.join(['none', *others])}"
            raise UserError(f"{name!r} {hint}")
        return cls(ENCODINGS.get(kind, kind), int(found[3] or 0))

    def size_for(self, width: int, height: int) -> tuple[int, int]:
        """Nothing is enlarged."""
        scale = min(self.side / min(width, height), 1)
        return round(width * scale), round(height * scale)

    def pixels_of(self, sizes: Iterable[tuple[int, int]]) -> int:
        return sum(math.prod(self.size_for(*size)) for size in sizes)

    def pixels_kept(self, sizes: list[tuple[int, int]]) -> float:
        return self.pixels_of(sizes) / sum(map(math.prod, sizes))

    def likely_bytes(self, sizes: Iterable[tuple[int, int]]) -> float:
        return self.pixels_of(sizes) * BYTES_PER_PIXEL[self.encoding]

    def apply(self, encoded: bytes) -> bytes:
        image = Image.open(io.BytesIO(encoded))
        size = self.size_for(*image.size)
        if size == image.size and self.encoding == "jpeg" and image.format in ("JPEG", "MPO"):
            return encoded  # encoding it again would only lose more
        small = image.resize(size, Image.Resampling.BICUBIC, _draft(image, size))
        small.info.clear()
        return encode(small, self.encoding, quality=QUALITY).encoded


def _draft(image: Image.Image, size: tuple[int, int]) -> tuple[float, float, float, float] | None:
    """Has a JPEG decoded at no less than twice the size, which looks the same. Gives the region that it then fills."""
    drafted = image.draft("RGB", (2 * size[0], 2 * size[1]))
    return drafted[1] if drafted else None


def shrink(dataset: SomeDataset, how: Shrink, folder: Path) -> SomeDataset:
    """Writes the copy into an empty folder, on every core. Ids and labels stay, and boxes are scaled."""
    medium = medium_of(dataset.medium)

    def write(entry: Entry) -> tuple[Entry, int, bytes]:
        """Returns the new entry, its length, and what is left to put into a bundle."""
        encoded, size, target = medium.shrunk(dataset, entry, how)
        shrunk = Entry(entry.id, dataset.file_name(entry.id), False, content_hash(encoded), *size, target)
        if dataset.traits.bundled:
            return shrunk, len(encoded), encoded
        path = folder / shrunk.file
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(encoded)
        return shrunk, len(encoded), b""

    entries, total_bytes, max_bytes, resize = dataset.entries(), 0, 0, False
    with ExitStack() as stack:
        manifest = stack.enter_context((folder / MANIFEST).open("w"))
        pool = stack.enter_context(ThreadPoolExecutor(len(os.sched_getaffinity(0))))
        bundle = stack.enter_context(closing(BundleWriter(folder))) if dataset.traits.bundled else None
        while some := list(islice(entries, 1024)):
            for entry, length, unwritten in pool.map(write, some):
                if bundle:
                    bundle.append(unwritten)
                manifest.write(entry.line())
                total_bytes, max_bytes = total_bytes + length, max(max_bytes, length)
                resize |= (entry.width, entry.height) != (dataset.size, dataset.size)
    return replace(
        dataset, folder=folder, total_bytes=total_bytes, max_bytes=max_bytes, resize=resize, encoding=how.encoding
    )
