"""What each medium does for its samples: checking, loading and shrinking them."""

import importlib
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loaderkit.dataset.index import Sample
from loaderkit.dataset.manifest import Dataset, Entry, Target
from loaderkit.dataset.source import Options, Source
from loaderkit.media.checked import Checked, Content, Loaded
from loaderkit.media.traits import TRAITS

if TYPE_CHECKING:
    from loaderkit.dataset.shrinking import Shrink

Shrunk = tuple[bytes, tuple[int, int], Target]  # a sample's bytes, size and target


class Oddities:
    """Collects facts that need many samples, such as the range of 16-bit pixels. This base class collects none."""

    def note(self, sample: Sample, content: Content, tally: Counter[str]) -> Target:
        """Takes note of a readable sample, and returns its target as it is to be stored."""
        return sample.target

    def levels(self) -> dict[str, list[float]]:
        """Returns the values of black and white that pixels of more than 8 bits were scaled by."""
        return {}

    def finish(self) -> Options:
        """Is called once all samples are noted. Returns further `settings` for the dataset."""
        return {}

    def settled(self, source: Source) -> Source:
        """Returns the source with common settings if its samples were converted inconsistently, for another scan."""
        return source

    def warnings(self) -> list[str]:
        return []


class Medium:
    """The base of the class `Medium` in each medium's module.

    The methods that check take a file's path or its bytes, and return a text with the reason if it is unreadable.
    """

    can_defer_check = False  # its files can be listed without decoding them, and checked when they are first read
    converts_when_read = False  # `load` converts a file quickly enough that a loader needs no converted copy

    def start(self, source: Source, folder: Path) -> Options:
        """Is called before a dataset is written into `folder`. Returns the dataset's `settings`."""
        return {}

    def oddities(self) -> Oddities:
        """Returns a new collector for one scan."""
        return Oddities()

    def check(self, file: str | bytes, stated_size: list[int] | None, source: Source) -> Checked | str:
        """Decodes a sample, and converts it if decoders would disagree on it."""
        raise NotImplementedError

    def check_in_place(self, file: str | bytes, stated_size: list[int] | None, source: Source) -> Checked | str:
        """Decodes a sample, but makes no converted copy if a loader can do without."""
        return self.check(file, stated_size, source)

    def check_header(self, file: str | bytes, stated_size: list[int] | None, source: Source) -> Checked | str:
        """Reads no more of a sample than a manifest needs."""
        return self.check_in_place(file, stated_size, source)

    def presume(self, sample: Sample) -> Content | None:
        """Returns what a sample is taken to hold if a manifest needs nothing from its file, or else None."""
        return None

    def can_load(self, file_format: str) -> bool:
        """Returns whether this Python has what `load` needs for a file of that format."""
        return True

    def load(self, file: Any, target: Target, size: tuple[int, int], dataset: Dataset, decode: bool = False) -> Loaded:
        """Prepares a sample for a transform as a loader reads it, or raises `Unreadable`.

        `size` is the one in the manifest. Without `decode`, damage that would make the transform fail may go unnoticed.
        """
        return Loaded(file, is_plain=True)

    def plain_bytes(self, data: bytes, entry: Entry, dataset: Dataset) -> bytes:
        """Returns the bytes that `check` would have kept of a sample that was only listed, or raises `Unreadable`."""
        return self.load(data, entry.target, (entry.width, entry.height), dataset, decode=True).source

    def options_of_state(self, state: Any) -> Options:
        """Returns the options with which a feed must be built to go on from this state of an earlier feed."""
        return {}

    def shrunk(self, dataset: Dataset, entry: Entry, how: "Shrink") -> Shrunk:
        """Returns a sample's shrunk form."""
        raise NotImplementedError

    def shrunk_bytes(self, dataset: Dataset, how: "Shrink") -> float:
        """Returns roughly how large the dataset's shrunk copy will be."""
        raise NotImplementedError


def medium_of(name: str) -> Medium:
    """Returns a new medium of that name. Its module is imported only now, as each needs libraries of its own."""
    return importlib.import_module(f".{TRAITS[name].module}", __package__).Medium()
