"""Opening some of a dataset's samples for a few seconds, and checking them as a study would."""

import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from loaderbench.inspect.decoders import make_importable
from loaderkit.dataset.index import Sample
from loaderkit.dataset.scanning import Importer, scan
from loaderkit.dataset.source import Source
from loaderkit.files.trees import Tree, suffix_of
from loaderkit.media.checked import UNKNOWN_SIZE, Checked, Content
from loaderkit.media.long_files import LongFiles
from loaderkit.media.medium import Medium

MOST_OPENED = 512
MOST_OPENED_IN_A_BUCKET = 64
OPENING_S = 3  # no further sample is opened after this time, provided that the medium's `fewest_opened` have been
MOST_FETCHED_BYTES = 200e6


class WithoutDecoder(Medium):
    """Stands in for a medium whose decoder could not be installed. It tells a file's format by its name."""

    def check(self, file: str | bytes, stated_size: list[int] | None, source: Source) -> Checked | str:
        name = "" if isinstance(file, bytes) else file
        length = len(file) if isinstance(file, bytes) else 0
        content = Content(b"", UNKNOWN_SIZE, format=suffix_of(name)[1:].upper())
        return Checked(content, hash="", length=length, original_length=length)


class Opened(Importer):
    """An importer that stores no sample, and only keeps what the check found of each."""

    def __init__(self, source: Source, folder: Path) -> None:
        super().__init__(source, folder)
        self.readable: list[Checked] = []
        if isinstance(self.medium, LongFiles):
            self.medium.only_glances = True
        if not make_importable(source.medium):
            self.medium = WithoutDecoder()
            self.warnings.append("no file was opened, as their decoder could not be installed")

    def keep(self, sample: Sample, checked: Checked) -> None:
        without_bytes = checked.content._replace(encoded=b"")
        self.readable.append(checked._replace(content=without_bytes, facts=sample.target))
        self.boxes += len(sample.target.get("boxes", ()))


def open_some(samples: list[Sample], tree: Tree, source: Source) -> Opened:
    """Checks as many of the first samples as a quick look has time for."""

    def fill(importer: Opened) -> list[str]:
        importer.take(_for_a_while(samples, tree, source), tree)
        return []  # `scan` expects the class names, but the survey has those from the listing

    with tempfile.TemporaryDirectory() as folder:
        return scan(source, lambda source: Opened(source, Path(folder)), fill)[0]


def _for_a_while(samples: list[Sample], tree: Tree, source: Source) -> Iterator[Sample]:
    deadline = time.monotonic() + OPENING_S
    fetched_bytes = 0
    # A sample inside a shard (`pack`) can be opened only if the listing kept its bytes.
    openable = (sample for sample in samples if sample.data is not None or not sample.pack)
    most = MOST_OPENED_IN_A_BUCKET if tree.remote else MOST_OPENED
    for count, sample in enumerate(islice(openable, most)):
        out_of_time = count >= source.traits.fewest_opened and time.monotonic() > deadline
        if out_of_time or fetched_bytes > MOST_FETCHED_BYTES:
            return
        if tree.remote and source.traits.long_files:  # these are fetched whole, and many at once
            fetched_bytes += tree.size(sample.name)
        yield sample
