"""Checking a source's images, and writing their manifest."""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from PIL import UnidentifiedImageError

from loaderbench.media.images import UNREADABLE, Picture, to_rgb
from loaderbench.portable.dataset import Dataset, Entry, Item, Source, Target, UserError, content_hash, image_name


class Importer:
    """Takes images one at a time, and keeps only totals."""

    def __init__(self, source: Source, folder: Path, manifest: TextIO) -> None:
        self.source, self.folder, self.manifest = source, folder, manifest
        self.count = self.total_bytes = self.max_bytes = 0
        self.resize = False
        self.tally: Counter[str] = Counter()  # what was passed over, dropped or kept
        self.converted: Counter[str] = Counter()
        self.unreadable: list[str] = []

    def progress(self) -> None:
        """Called for every file, for whoever watches for a hang."""

    def load(
        self, images: Iterable[tuple[str, Path | bytes, Item]], turn_upright: bool = True
    ) -> Iterator[tuple[str, Picture, Item]]:
        """Those of (name, file, anything) that can be read."""

        def check(file: Path | bytes) -> Picture | str:
            try:
                return to_rgb(
                    file if isinstance(file, bytes) else file.read_bytes(), self.source.encoding, turn_upright
                )
            except UnidentifiedImageError:
                return "not in a known image format"
            except UNREADABLE as error:
                return str(getattr(error, "strerror", None) or error)

        images = iter(images)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            while some := list(islice(images, 128)):
                for (name, _, item), picture in zip(some, pool.map(check, [each[1] for each in some]), strict=True):
                    self.progress()
                    if isinstance(picture, str):
                        self.unreadable.append(f"{name} ({picture})")
                    else:
                        yield name, picture, item

    def add(self, picture: Picture, target: Target, name: str = "") -> None:
        """An image with a name in the user's folder stays there if it is unchanged. Any other is written out."""
        stays = bool(name) and not picture.converted_from and name.isprintable()  # some libraries need UTF-8
        if picture.converted_from:
            self.converted[picture.converted_from] += 1
        if not stays:
            name = image_name(self.count)
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_bytes(picture.encoded)
        entry = Entry(self.count, name, stays, content_hash(picture.encoded), *picture.size, target)
        self.manifest.write(json.dumps(asdict(entry)) + "\n")
        self.count += 1
        self.total_bytes += len(picture.encoded)
        self.max_bytes = max(self.max_bytes, len(picture.encoded))
        self.resize |= picture.size != (self.source.size, self.source.size)

    def finish(self, classes: list[str]) -> Dataset:
        source, listed = self.source, "; ".join(self.unreadable)
        if listed and not source.skip_unreadable:
            raise UserError(
                f"{len(self.unreadable)} unreadable image(s): {listed}. "
                "Set `skip_unreadable: true` on the dataset to leave them out"
            )
        if listed:
            print(f"Left out as unreadable: {listed}", file=sys.stderr)
        if not self.count:
            raise UserError("the dataset has no readable image")
        facts: dict[str, Any] = {key: getattr(source, key) for key in ("task", "size", "mean", "std", "encoding")}
        facts |= {key: getattr(self, key) for key in ("folder", "count", "total_bytes", "max_bytes", "resize")}
        return Dataset(source=Path(source.path) if source.path else None, classes=classes, **facts)
