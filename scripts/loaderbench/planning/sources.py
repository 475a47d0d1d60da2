"""A study's dataset entry, resolved: its settings, its downloads, its identity and its likely size."""

import importlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote, urlsplit

from loaderbench.errors import UserError, unknown
from loaderbench.model.serial import Json, from_json
from loaderbench.planning.catalogue import ARCHIVES, COCO_CLASSES, Archive
from loaderbench.planning.identity import content_digest
from loaderbench.planning.paths import missing_path
from loaderbench.portable.dataset import Source

USUAL = {"task": "classification", "size": 224, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
LOCATIONS = ("url", "checksum", "annotations_url", "annotations_checksum")


def reader_of(kind: str) -> ModuleType:
    return importlib.import_module(f"loaderbench.sources.{kind}")


@dataclass
class Located:
    """Cheap to make. Only `contents` reads a user's images."""

    source: Source
    archives: dict[str, Archive] = field(default_factory=dict)

    @cached_property
    def classes(self) -> list[str]:
        return self.source.classes or reader_of(self.source.kind).classes(self.source)

    @cached_property
    def contents(self) -> tuple[object, int, float]:
        """What identifies the images, about how many there are, and about how many bytes they take."""
        source, reader = self.source, reader_of(self.source.kind)
        identity: object
        size: float
        if source.path:
            identity, count, size = content_digest(Path(source.path), lambda: reader.files(source))
        elif self.archives:
            identity = [archive.checksum for archive in self.archives.values()]
            count, size = self.archives["images"].images, self.archives["images"].bytes
        else:
            identity, count = None, source.samples or 0
            size = count * reader.likely_bytes(source)
        share = min((source.samples or count) / max(count, 1), 1)
        return identity, round(count * share), size * share


def resolve_source(entry: Json) -> Located:
    about = reader_of(kind := entry["kind"]).ABOUT
    settings = USUAL | about.get("defaults", {})
    settings |= about.get("by_task", {}).get((settings | entry)["task"], {}) | entry
    source = from_json(Source, settings | {"own": {key: entry[key] for key in about.get("own", {}) if key in entry}})
    if source.path:
        if located := [key for key in LOCATIONS if key in entry]:
            raise UserError(f"`path` and `{located[0]}` exclude each other")
        if not Path(source.path).is_dir():
            raise UserError(missing_path("folder", Path(source.path)))
        for path in (Path(source.path, name.format(split=source.split)) for name in about.get("needs", ())):
            if not path.exists():
                raise UserError(missing_path("file or folder", path) + " (set `split`)")
        # Annotations are slow to read, and only a filter needs their classes.
        return Located(source if "needs" in about else replace(source, classes=reader_of(kind).classes(source)))
    if kind == "coco":
        if source.split not in (official := ["train2017", "val2017"]):
            raise UserError(unknown("split", source.split, official))
        archives = {"images": _archive(ARCHIVES[f"coco {source.split}"], entry, "")}
        archives["annotations"] = _archive(ARCHIVES["coco annotations"], entry, "annotations_")
        return Located(replace(source, classes=COCO_CLASSES), archives)
    return Located(source, {"images": _archive(ARCHIVES[kind], entry, "")} if kind in ARCHIVES else {})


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
