"""A study's dataset entry, resolved: its settings, its downloads, its identity and its likely size."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from loaderbench.errors import UserError, unknown
from loaderbench.listing import class_folders, walk
from loaderbench.planning.catalogue import ARCHIVES, COCO_CLASSES, IMAGENET, KINDS
from loaderbench.planning.identity import content_digest
from loaderbench.planning.study import missing_path
from loaderbench.records import Json

NOISE_BYTES_PER_PIXEL = 0.62  # as a JPEG at Pillow's default quality
SPLITS = ("train", "training", "val", "valid", "validation", "test", "testing")
LOCATIONS = ("url", "checksum", "annotations_url", "annotations_checksum")


@dataclass
class Source:
    """Cheap to make. Only `contents` reads a user's images."""

    settings: Json
    archives: dict[str, Json] = field(default_factory=dict)

    @property
    def path(self) -> Path | None:
        return Path(self.settings["path"]) if self.settings.get("path") else None

    @cached_property
    def classes(self) -> list[str]:
        if self.settings["kind"] != "coco":
            return self.settings["classes"]
        if not self.path:
            return COCO_CLASSES
        annotations = self.path / _annotations_name(self.settings)
        try:
            # Keeping only what is asked for keeps the memory small.
            wanted = {"categories", "name"}
            coco = json.loads(
                annotations.read_bytes(), object_hook=lambda item: {k: item[k] for k in wanted & item.keys()}
            )
            return [str(category["name"]) for category in coco["categories"]]
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{annotations} is not in COCO's format: {error!r}") from None

    @cached_property
    def contents(self) -> tuple[object, int, float]:
        """What identifies the images, about how many there are, and about how many bytes they take."""
        settings = self.settings
        identity: object
        if self.path:
            identity, count, size = content_digest(self.path, self._files)
        elif self.archives:
            identity = [archive["checksum"] for archive in self.archives.values()]
            count, size = self.archives["images"]["images"], self.archives["images"]["bytes"]
        else:
            pixels = settings["size"] ** 2 * (9 if settings["task"] == "detection" or settings.get("varied") else 1)
            pixels *= 5 if settings.get("encoding") == "png" else 1
            identity, count = None, settings["samples"]
            size = count * (600 + NOISE_BYTES_PER_PIXEL * pixels)
        share = min((settings["samples"] or count) / max(count, 1), 1)
        return identity, round(count * share), size * share

    def _files(self) -> Iterator[str]:
        coco = self.settings["kind"] == "coco"
        if coco:
            yield _annotations_name(self.settings)
        prefix = f"{self.settings['split']}/" if coco else ""
        yield from (name for name, hidden in walk(Path(self.settings["path"]), prefix) if not hidden)


def resolve_source(entry: Json) -> Source:
    kind = entry["kind"]
    settings = KINDS[kind] | {key: value for key, value in entry.items() if key not in LOCATIONS}
    if kind == "random" and settings["task"] == "detection":
        settings |= {"size": entry.get("size", 64), **IMAGENET}
    source = Source(settings)
    if source.path:
        if located := [key for key in LOCATIONS if key in entry]:
            raise UserError(f"`path` and `{located[0]}` exclude each other")
        _check_folder(source.path, settings)
    elif kind == "coco":
        split, official = settings["split"], ["train2017", "val2017"]
        if split not in official:
            raise UserError(unknown("split", split, official))
        source.archives["images"] = _archive(ARCHIVES[f"coco {split}"], entry, "")
        source.archives["annotations"] = _archive(ARCHIVES["coco annotations"], entry, "annotations_")
    elif kind != "random":
        source.archives["images"] = _archive(ARCHIVES[kind], entry, "")
    return source


def _annotations_name(settings: Json) -> str:
    return f"annotations/instances_{settings['split']}.json"


def _check_folder(path: Path, settings: Json) -> None:
    if not path.is_dir():
        raise UserError(missing_path("folder", path))
    if settings["kind"] == "coco":
        if not (path / settings["split"]).is_dir():
            raise UserError(missing_path("folder", path / settings["split"]) + " (set `split`)")
        if not (path / _annotations_name(settings)).is_file():
            raise UserError(missing_path("file", path / _annotations_name(settings)))
        return
    settings["classes"] = [
        name for name in class_folders(path) if any(not hidden for _, hidden in walk(path, f"{name}/"))
    ]
    splits = [name for name in settings["classes"] if name.lower() in SPLITS and class_folders(path / name)]
    if splits and splits == settings["classes"]:
        train = next((name for name in splits if name.lower().startswith("train")), splits[0])
        raise UserError(f"{path} holds splits, not classes; did you mean {path / train}?")
    if not settings["classes"]:
        raise UserError(f"{path} has no class folders with files in them; expected the layout <class>/<image>")


def _archive(official: Json, entry: Json, prefix: str) -> Json:
    url = entry.get(f"{prefix}url") or official["url"]
    hexadecimal = (entry.get(f"{prefix}checksum") or official["checksum"]).rpartition(":")[2].lower()
    archive = official | {"url": url, "checksum": f"{'md5' if len(hexadecimal) == 32 else 'sha256'}:{hexadecimal}"}
    parts = urlsplit(url)
    if "://" in url and parts.scheme != "file":
        if parts.scheme not in ("http", "https", "ftp"):
            raise UserError(f"`{prefix}url` must be http, https, ftp or a local file, not {parts.scheme}")
        if "@" in parts.netloc:
            raise UserError(f"`{prefix}url` holds a password; put it in ~/.netrc instead")
        return archive | {"local": None}
    local = Path(unquote(parts.path) if "://" in url else url)
    if not local.is_file():
        raise UserError(missing_path("archive", local))
    return archive | {"local": str(local), "bytes": local.stat().st_size}
