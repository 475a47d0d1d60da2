"""Reading a user's shards, Parquet files or S3 objects directly ("as is"), without converting them to a store.

A *pack* is a file that holds many samples: a tar shard or a Parquet file. The scan has recorded each sample's pack, row
and column. If the scan had to convert a sample, its converted copy in the dataset's folder is read instead.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from loaderkit.dataset import sharding
from loaderkit.dataset.manifest import PLACES, Dataset, Entry, Place, Target, image_name
from loaderkit.dataset.source import Source
from loaderkit.errors import UserError

if TYPE_CHECKING:  # planning needs no torch
    from loaderkit.feeding.request import Request

NOTE = "reads your files as they are, and each worker takes an equal stretch of them"

Rows = Iterable[tuple[str, Mapping[str, Any]]]  # each row's key, and its values by column
ReadPack = Callable[[str, str], Rows]  # takes a pack's URL and the wanted column, and returns the pack's rows


def can_read(reads: list[str], source: Source, packed: bool) -> bool:
    """Returns whether a loader can read the source directly. `reads` is the list of that name in its ABOUT.

    It is False for loose files on a local disk, which need no special support from a loader.
    """
    if not source.own.get("as_is", True):
        return False
    if packed:
        return source.kind in reads
    return source.remote and "files" in reads


def places(dataset: Dataset) -> Iterator[tuple[Entry, Place]]:
    """Yields each entry with its place in the user's data."""
    with (dataset.folder / PLACES).open() as lines:
        for entry, line in zip(dataset.entries(), lines, strict=True):
            yield entry, Place(*json.loads(line))


class Packs:
    """The shards or Parquet files that hold the samples which pass the filter."""

    def __init__(self, request: "Request") -> None:
        self.request = request
        lines_by_pack = defaultdict[str, list[str]](list)
        with request.filtering("stream predicate") if request.filter else nullcontext():
            for entry, place in places(request.dataset):
                if not request.filter or request.filter(entry.target):
                    row = [place.key, place.part, place.length, place.is_unchanged, entry.id, entry.target]
                    lines_by_pack[place.file].append(json.dumps(row))
        self.urls = [f"{request.store}/{pack}" for pack in lines_by_pack]
        self.counts = [len(lines) for lines in lines_by_pack.values()]
        # Each pack's rows are kept as one string, whose memory forked workers share. With many small objects, each
        # worker would end up with its own copy.
        self._samples_as_text = ["\n".join(lines) for lines in lines_by_pack.values()]
        self.steps = sharding.steps_in_stretches(request, self.counts)

    def samples(self, seed: int, read_pack: ReadPack) -> Iterator[tuple[int, bytes, Target]]:
        """Yields the id, the bytes and the target of each of this worker's samples."""
        for stretch in sharding.own_stretches(self.counts, seed, self.request.rank, self.request.ranks):
            yield from self._samples_in(stretch, read_pack)

    def _samples_in(self, stretch: sharding.Stretch, read_pack: ReadPack) -> Iterator[tuple[int, bytes, Target]]:
        url = self.urls[stretch.shard]
        lines = self._samples_as_text[stretch.shard].split("\n")
        expected = [json.loads(line) for line in lines[: stretch.stop]]
        column = expected[0][1]
        rows = iter(read_pack(url, column))
        for number, (key, part, length, is_unchanged, sample_id, target) in enumerate(expected):
            data = next((row[part] for row_key, row in rows if row_key == key and part in row), b"")
            if len(data) != length:
                raise UserError(f"{url} changed while it was being read; run it again")
            if number < stretch.start:
                continue
            if not is_unchanged:
                data = (self.request.dataset.folder / image_name(sample_id)).read_bytes()
            yield sample_id, data, target
