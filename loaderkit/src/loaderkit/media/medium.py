"""How a medium's samples are checked and shrunk."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

from loaderkit.dataset.manifest import Dataset, Entry, Options, Source, Target
from loaderkit.media.image.checking import Checked, check, scaled_target
from loaderkit.media.traits import TRAITS

if TYPE_CHECKING:
    from loaderkit.dataset.shrinking import Shrink

Shrunk = tuple[bytes, tuple[int, int], Target]  # a sample's bytes, size and target


class Medium:
    """Images. Each other medium's module has a subclass of the same name."""

    def start(self, source: Source, folder: Path) -> Options:
        """Before a dataset is written into that folder. Returns its `settings`."""
        return {}

    def check(self, file: str | bytes, stated_size: list[int] | None, source: Source) -> Checked | str:
        """Or why it is unreadable."""
        return check(file, stated_size, source)

    def shrunk(self, dataset: Dataset, entry: Entry, how: "Shrink") -> Shrunk:
        size = how.size_for(entry.width, entry.height)
        return how.apply(dataset.read(entry)), size, scaled_target(entry, size)

    def shrunk_bytes(self, dataset: Dataset, how: "Shrink") -> float:
        """Roughly."""
        return how.likely_bytes((entry.width, entry.height) for entry in dataset.entries())


def medium_of(name: str) -> Medium:
    """Imports the medium only now, as each needs libraries of its own."""
    module = importlib.import_module(f".{TRAITS[name].module}", __package__)
    return getattr(module, "Medium", Medium)()
