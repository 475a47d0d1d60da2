"""Images in one folder per class."""

from collections.abc import Iterator
from pathlib import Path

from loaderbench.media.images import looks_like_image
from loaderbench.portable.dataset import Source, UserError
from loaderbench.portable.importer import Importer
from loaderbench.portable.listing import subfolders, walk

ABOUT = {"keys": ["path", "skip_unreadable", "encoding", "holdout"], "required": ["path"]}

SPLITS = ("train", "training", "val", "valid", "validation", "test", "testing")


def classes(source: Source) -> list[str]:
    """In the order of their labels."""
    root = Path(source.path)
    names = [name for name in subfolders(root) if any(not hidden for _, hidden in walk(root, f"{name}/"))]
    if not names:
        raise UserError(f"{root} has no class folders with files in them; expected the layout <class>/<image>")
    if all(name.lower() in SPLITS and subfolders(root / name) for name in names):
        train = next((name for name in names if name.lower().startswith("train")), names[0])
        raise UserError(f"{root} holds splits, not classes; did you mean {root / train}?")
    return names


def files(source: Source) -> Iterator[str]:
    """All whose change makes it another dataset."""
    return (name for name, hidden in walk(Path(source.path)) if not hidden)


def build(source: Source, importer: Importer) -> list[str]:
    root, images = Path(source.path), []
    for name, hidden in walk(root):
        importer.progress()
        if hidden:
            importer.tally["passed over: hidden"] += 1
        elif not looks_like_image(root / name):
            importer.tally["passed over: not an image"] += 1
        elif "/" not in name:
            importer.tally["passed over: outside the class folders"] += 1
        else:
            images.append(name)
    if not images:
        raise UserError(f"{root} has no images in class folders; expected the layout <class>/<image>")

    labels = {name: label for label, name in enumerate(classes(source))}
    chosen = ((name, root / name, labels[name.partition("/")[0]]) for name in source.subset(images))
    for name, picture, label in importer.load(chosen):
        importer.add(picture, {"label": label}, name)
    return list(labels)
