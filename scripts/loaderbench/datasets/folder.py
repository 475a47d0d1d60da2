"""A user's own images, one folder per class."""

from pathlib import Path

from loaderbench.errors import UserError
from loaderbench.heartbeat import beat
from loaderbench.images import ImageImporter, looks_like_image, seeded_subset
from loaderbench.listing import walk
from loaderbench.manifest import ManifestWriter
from loaderbench.records import Json


def build(settings: Json, writer: ManifestWriter) -> list[str]:
    root = Path(settings["path"])
    files = []
    for name, hidden in walk(root):
        beat()
        if hidden:
            writer.tally["passed over: hidden"] += 1
        elif not looks_like_image(root / name):
            writer.tally["passed over: not an image"] += 1
        elif "/" not in name:
            writer.tally["passed over: outside the class folders"] += 1
        else:
            files.append(name)
    if not files:
        raise UserError(f"{root} has no images in class folders; expected the layout <class>/<image>")

    labels = {name: label for label, name in enumerate(settings["classes"])}
    importer = ImageImporter(writer, encoding=settings.get("encoding", "jpeg"))
    chosen = seeded_subset(files, settings["samples"], settings["seed"])
    importer.add_all((name, root / name, {"label": labels[name.partition("/")[0]]}) for name in chosen)
    importer.finish(settings["skip_unreadable"])
    return settings["classes"]
