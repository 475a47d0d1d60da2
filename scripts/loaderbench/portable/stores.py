"""Checking, shrinking and converting a user's data once, and again whenever a file of it changes."""

import fcntl
import hashlib
import json
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from types import ModuleType

from loaderbench.portable import files, mirroring
from loaderbench.portable.dataset import Dataset, Options, Source, UserError
from loaderbench.portable.importer import Importer, scan
from loaderbench.portable.medium import medium_of
from loaderbench.portable.s3 import access_to, explained_errors, listing_pages, split_url
from loaderbench.portable.shrinking import Shrink, shrink
from loaderbench.portable.trees import open_tree

FACTS = "facts.json"


class Store:
    """What is made from the source as it is now. Ranks that start together wait for the one that makes it."""

    def __init__(self, reader: ModuleType, source: Source, parent: Path) -> None:
        if source.is_whole_folder and parent.resolve().is_relative_to(source.path):
            raise UserError(
                f"{parent} would be written inside {source.path}, which is only read; set STORES to another folder"
            )
        self.source, self._reader = source, reader
        index = reader.index(tree := open_tree(source.path), source)
        self.split, self.splits = index.split, index.splits
        stamps = hashlib.sha256(repr((source, source.tokenizer_hash, index.classes)).encode())
        for module in sorted(Path(__file__).parent.glob("*.py")):
            stamps.update(module.read_bytes())
        for stamp in tree.stamps(index.files()):
            stamps.update(ascii(stamp).encode())
        which = (source.path, index.split, source.own.get("file"))
        versions = parent / hashlib.sha256(ascii(which).encode()).hexdigest()[:12]
        self.folder = versions / stamps.hexdigest()[:12]
        self.folder.mkdir(parents=True, exist_ok=True)
        (parent / ".gitignore").write_text("*\n")
        self._in_use = (self.folder / "in use").open("a+")
        fcntl.flock(self._in_use, fcntl.LOCK_SH)
        for outdated in (folder for folder in versions.iterdir() if folder != self.folder):
            with suppress(OSError), (outdated / "in use").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(outdated)

    @cached_property
    def dataset(self) -> Dataset:
        """With a local file for every image."""
        return self._checked("dataset", copies=True)

    @cached_property
    def listed(self) -> Dataset:
        """For a library that reads the user's shards or bucket as they are."""
        return self._checked("listed", copies=False)

    def _checked(self, name: str, copies: bool) -> Dataset:
        def fill(importer: Importer) -> list[str]:
            tree = open_tree(self.source.path)
            return importer.take_index(tree, self._reader.index(tree, importer.source))

        def check(folder: Path) -> Dataset:
            importer, classes = scan(self.source, lambda source: Importer(source, folder, copies), fill)
            return importer.finish(classes)

        which = f" ({self.split})" * bool(self.split)
        return self._dataset(name, check, f"Checking the {self.source.traits.noun}s in {self.source.path}{which}")

    def shrunk(self, how: Shrink) -> Dataset:
        def write(folder: Path) -> Dataset:
            needed = medium_of(self.source.medium).shrunk_bytes(self.dataset, how)
            if needed > (free := shutil.disk_usage(folder).free):
                raise UserError(
                    f"the shrunk copy needs about {needed / 1e9:,.1f} GB, and {folder} has {free / 1e9:,.1f} GB "
                    "free; set STORES to another disk"
                )
            return shrink(self.dataset, how, folder)

        saying = f"Shrinking {self.dataset.count:,} {self.source.traits.noun}s into {self.folder}"
        return self._dataset(f"shrunk-{how.encoding}-{how.side}", write, saying)

    def converted(self, dataset: Dataset, library: ModuleType, options: Options, bucket: str = "") -> str:
        """Empty for a library that reads local files where they lie. With `bucket`, a URL below that."""
        if not hasattr(library, "write"):
            if not bucket:
                return ""
            library, options = files, {"in_place": True}
        saying = f"Converting {dataset.count:,} {dataset.traits.noun}s into {self.folder}"
        # Two scripts may share this folder, each with its own library or images.
        made_of = hashlib.sha256(ascii((dataset.folder.name, options)).encode()).hexdigest()[:12]
        name = f"{library.__name__.rpartition('.')[2]}-{made_of}"
        store = self._once(name, lambda folder: library.write(dataset, folder, options), saying)
        return self._uploaded(store, f"{bucket}/{self.folder.name}-{name}") if bucket else str(store)

    def _uploaded(self, store: Path, url: str) -> str:
        """Again if it has been deleted there."""
        client = access_to(url).client()
        bucket, mark = split_url(f"{url}.done")
        with explained_errors(bucket), (self.folder / "upload.lock").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            if not next(listing_pages(client, bucket, mark)).get("Contents"):
                print(f"Uploading them to {url}", file=sys.stderr)
                mirroring.upload(client, store, url)
                client.put_object(Bucket=bucket, Key=mark, Body=b"")
        return url

    def _dataset(self, name: str, make: Callable[[Path], Dataset], saying: str) -> Dataset:
        def write(folder: Path) -> None:
            facts = json.dumps(asdict(make(folder)), default=str)
            (folder / FACTS).write_text(facts)

        folder = self._once(name, write, saying)
        facts = json.loads((folder / FACTS).read_text())
        return Dataset(**facts | {"folder": folder} | Dataset.lying_at(self.source.path))

    def _once(self, name: str, make: Callable[[Path], None], saying: str) -> Path:
        folder, done = self.folder / name, self.folder / f"{name}.done"
        with (self.folder / f"{name}.lock").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            if not (done.exists() and folder.exists()):
                print(saying, file=sys.stderr)
                done.unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)  # half of one, from a run that was killed
                folder.mkdir()
                make(folder)
                done.touch()
        return folder
