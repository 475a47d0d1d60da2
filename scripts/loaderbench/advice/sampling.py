"""Sizing up a user's dataset without reading it, and linking a sample of it into a folder of its own."""

import json
import os
import random
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from loaderbench.advice.types import WholeFacts
from loaderbench.errors import UserError, unknown
from loaderbench.media.images import IMAGE_SUFFIXES
from loaderbench.model.serial import Json
from loaderbench.planning.paths import missing_path
from loaderbench.planning.sources import resolve_source
from loaderbench.portable.dataset import Source
from loaderbench.portable.listing import walk
from loaderbench.sources import coco as coco_source

FEWEST_SAMPLES = 2048
BATCHES_PER_WORKER = 16  # so that starting an epoch is a small part of it
MOST_BYTES = 1e9  # every loader gets a copy
WEIGHED = 10_000  # files whose sizes stand for all


@dataclass
class Whole:
    root: Path
    files: list[str]  # under the root, sorted by class
    split: str | None = None
    coco: Json | None = None

    def __post_init__(self) -> None:
        if not self.files:
            raise UserError(f"{self.root} has no images; expected <class>/<image>, or COCO's layout")
        some = [self.root / name for name in random.Random(0).sample(self.files, min(len(self.files), WEIGHED))]
        self.bytes = round(sum(path.stat().st_size for path in some if path.exists()) * len(self.files) / len(some))
        endings = Counter(path.suffix.lower() for path in some)
        self.encoding = "png" if 2 * endings[".png"] > len(some) else "jpeg"

    def facts(self) -> WholeFacts:
        return WholeFacts(str(self.root), len(self.files), self.bytes, self.encoding)

    def source(self, size: int) -> Source:
        entry = {"kind": "coco", "split": self.split} if self.split else {"kind": "folder"}
        located = resolve_source(entry | {"path": str(self.root), "size": size, "encoding": self.encoding})
        return replace(located.source, classes=located.classes)


def survey(root: Path, split: str | None) -> Whole:
    if not root.is_dir():
        raise UserError(missing_path("folder", root))
    named = sorted(path.stem.removeprefix("instances_") for path in root.glob("annotations/instances_*.json"))
    if not named:
        if split:
            raise UserError(f"--split is for a COCO folder, and {root} has no annotations/instances_*.json")
        resolve_source({"kind": "folder", "path": str(root)})  # which says what is wrong with its layout
        files = [name for name, hidden in walk(root) if not hidden and "/" in name]
        return Whole(root, [name for name in files if os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES])  # noqa: PTH122
    if split and split not in named:
        raise UserError(f"--split: {unknown('split', split, named)}")
    split = split or min(named, key=lambda name: (not (root / name).is_dir(), not name.startswith("train")))
    with coco_source.annotations(resolve_source({"kind": "coco", "path": str(root), "split": split}).source) as coco:
        coco = {key: list(coco[key]) for key in ("images", "annotations", "categories")}
        return Whole(root, [f"{split}/{image['file_name']}" for image in coco["images"]], split, coco)


def usual_size(whole: Whole, samples_per_turn: int) -> int:
    """`samples_per_turn` is a batch for each worker."""
    affordable = int(MOST_BYTES * len(whole.files) / max(whole.bytes, 1))
    return max(min(max(FEWEST_SAMPLES, BATCHES_PER_WORKER * samples_per_turn), affordable), 2 * samples_per_turn)


def link_sample(whole: Whole, size: int, folder: Path) -> Json:
    """Returns the sample's entry for a study."""
    chosen = sorted(random.Random(0).sample(range(len(whole.files)), min(size, len(whole.files))))
    for name in {whole.files[place] for place in chosen}:
        if not (link := Path(os.path.normpath(folder / name))).is_relative_to(folder):
            raise UserError(f"{whole.root}: the image {name!r} lies outside the folder")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(whole.root / name)
    entry = {"kind": "folder", "path": str(folder), "encoding": whole.encoding}
    if not whole.coco:
        return entry
    images = [whole.coco["images"][place] for place in chosen]
    ids = {image.get("id") for image in images}
    subset = {
        "images": images,
        "annotations": [each for each in whole.coco["annotations"] if each.get("image_id") in ids],
    }
    (folder / "annotations").mkdir()
    (folder / "annotations" / f"instances_{whole.split}.json").write_text(json.dumps(whole.coco | subset))
    return entry | {"kind": "coco", "split": whole.split}
