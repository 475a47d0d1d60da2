"""The layout `imagenette`: the training split of fast.ai's Imagenette, from its archive."""

import tarfile
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from loaderkit.dataset.index import Sample
from loaderkit.dataset.scanning import Importer
from loaderkit.dataset.source import Source
from loaderkit.errors import UserError
from loaderkit.files.trees import is_hidden

ABOUT = {
    "keys": ["url", "checksum", "skip_unreadable", "holdout"],
    "defaults": {
        "classes": [
            *("n01440764", "n02102040", "n02979186", "n03000684", "n03028079"),
            *("n03394916", "n03417042", "n03425413", "n03445777", "n03888257"),
        ]
    },
}


def build(source: Source, importer: Importer) -> list[str]:
    """Imports the training images from the downloaded archive, and returns the classes."""
    with tarfile.open(source.archives["images"]) as archive:
        labelled_members = []
        for member in archive:
            importer.progress()
            path = PurePosixPath(member.name)
            is_in_a_class = path.parent.parent.name == "train" and path.parent.name in source.classes
            if member.isfile() and is_in_a_class and not is_hidden(path.name):
                labelled_members.append((member, source.classes.index(path.parent.name)))
        if not labelled_members:
            raise UserError(f"{source.archives['images']} has no train/<class>/ images; is it Imagenette?")
        importer.take(_read_samples(archive, source.subset(labelled_members)))
    return source.classes


def _read_samples(archive: tarfile.TarFile, members: Iterable[tuple[tarfile.TarInfo, int]]) -> Iterator[Sample]:
    """Yields a sample for each member and its label. They must be in the archive's order, as gzip can't seek back."""
    for member, label in members:
        file = archive.extractfile(member)
        if file:
            yield Sample(member.name, {"label": label}, file.read())
