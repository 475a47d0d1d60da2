"""The training split of fast.ai's Imagenette, from its archive."""

import tarfile
from collections.abc import Iterator
from pathlib import PurePosixPath

from loaderkit.dataset.index import Sample
from loaderkit.dataset.manifest import Source, UserError
from loaderkit.dataset.scanning import Importer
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
    classes = source.classes
    with tarfile.open(source.archives["images"]) as archive:
        members = []
        for member in archive:
            importer.progress()
            path = PurePosixPath(member.name)
            in_class = path.parent.parent.name == "train" and path.parent.name in classes
            if member.isfile() and in_class and not is_hidden(path.name):
                members.append((member, classes.index(path.parent.name)))
        if not members:
            raise UserError(f"{source.archives['images']} has no train/<class>/ images; is it Imagenette?")

        def images() -> Iterator[Sample]:
            # In the archive's own order, as seeking backwards in gzip starts over.
            for member, label in source.subset(members):
                if file := archive.extractfile(member):
                    yield Sample(member.name, {"label": label}, file.read())

        importer.take(images())
    return classes
