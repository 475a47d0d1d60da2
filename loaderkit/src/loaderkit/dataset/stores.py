"""Checking, shrinking and converting a user's data once, and again whenever a file of it changes."""

import errno
import fcntl
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType

from loaderkit.dataset import loose_files as files
from loaderkit.dataset.class_names import spelt_alike
from loaderkit.dataset.fingerprint import fingerprint
from loaderkit.dataset.index import Index
from loaderkit.dataset.left_out import LeftOut
from loaderkit.dataset.manifest import Dataset, Options, Source, UserError
from loaderkit.dataset.scanning import Importer, scan
from loaderkit.dataset.shrinking import Shrink, shrink
from loaderkit.files import s3_upload as mirroring
from loaderkit.files.s3 import access_to, explained_errors, listing_pages, split_url
from loaderkit.files.trees import Tree, open_tree
from loaderkit.media.medium import medium_of

FACTS = "facts.json"
LEFT_OUT = "left-out.json"
IN_USE = "in use"
MANY_GONE = 0.1  # of an earlier store's samples: that is said at every start, and the store is kept
MOST_GONE = 0.5  # it stops
CANNOT_WRITE = (errno.EROFS, errno.EACCES, errno.ENOSPC, errno.EDQUOT)


class Store:
    """What is made from the source as it is now. Ranks that start together wait for the one that makes it."""

    def __init__(self, reader: ModuleType, source: Source, parent: Path, max_unreadable: float | None = None) -> None:
        """Lists the source. Nothing is written until a dataset is asked for."""
        if source.is_whole_folder and parent.resolve().is_relative_to(source.path):
            raise UserError(
                f"{parent} would be written inside {source.path}, which is only read; set STORES to another folder"
            )
        self.source = source
        self._reader = reader
        self._parent = parent
        self._max_unreadable = max_unreadable
        self._fuller: list[Path] = []  # earlier versions that had much more of the data
        self.split = self._index.split
        self.splits = self._index.splits
        self.name = _digest(source.path, self.split, source.own.get("file"))  # the same whatever the files hold

    @cached_property
    def _tree(self) -> Tree:
        return open_tree(self.source.path)

    @cached_property
    def _index(self) -> Index:
        return self._reader.index(self._tree, self.source)

    def common_folder(self) -> str:
        """Returns the deepest folder that holds all the files, or an empty text if that is the root."""
        folders = (name.rpartition("/")[0] for name in self._index.files())
        common = next(folders, "")
        for folder in folders:
            if not common:
                break
            if folder != common:
                common = os.path.commonpath([common, folder])
        return common

    def listed_classes(self) -> list[str]:
        """Returns the classes, or none if only reading every sample would show them."""
        return [] if self._index.learns_classes else spelt_alike(self._index.classes)

    @cached_property
    def folder(self) -> Path:
        """Of this version of the data. No other process deletes it while this store is in use."""
        source = self.source
        code = fingerprint(sys.modules[__name__], self._reader, sys.modules[type(medium_of(source.medium)).__module__])
        settings = (source.kind, source.task, source.encoding, source.levels, source.own, source.tokenizer_hash)
        # It also names the store in a bucket, so it covers all that tells two stores apart.
        version = hashlib.sha256(ascii((self.name, settings, code, self._index.classes)).encode())
        for stamp in self._tree.stamps(self._index.files()):
            version.update(ascii(stamp).encode())
        del self._index, self._tree  # a large table's would stay in memory
        # Two loaders may read one split with different settings, and neither outdates the other.
        folder = self._parent / _digest(self.name, settings) / version.hexdigest()[:12]
        with self.writing():
            folder.mkdir(parents=True, exist_ok=True)
            if not (self._parent / ".gitignore").exists():
                (self._parent / ".gitignore").write_text("*\n")
            self._in_use = (folder / IN_USE).open("a+")
        fcntl.flock(self._in_use, fcntl.LOCK_SH)
        return folder

    def delete_outdated(self) -> None:
        """Deletes earlier versions that no process uses. Call it once this one has proved good."""
        for outdated in set(self.folder.parent.iterdir()) - {self.folder, *self._fuller}:
            with suppress(OSError), (outdated / IN_USE).open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(outdated)

    @cached_property
    def dataset(self) -> Dataset:
        """With a local copy of every sample that is no local file."""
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
            dataset = importer.finish(classes)
            # A check that fails isn't kept, as a disk may come back with none of its files changed.
            importer.left_out().require_little(self.source, self._max_unreadable)
            partial = folder / f"{LEFT_OUT}.partial"  # other processes may look at it at any time
            partial.write_text(json.dumps(asdict(importer.left_out())))
            partial.replace(folder / LEFT_OUT)
            return dataset

        which = f" ({self.split})" if self.split else ""
        dataset = self._dataset(name, check, f"Checking the {self.source.traits.noun}s in {self.source.path}{which}")
        left_out = LeftOut(**json.loads((dataset.folder / LEFT_OUT).read_text()))
        left_out.require_little(self.source, self._max_unreadable)
        self._compare_with_earlier(left_out)
        left_out.say(self.source)
        return dataset

    def _compare_with_earlier(self, now: LeftOut) -> None:
        """Files that are simply gone leave no trace but the store that was made of them."""
        for file in sorted(self.folder.parent.glob(f"*/*/{LEFT_OUT}")):
            version = file.parents[1]
            with suppress(FileNotFoundError):  # another rank has just deleted it
                share, said = now.loss_since(LeftOut(**json.loads(file.read_text())), self.source)
                remedy = f"If that is meant, delete the earlier store, {version}"
                if share > max(MOST_GONE, self._max_unreadable or 0):
                    raise UserError(f"{said}. Restore them. {remedy}")
                if share > MANY_GONE and version not in self._fuller:
                    print(f"Warning: {said}. {remedy}.", file=sys.stderr)
                    self._fuller.append(version)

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
        made_of = _digest(dataset.folder.name, options, fingerprint(library))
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
            facts = json.dumps(make(folder).facts())
            (folder / FACTS).write_text(facts)

        folder = self._once(name, write, saying)
        facts = json.loads((folder / FACTS).read_text())
        stored = Dataset.from_facts(folder, self.source.path, facts)
        # These settings are only the transform's, so the store holds whatever they are.
        size = self.source.size
        resize = stored.resize
        if size != stored.size:
            resize = any((entry.width, entry.height) != (size, size) for entry in stored.entries())
        classes = spelt_alike(stored.classes)
        return replace(stored, size=size, resize=resize, mean=self.source.mean, std=self.source.std, classes=classes)

    def _once(self, name: str, make: Callable[[Path], None], saying: str) -> Path:
        folder, done = self.folder / name, self.folder / f"{name}.done"
        with self.writing(), (self.folder / f"{name}.lock").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            if not (done.exists() and folder.exists()):
                print(saying, file=sys.stderr)
                done.unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)  # half of one, from a run that was killed
                folder.mkdir()
                try:
                    make(folder)
                except Exception:
                    shutil.rmtree(folder, ignore_errors=True)
                    raise
                done.touch()
        return folder

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Explains why the stores' folder can't be written."""
        try:
            yield
        except OSError as error:
            if error.errno not in CANNOT_WRITE:
                raise
            where = error.filename or self._parent
            raise UserError(f"cannot write {where} ({error.strerror}); set STORES to another folder") from None


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:12]
