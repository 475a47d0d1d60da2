"""Reading a user's shards, Parquet files or objects as they are, with no store.

The scan has noted where each image lies. One that it had to convert is read from its converted copy instead.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from loaderkit.dataset import sharding
from loaderkit.dataset.manifest import PLACES, Dataset, Entry, Source, Target, UserError, image_name

if TYPE_CHECKING:  # planning needs no torch
    from loaderkit.feeding.request import Request

NOTE = "reads your files as they are, and each worker takes an equal stretch of them"

ReadPack = Callable[[str, str], Iterable[tuple[str, Mapping[str, Any]]]]  # from a file and a column to its keyed rows


def can_read(reads: list[str], source: Source, packed: bool) -> bool:
    """`reads` is the loader's. Loose files on a disk are every loader's way to read a store, and don't count."""
    return source.own.get("as_is", True) and (source.kind in reads if packed else source.remote and "files" in reads)


def places(dataset: Dataset) -> Iterator[tuple[Entry, list[Any]]]:
    """Each entry with its file, its key and column there, its length, and whether it is unchanged."""
    with (dataset.folder / PLACES).open() as lines:
        yield from zip(dataset.entries(), map(json.loads, lines), strict=True)


class Packs:
    """The files that hold the samples which pass the filter."""

    def __init__(self, request: "Request") -> None:
        self.request, rows = request, defaultdict[str, list[str]](list)
        with request.filtering("stream predicate") if request.filter else nullcontext():
            for entry, (pack, *place) in places(request.dataset):
                if not request.filter or request.filter(entry.target):
                    rows[pack].append(json.dumps([*place, entry.id, entry.target]))
        self.urls, self.counts = [f"{request.store}/{pack}" for pack in rows], list(map(len, rows.values()))
        self._rows = ["\n".join(own) for own in rows.values()]  # as text, which forked workers don't each copy
        self.steps = sharding.steps_in_stretches(request, self.counts)

    def samples(self, seed: int, read_pack: ReadPack) -> Iterator[tuple[int, bytes, Target]]:
        """This worker's, as ids, bytes and targets."""
        for number, start, stop in sharding.own_stretches(self.counts, seed, self.request.rank, self.request.ranks):
            url, wanted = self.urls[number], list(map(json.loads, self._rows[number].split("\n")[:stop]))
            rows = iter(read_pack(url, wanted[0][1]))
            for place, (key, part, length, unchanged, sample_id, target) in enumerate(wanted):
                data = next((row[part] for found, row in rows if found == key and part in row), b"")
                if len(data) != length:
                    raise UserError(f"{url} changed while it was being read; run it again")
                if place >= start:
                    converted = None if unchanged else self.request.dataset.folder / image_name(sample_id)
                    yield sample_id, converted.read_bytes() if converted else data, target
