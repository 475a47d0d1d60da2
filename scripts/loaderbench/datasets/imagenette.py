"""The training split of fast.ai's Imagenette, from its archive."""

import tarfile
from collections.abc import Iterator
from pathlib import PurePosixPath

from loaderbench.errors import UserError
from loaderbench.heartbeat import beat
from loaderbench.images import ImageImporter, seeded_subset
from loaderbench.listing import is_hidden
from loaderbench.manifest import ManifestWriter, Target
from loaderbench.records import Json


def build(settings: Json, writer: ManifestWriter) -> list[str]:
    classes = settings["classes"]
    with tarfile.open(settings["archives"]["images"]) as archive:
        members = []
        for member in archive:
            beat()
            path = PurePosixPath(member.name)
            in_class = path.parent.parent.name == "train" and path.parent.name in classes
            if member.isfile() and in_class and not is_hidden(path.name):
                members.append((member, classes.index(path.parent.name)))
        if not members:
            raise UserError(f"{settings['archives']['images']} has no train/<class>/ images; is it Imagenette?")

        def images() -> Iterator[tuple[str, bytes, Target]]:
            # In the archive's own order, as seeking backwards in gzip starts over.
            for member, label in seeded_subset(members, settings["samples"], settings["seed"]):
                if file := archive.extractfile(member):
                    yield member.name, file.read(), {"label": label}

        importer = ImageImporter(writer)
        importer.add_all(images())
    importer.finish(settings["skip_unreadable"])
    return classes
