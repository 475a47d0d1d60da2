"""A study's dataset entry, resolved: its settings, its downloads, its identity and its likely size."""

import importlib
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from loaderbench.errors import UserError, unknown
from loaderbench.locations import shipped_layouts
from loaderbench.schema.serial import Json, from_json
from loaderbench.study.contents import content_digest, stamp_digest
from loaderbench.study.downloads import ARCHIVES, COCO_CLASSES, Archive
from loaderbench.study.paths import expanded, missing_path
from loaderkit.dataset.index import Index, Unclear
from loaderkit.dataset.source import Source
from loaderkit.files.trees import Tree, located, open_tree
from loaderkit.layouts.common.recognition import Likely, Reading
from loaderkit.media.image.depth import KINDS
from loaderkit.media.text.texts import TOKENIZER, tokenizer_file
from loaderkit.media.traits import TRAITS

# The defaults for a dataset's settings, which its layout may override.
USUAL = {"task": "classification", "size": 224, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
MD5_DIGITS = 32
LOCATIONS = ("url", "checksum", "annotations_url", "annotations_checksum")
# The keys that only some media take.
ONLY_FOR = {
    **dict.fromkeys(("task", "encoding", "holdout", "levels"), ("image",)),
    **dict.fromkeys(("tokenizer", "end_token", "window"), ("text",)),
    **dict.fromkeys(("frames", "stride"), ("video",)),
}


def reader_of(kind: str) -> ModuleType:
    """Returns the module of a layout."""
    return importlib.import_module(f"loaderkit.layouts.{kind}")


def kinds_of_files() -> list[str]:
    """Returns the layouts that read a user's own files, and not generated or downloaded ones."""
    return [kind for kind in shipped_layouts() if hasattr(reader_of(kind), "index")]


def readings_of(tree: Tree) -> list[Reading]:
    """Returns the ways in which these files could be read as a dataset, the likeliest first."""
    readings = []
    for kind in kinds_of_files():
        readings += reader_of(kind).recognise(tree)
    return sorted(readings, key=lambda reading: -reading.likely)


@dataclass(frozen=True)
class Contents:
    """What identifies a dataset's samples, about how many there are, and about how many bytes they take."""

    identity: object
    count: int
    bytes: float


@dataclass
class Located:
    """A dataset of a study, with the place of its files or archives.

    Making one is cheap: the user's files are not listed until `index`, `classes` or `contents` is used.
    """

    source: Source
    archives: dict[str, Archive] = field(default_factory=dict)
    # [sample count, bytes, time] from `advise`, which has just listed the files, so that planning needn't list them
    # again.
    surveyed: list[Any] | None = None

    @property
    def packed(self) -> bool:
        return reader_of(self.source.kind).ABOUT.get("packed", False)

    @property
    def is_loose(self) -> bool:
        """Whether its samples are local files, or become so before anything is measured."""
        return not (self.packed or self.source.remote)

    @cached_property
    def tree(self) -> Tree:
        return open_tree(self.source.path)

    @cached_property
    def index(self) -> Index:
        require_own_layout(self.tree, self.source)
        return reader_of(self.source.kind).index(self.tree, self.source)

    @cached_property
    def classes(self) -> list[str]:
        return self.source.classes or self.index.all_classes()

    @cached_property
    def contents(self) -> Contents:
        source = self.source
        if self.surveyed:
            count, size, _ = self.surveyed
            return Contents(self.surveyed, count, size)
        if source.path:
            return self._contents_of_files()
        if self.archives:
            checksums = [archive.checksum for archive in self.archives.values()]
            images = self.archives["images"]
            return self._sample_of(Contents(checksums, images.images, images.bytes))
        count = source.samples or 0
        return self._sample_of(Contents(None, count, count * reader_of(source.kind).likely_bytes(source)))

    def _contents_of_files(self) -> Contents:
        classes = list(self.index.classes)
        count = self.index.count
        # Reading all shards, or all of a bucket, would take too long. So their digest covers only the files' names,
        # sizes and times.
        take_digest = content_digest if self.is_loose else stamp_digest
        files = take_digest(self.tree, self.index.files)
        identity = [classes, files.digest]
        if self.packed:
            return self._sample_of(Contents(identity, count, files.bytes))
        return Contents(identity, min(self.source.samples or count, count), files.bytes)  # only those were weighed

    def _sample_of(self, whole: Contents) -> Contents:
        """Returns the part of the whole that the entry's `samples` takes."""
        share = min((self.source.samples or whole.count) / max(whole.count, 1), 1)
        return Contents(whole.identity, round(whole.count * share), whole.bytes * share)


def require_own_layout(tree: Tree, source: Source) -> None:
    """Raises if a dataset with `kind: folder` is really in another layout.

    Other layouts keep images in folders too, but there the folders' names are not the class labels.
    """
    if source.kind != "folder" or "labels" in source.own:
        return
    if all(reading.likely >= Likely.PROBABLY for reading in reader_of("folder").recognise(tree)):
        return
    others = []
    for reading in readings_of(tree):
        if TRAITS[medium_of_entry(reading.keys)].is_still and reading.likely > Likely.FOR_WANT_OF_BETTER:
            others.append((reading.keys, reading.text))
    if others:
        raise Unclear(f"{tree.root} has no class folders", [*others, ({"labels": "none"}, "the images alone")])


def medium_of_entry(entry: Json) -> str:
    """Returns the medium of a dataset's entry, which needn't have been checked."""
    return Source(entry.get("kind", ""), "", 0, [], [], own=entry).medium


def resolve_source(entry: Json) -> Located:
    """Returns the dataset that a study's entry describes. Raises if its keys don't fit or its path is not there."""
    kind = entry["kind"]
    source = from_json(Source, _settings_of(entry))
    if source.path:
        for key in LOCATIONS:
            if key in entry:
                raise UserError(f"`path` and `{key}` exclude each other")
        source = existing(source)
        if "file" in source.own and "file" not in reader_of(kind).ABOUT["own"]:
            raise UserError(f"{entry['path']} is not a folder")
        return Located(source, surveyed=entry.get("surveyed"))
    if kind == "coco":
        return _official_coco(source, entry)
    if kind in ARCHIVES:
        return Located(source, {"images": _archive(ARCHIVES[kind], entry, prefix="")})
    return Located(source)


def _settings_of(entry: Json) -> Json:
    """Returns the fields of a Source: the entry's keys on top of the defaults for its layout, task and medium."""
    about = reader_of(entry["kind"]).ABOUT
    medium = medium_of_entry(entry)
    for key in entry:
        if key in ONLY_FOR and medium not in ONLY_FOR[key]:
            raise UserError(f"`{key}` is not for {TRAITS[medium].plural}")
    settings = USUAL | about.get("defaults", {})
    task = entry.get("task", settings["task"])
    settings |= about.get("by_task", {}).get(task, {})
    settings |= about.get("by_medium", {}).get(medium, {})
    settings |= entry
    settings["own"] = {key: entry[key] for key in about.get("own", {}) if key in entry}
    if "max_samples" in entry:
        if "samples" in entry:
            raise UserError("`samples` and `max_samples` exclude each other")
        settings |= {"samples": entry["max_samples"], "at_most": True}
    if entry.get("levels"):
        black, white = entry["levels"]
        if not black < white:
            raise UserError(f"`levels` is black and then white, so {black} must be less than {white}")
        settings["levels"] = dict.fromkeys(KINDS, entry["levels"])
    if "tokenizer" in entry:
        settings["own"]["tokenizer"] = _tokenizer(entry["tokenizer"])
    return settings


def _official_coco(source: Source, entry: Json) -> Located:
    splits = ["train2017", "val2017"]
    split = source.split or splits[0]
    if split not in splits:
        raise UserError(unknown("split", split, splits))
    archives = {
        "images": _archive(ARCHIVES[f"coco {split}"], entry, prefix=""),
        "annotations": _archive(ARCHIVES["coco annotations"], entry, prefix="annotations_"),
    }
    return Located(replace(source, classes=COCO_CLASSES, split=split), archives)


def names_a_file(tokenizer: str, folder: Path) -> bool:
    """Whether a dataset's `tokenizer` is a path, and not a name on the Hugging Face Hub."""
    return tokenizer.endswith(".json") or tokenizer[0] in "/~." or (folder / tokenizer / TOKENIZER).is_file()


def _tokenizer(typed: str) -> str:
    """Returns a tokenizer's name on the Hub, or the absolute path of its file."""
    if not names_a_file(typed, Path()):
        if not re.fullmatch(r"[\w.-]+(/[\w.-]+)?", typed):
            raise UserError("`tokenizer` is a name on the Hugging Face Hub, such as gpt2, or a tokenizer.json")
        return typed
    file = tokenizer_file(str(expanded(typed).absolute()))
    if not file.is_file():
        raise UserError(missing_path("tokenizer", file))
    return str(file)


def existing(source: Source) -> Source:
    """Returns the source with its path as a folder, and a `file` in it if it named one. Raises if it is not there."""
    typed = source.path
    if "://" in typed and not re.match(r"s3://[\w.-]+(/|$)", typed):
        raise UserError("a dataset's path is on a disk, or is s3://bucket/prefix with no credentials in it")
    source = located(source, typed)
    if source.remote:
        return source
    is_pattern = "{" in typed or "*" in typed
    if not (Path(source.path).is_dir() and (is_pattern or Path(typed).exists())):
        noun = "folder" if Path(source.path) == Path(typed) else "file"
        raise UserError(missing_path(noun, Path(typed)))
    return source


def _archive(official: Archive, entry: Json, prefix: str) -> Archive:
    """Returns the official archive, with the URL and the checksum that the entry gives under keys with this prefix."""
    url = entry.get(f"{prefix}url") or official.url
    hexadecimal = (entry.get(f"{prefix}checksum") or official.checksum).rpartition(":")[2].lower()
    algorithm = "md5" if len(hexadecimal) == MD5_DIGITS else "sha256"
    archive = replace(official, url=url, checksum=f"{algorithm}:{hexadecimal}")
    parts = urlsplit(url)
    if "://" in url and parts.scheme != "file":
        if parts.scheme not in ("http", "https", "ftp"):
            raise UserError(f"`{prefix}url` must be http, https, ftp or a local file, not {parts.scheme}")
        if "@" in parts.netloc:
            raise UserError(f"`{prefix}url` holds a password; put it in ~/.netrc instead")
        return archive
    local = Path(unquote(parts.path) if "://" in url else url)
    if not local.is_file():
        raise UserError(missing_path("archive", local))
    return replace(archive, local=str(local), bytes=local.stat().st_size)
