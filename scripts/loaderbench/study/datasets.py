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
from loaderkit.dataset.manifest import Source
from loaderkit.files.trees import Tree, located, open_tree
from loaderkit.layouts.parts.looking import Likely, Reading
from loaderkit.media.image.depth import KINDS
from loaderkit.media.text.texts import TOKENIZER, tokenizer_file

USUAL = {"task": "classification", "size": 224, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
LOCATIONS = ("url", "checksum", "annotations_url", "annotations_checksum")
ONLY_FOR = {
    **dict.fromkeys(("task", "encoding", "holdout", "levels"), ("image",)),
    **dict.fromkeys(("tokenizer", "end_token", "window"), ("text",)),
    **dict.fromkeys(("frames", "stride"), ("video",)),
}


def reader_of(kind: str) -> ModuleType:
    return importlib.import_module(f"loaderkit.layouts.{kind}")


def kinds_of_files() -> list[str]:
    """Those that read a user's own."""
    return [kind for kind in shipped_layouts() if hasattr(reader_of(kind), "index")]


def readings_of(tree: Tree) -> list[Reading]:
    """The likeliest first."""
    found = (reading for kind in kinds_of_files() for reading in reader_of(kind).recognise(tree))
    return sorted(found, key=lambda reading: -reading.likely)


@dataclass
class Located:
    """Cheap to make. Only `classes` and `contents` look at a user's files."""

    source: Source
    archives: dict[str, Archive] = field(default_factory=dict)
    surveyed: list[Any] | None = None  # the count, the bytes and when, if the caller has just looked

    @property
    def packed(self) -> bool:
        return reader_of(self.source.kind).ABOUT.get("packed", False)

    @property
    def is_loose(self) -> bool:
        """Its images are local files, or become so before anything is measured."""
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
    def contents(self) -> tuple[object, int, float]:
        """What identifies the images, about how many there are, and about how many bytes they take."""
        source = self.source
        identity: object
        size: float
        if self.surveyed:
            return self.surveyed, self.surveyed[0], self.surveyed[1]
        if source.path:
            classes, count = list(self.index.classes), self.index.count
            # Shards are too large to read for this, and so is a bucket.
            files, size = (content_digest if self.is_loose else stamp_digest)(self.tree, self.index.files)
            identity = [classes, files]
            if not self.packed:  # then only the sample's files have been weighed
                return identity, min(source.samples or count, count), size
        elif self.archives:
            identity = [archive.checksum for archive in self.archives.values()]
            count, size = self.archives["images"].images, self.archives["images"].bytes
        else:
            identity, count = None, source.samples or 0
            size = count * reader_of(source.kind).likely_bytes(source)
        share = min((source.samples or count) / max(count, 1), 1)
        return identity, round(count * share), size * share


def require_own_layout(tree: Tree, source: Source) -> None:
    """Any layout has folders of images, so `kind: folder` would pass its labels over."""
    if source.kind != "folder" or "labels" in source.own:
        return
    if all(reading.likely >= Likely.PROBABLY for reading in reader_of("folder").recognise(tree)):
        return
    of_images = (each for each in readings_of(tree) if medium_of_entry(each.keys) == "image")
    if others := [(each.keys, each.text) for each in of_images if each.likely > Likely.FOR_WANT_OF_BETTER]:
        raise Unclear(f"{tree.root} has no class folders", [*others, ({"labels": "none"}, "the images alone")])


def medium_of_entry(entry: Json) -> str:
    return Source(entry.get("kind", ""), "", 0, [], [], own=entry).medium


def resolve_source(entry: Json) -> Located:
    about = reader_of(kind := entry["kind"]).ABOUT
    settings = USUAL | about.get("defaults", {})
    settings |= about.get("by_task", {}).get((settings | entry)["task"], {})
    settings |= about.get("by_medium", {}).get(medium := medium_of_entry(entry), {}) | entry
    for key in (key for key in entry if medium not in ONLY_FOR.get(key, [medium])):
        raise UserError(f"`{key}` is not for {medium}{'s' * (medium == 'image')}")
    settings["own"] = {key: entry[key] for key in about.get("own", {}) if key in entry}
    if "max_samples" in entry:
        if "samples" in entry:
            raise UserError("`samples` and `max_samples` exclude each other")
        settings |= {"samples": entry["max_samples"], "at_most": True}
    if levels := entry.get("levels"):
        if not levels[0] < levels[1]:
            raise UserError(f"`levels` is black and then white, so {levels[0]} must be less than {levels[1]}")
        settings["levels"] = dict.fromkeys(KINDS, levels)
    if "tokenizer" in entry:
        settings["own"]["tokenizer"] = _tokenizer(entry["tokenizer"])
    source = from_json(Source, settings)
    if source.path:
        if misplaced := [key for key in LOCATIONS if key in entry]:
            raise UserError(f"`path` and `{misplaced[0]}` exclude each other")
        if "file" in (source := existing(source)).own and "file" not in about["own"]:
            raise UserError(f"{entry['path']} is not a folder")
        return Located(source, surveyed=entry.get("surveyed"))
    if kind == "coco":
        if (split := source.split or "train2017") not in (official := ["train2017", "val2017"]):
            raise UserError(unknown("split", split, official))
        archives = {"images": _archive(ARCHIVES[f"coco {split}"], entry, "")}
        archives["annotations"] = _archive(ARCHIVES["coco annotations"], entry, "annotations_")
        return Located(replace(source, classes=COCO_CLASSES, split=split), archives)
    return Located(source, {"images": _archive(ARCHIVES[kind], entry, "")} if kind in ARCHIVES else {})


def names_a_file(tokenizer: str, folder: Path) -> bool:
    """And not one on the Hub."""
    return tokenizer.endswith(".json") or tokenizer[0] in "/~." or (folder / tokenizer / TOKENIZER).is_file()


def _tokenizer(typed: str) -> str:
    if not names_a_file(typed, Path()):
        if not re.fullmatch(r"[\w.-]+(/[\w.-]+)?", typed):
            raise UserError("`tokenizer` is a name on the Hugging Face Hub, such as gpt2, or a tokenizer.json")
        return typed
    if not (file := tokenizer_file(str(expanded(typed).absolute()))).is_file():
        raise UserError(missing_path("tokenizer", file))
    return str(file)


def existing(source: Source) -> Source:
    """With its path as a folder, and a `file` in it if it named one."""
    typed = source.path
    if "://" in typed and not re.match(r"s3://[\w.-]+(/|$)", typed):
        raise UserError("a dataset's path is on a disk, or is s3://bucket/prefix with no credentials in it")
    source = located(source, typed)
    if not source.remote and not (Path(source.path).is_dir() and (Path(typed).exists() or set("{*") & set(typed))):
        raise UserError(missing_path("folder" if Path(source.path) == Path(typed) else "file", Path(typed)))
    return source


def _archive(official: Archive, entry: Json, prefix: str) -> Archive:
    url = entry.get(f"{prefix}url") or official.url
    hexadecimal = (entry.get(f"{prefix}checksum") or official.checksum).rpartition(":")[2].lower()
    archive = replace(official, url=url, checksum=f"{'md5' if len(hexadecimal) == 32 else 'sha256'}:{hexadecimal}")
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
