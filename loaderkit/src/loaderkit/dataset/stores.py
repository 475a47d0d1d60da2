"""Listing, checking, shrinking and converting a user's data once, and again whenever a file of it changes.

A store's folder is STORES/<source and settings>/<version of the data>. It has a folder for each thing that was made.

Those things are the scanned dataset, its shrunk copies, and its conversions to libraries' formats. A new *version*
starts whenever the user's files or the scanning code change. STORES is the folder that an export's load_data.py sets.
"""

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

from loaderkit.dataset import loose_files
from loaderkit.dataset.class_names import spelt_alike
from loaderkit.dataset.faults import FaultLog, SharedNotes
from loaderkit.dataset.fingerprint import fingerprint
from loaderkit.dataset.index import Index
from loaderkit.dataset.left_out import LeftOut
from loaderkit.dataset.listing import Lister
from loaderkit.dataset.manifest import Dataset
from loaderkit.dataset.scanning import Importer, scan_files
from loaderkit.dataset.shrinking import Shrink, shrink
from loaderkit.dataset.source import Options, Source
from loaderkit.dataset.spot_checks import check_before_start
from loaderkit.errors import UserError
from loaderkit.files.s3 import access_to, explained_errors, listing_pages, split_url
from loaderkit.files.s3_upload import upload
from loaderkit.files.trees import Tree, open_tree
from loaderkit.media.medium import medium_of

FACTS = "facts.json"
LEFT_OUT = "left-out.json"
REMARKS = "remarks.jsonl"
IN_USE = "in use"  # each process that uses a version holds a shared lock on this file
MANY_GONE = 0.1  # if more than this fraction of an earlier version's samples is gone, warn and keep that version
MOST_GONE = 0.5  # if more than this fraction is gone, raise an error
CANNOT_WRITE = (errno.EROFS, errno.EACCES, errno.ENOSPC, errno.EDQUOT)
DIGEST_LENGTH = 12


class Store:
    """The datasets and conversions of the source's current version. One rank makes each while the others wait."""

    def __init__(self, reader: ModuleType, source: Source, parent: Path, max_unreadable: float | None = None) -> None:
        """Lists the source with `reader`, its module of layouts/. Nothing is written until a dataset is asked for."""
        if source.is_whole_folder and parent.resolve().is_relative_to(source.path):
            raise UserError(
                f"{parent} would be written inside {source.path}, which is only read; set STORES to another folder"
            )
        self.source = source
        self._reader = reader
        self._parent = parent
        self._max_unreadable = max_unreadable
        self._medium = medium_of(source.medium)
        self._fuller: list[Path] = []  # earlier versions that had much more of the data
        self._unchecked: dict[bool, Dataset] = {}  # the results of `unchecked`, by its argument `copies`
        self.split = self._index.split
        self.splits = self._index.splits
        # Identifies the path and split, and stays the same when the files change.
        self.name = _digest(source.path, self.split, source.own.get("file"))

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
        """The folder for this version of the data. No other process deletes it while this store is in use."""
        source = self.source
        code = fingerprint(sys.modules[__name__], self._reader, sys.modules[type(self._medium).__module__])
        settings = (source.kind, source.task, source.encoding, source.levels, source.own, source.tokenizer_hash)
        # The version also names the store in a bucket, so it covers all that tells two stores apart.
        version = hashlib.sha256(ascii((self.name, settings, code, self._index.classes)).encode())
        for stamp in self._tree.stamps(self._index.files()):
            version.update(ascii(stamp).encode())
        del self._index, self._tree  # a large table's index would stay in memory
        # Two loaders may read one split with different settings, and neither outdates the other.
        folder = self._parent / _digest(self.name, settings) / version.hexdigest()[:DIGEST_LENGTH]
        with self.writing():
            folder.mkdir(parents=True, exist_ok=True)
            if not (self._parent / ".gitignore").exists():
                (self._parent / ".gitignore").write_text("*\n")
            self._in_use = (folder / IN_USE).open("a+")
        fcntl.flock(self._in_use, fcntl.LOCK_SH)
        return folder

    def delete_outdated(self) -> None:
        """Deletes earlier versions that no process uses. Call it once this version has proved good."""
        versions = {path for path in self.folder.parent.iterdir() if path.is_dir()}
        for outdated in versions - {self.folder, *self._fuller}:
            with suppress(OSError), (outdated / IN_USE).open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(outdated)

    @cached_property
    def dataset(self) -> Dataset:
        """The dataset with every sample checked, and a local copy of each that is no local file."""
        return self._scanned("dataset", Importer, copies=True)

    @cached_property
    def listed(self) -> Dataset:
        """The dataset with every sample checked, for a library that reads the user's shards or bucket as they are."""
        return self._scanned("listed", Importer, copies=False)

    def unchecked(self, copies: bool = True) -> Dataset:
        """Returns the dataset for FileDataset, with as little of it read beforehand as its layout and medium allow.

        Without `copies`, a bucket's files are to be read from the bucket.
        """
        if copies not in self._unchecked:
            self._unchecked[copies] = self._open_unchecked(copies)
        return self._unchecked[copies]

    def _open_unchecked(self, copies: bool) -> Dataset:
        is_downloaded = self.source.remote and copies
        is_packed = self._reader.ABOUT.get("packed", False)
        has_loose_files = not is_packed and not self.source.traits.bundled
        if has_loose_files and self._medium.can_defer_check and not is_downloaded:
            dataset = self._scanned("unchecked", Lister, copies=False)
        else:  # every sample has to be read anyway
            dataset = self.dataset if copies else self.listed
        if not has_loose_files:
            return dataset
        log = FaultLog(
            source=self.source,
            left_out=_read_left_out(dataset.folder / LEFT_OUT),
            max_unreadable=self._max_unreadable,
            # This log is shared by all versions, as a file stays unreadable when other files are added.
            unreadable=SharedNotes(self.folder.parent / f"unreadable-{dataset.folder.name}.jsonl"),
            remarks=SharedNotes(dataset.folder / REMARKS),
        )
        with self.writing():
            check_before_start(dataset, log, in_bucket=self.source.remote and not copies)
            log.say()
        return replace(dataset, faults=log)

    def _scanned(self, name: str, importer_class: type[Importer], copies: bool) -> Dataset:
        """Returns the dataset in the folder of that name, and says what it leaves out. Raises if that is too much."""

        def write(folder: Path) -> Dataset:
            importer, classes = scan_files(
                self._reader, self.source, lambda source: importer_class(source, folder, copies)
            )
            dataset = importer.finish(classes)
            # A scan that fails isn't kept, as a disk may come back with none of its files changed.
            importer.left_out().require_little(self.source, self._max_unreadable)
            partial = folder / f"{LEFT_OUT}.partial"  # other processes may look at the file at any time
            partial.write_text(json.dumps(asdict(importer.left_out())))
            partial.replace(folder / LEFT_OUT)
            return dataset

        doing = "Listing" if importer_class is Lister else "Checking"
        which = f" ({self.split})" if self.split else ""
        dataset = self._dataset(name, write, f"{doing} the {self.source.traits.noun}s in {self.source.path}{which}")
        left_out = _read_left_out(dataset.folder / LEFT_OUT)
        left_out.require_little(self.source, self._max_unreadable)
        self._compare_with_earlier(left_out)
        left_out.say(self.source)
        return dataset

    def _compare_with_earlier(self, now: LeftOut) -> None:
        """Warns or raises if an earlier version had many more samples. Deleted files leave no other trace."""
        for file in sorted(self.folder.parent.glob(f"*/*/{LEFT_OUT}")):
            version = file.parents[1]
            try:
                earlier = _read_left_out(file)
            except FileNotFoundError:  # another rank has just deleted it
                continue
            share, loss = now.loss_since(earlier, self.source)
            remedy = f"If that is meant, delete the earlier store, {version}"
            if share > max(MOST_GONE, self._max_unreadable or 0):
                raise UserError(f"{loss}. Restore them. {remedy}")
            if share > MANY_GONE and version not in self._fuller:
                print(f"Warning: {loss}. {remedy}.", file=sys.stderr)
                self._fuller.append(version)

    def shrunk(self, how: Shrink) -> Dataset:
        """Returns a shrunk copy of the dataset."""

        def require_room(needed: float) -> None:
            free = shutil.disk_usage(self.folder).free
            if needed > free:
                raise UserError(
                    f"the shrunk copy needs about {needed / 1e9:,.1f} GB, and {self.folder} has {free / 1e9:,.1f} GB "
                    "free; set STORES to another disk"
                )

        return self._dataset(
            f"shrunk-{how.encoding}-{how.side}",
            lambda folder: shrink(self.dataset, how, folder, require_room),
            f"Shrinking {self.dataset.count:,} {self.source.traits.noun}s into {self.folder}",
        )

    def converted(self, dataset: Dataset, library: ModuleType, options: Options, bucket: str | None = None) -> str:
        """Converts the dataset to the library's format, and returns that store's path, or its URL below `bucket`.

        Returns an empty text for a library that reads local files where they lie.
        """
        if not hasattr(library, "write"):
            if not bucket:
                return ""
            library = loose_files
            options = {"links": True}
        # Two scripts may share this folder, each with its own library or samples.
        made_of = _digest(dataset.folder.name, options, fingerprint(library))
        name = f"{library.__name__.rpartition('.')[2]}-{made_of}"
        message = f"Converting {dataset.count:,} {dataset.traits.noun}s into {self.folder}"
        store = self._once(name, lambda folder: library.write(dataset, folder, options), message)
        if not bucket:
            return str(store)
        url = f"{bucket}/{self.folder.name}-{name}"
        self._upload_once(store, url)
        return url

    def _upload_once(self, store: Path, url: str) -> None:
        """Uploads a converted store, unless the bucket has all of it already."""
        client = access_to(url).client()
        bucket, mark = split_url(f"{url}.done")
        with explained_errors(bucket), (self.folder / "upload.lock").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            if not next(listing_pages(client, bucket, mark)).get("Contents"):
                print(f"Uploading them to {url}", file=sys.stderr)
                upload(client, store, url)
                client.put_object(Bucket=bucket, Key=mark, Body=b"")

    def _dataset(self, name: str, make: Callable[[Path], Dataset], message: str) -> Dataset:
        """Returns the dataset in the folder of that name, which `make` writes if it isn't there yet."""

        def write(folder: Path) -> None:
            facts = make(folder).facts()
            (folder / FACTS).write_text(json.dumps(facts))

        folder = self._once(name, write, message)
        stored = Dataset.from_facts(folder, self.source.path, json.loads((folder / FACTS).read_text()))
        # Only the transform uses size, mean and std, so the stored dataset stays valid when they change.
        size = self.source.size
        resize = stored.resize
        if size != stored.size:
            resize = any((entry.width, entry.height) != (size, size) for entry in stored.entries())
        classes = spelt_alike(stored.classes)
        return replace(stored, size=size, resize=resize, mean=self.source.mean, std=self.source.std, classes=classes)

    def _once(self, name: str, make: Callable[[Path], None], message: str) -> Path:
        """Returns the folder of that name. If it isn't complete, one process prints the message and has it made."""
        folder = self.folder / name
        done = self.folder / f"{name}.done"
        with self.writing(), (self.folder / f"{name}.lock").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            if done.exists() and folder.exists():
                return folder
            print(message, file=sys.stderr)
            done.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)  # a run that was killed may have left half of one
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
        """Turns an OSError from a read-only, forbidden or full disk into a UserError that says what to do."""
        try:
            yield
        except OSError as error:
            if error.errno not in CANNOT_WRITE:
                raise
            where = error.filename or self._parent
            raise UserError(f"cannot write {where} ({error.strerror}); set STORES to another folder") from None


def _read_left_out(file: Path) -> LeftOut:
    return LeftOut(**json.loads(file.read_text()))


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:DIGEST_LENGTH]
