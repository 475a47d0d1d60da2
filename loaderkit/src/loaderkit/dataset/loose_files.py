"""Loose files: writing a store of numbered files with an index, and reading files as a map-style dataset.

`FileDataset` reads either such a store or the user's own files. Where the scan converted a sample to a form that all
decoders read alike, the user's file is the *original*, and the converted file in the dataset's folder is the *copy*.
"""

import errno
import json
import os
import random
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loaderkit.dataset.as_is import places
from loaderkit.dataset.manifest import IMAGES_IN_A_FOLDER, Dataset, Entries, Entry, Target
from loaderkit.dataset.reading import SampleReader
from loaderkit.dataset.source import Options
from loaderkit.errors import Unreadable, UserError
from loaderkit.files.bundle import read_bundled
from loaderkit.media.medium import medium_of
from loaderkit.parallel import in_processes

if TYPE_CHECKING:  # writing needs no torch
    from loaderkit.feeding.request import Request

INDEX = "index.jsonl"
IN_PLACE = "in-place"  # a folder in a store of links. It tells FileDataset to read the user's own files.

# Downloading a small S3 object is nearly all latency, so it takes many parallel downloads to use the bandwidth.
DOWNLOADS_PER_WORKER = 32
DOWNLOAD_BYTES_PER_WORKER = 64_000_000
DOWNLOADS_PER_PROCESS = 128

# These errors mean that the process or system ran out of resources, so the file is not recorded as unreadable.
NO_FAULT_OF_A_FILE = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
MOST_SUBSTITUTES_TRIED = 1000

Listed = list[tuple[int, Target]]  # each sample's place in the store, and its target
Fetched = tuple[int, Any]  # a sample's index, with its bytes, its path, or why it is unreadable


def write(dataset: Dataset, store: Path, options: Options) -> None:
    """Writes the dataset as numbered files with an index.

    With the option `links` the files are only links to the dataset's. `in_place` makes links too, for a library that
    takes a list of files, and has FileDataset read the user's own files as an export does.
    """
    makes_links = (options.get("links") or options.get("in_place")) and not dataset.traits.bundled

    def write_folder(entries: Entries) -> str:
        """Writes one folder of the store, and returns its lines of the index."""
        (store / dataset.file_name(entries[0].id)).parent.mkdir()
        lines = []
        for entry, encoded in dataset.samples(entries):
            path = f"{store}/{dataset.file_name(entry.id)}"
            if makes_links:
                Path(path).symlink_to(dataset.path(entry).resolve())
            else:
                with open(path, "wb") as file:  # noqa: PTH123  (pathlib is slower)
                    file.write(encoded)
            lines.append(json.dumps(entry.target) + "\n")
        return "".join(lines)

    with in_processes(write_folder, dataset.writers) as run, (store / INDEX).open("w") as index:
        index.writelines(run(dataset.indexed().in_parts(IMAGES_IN_A_FOLDER)))
    if makes_links and options.get("in_place"):
        _link_originals(dataset, store / IN_PLACE)


def _link_originals(dataset: Dataset, folder: Path) -> None:
    """Links the originals of converted samples, so that warming or evicting the store's page cache covers them too."""
    folder.mkdir()
    if dataset.source:
        for original in dataset.originals():
            (folder / str(original.id)).symlink_to((dataset.source / original.file).resolve())


def write_index(store: Path, entries: Iterable[Entry]) -> None:
    """Writes the index alone, for a format that can't list its targets without reading every sample."""
    with (store / INDEX).open("w") as index:
        index.writelines(json.dumps(entry.target) + "\n" for entry in entries)


def parse_index(index: bytes) -> list[Target]:
    """Returns each sample's target, in the store's order."""
    return [json.loads(line) for line in index.splitlines()]


def list_files(request: "Request") -> Listed:
    """Returns the place in the store and the target of each sample that passes the filter."""
    if request.store and not request.as_is:
        listed = list(enumerate(parse_index(request.read_file(INDEX))))
    else:
        listed = [(entry.id, entry.target) for entry in request.dataset.entries()]
    if request.filter:
        with request.filtering("index list"):
            listed = [(place, target) for place, target in listed if request.filter(target)]
    return listed


def paths_of(request: "Request", listed: Listed) -> list[str]:
    """Returns the path or URL of each listed sample, in a form that every decoder reads alike."""
    dataset = request.dataset
    if request.store and not request.as_is:
        return [f"{request.store}/{dataset.file_name(place)}" for place, _ in listed]
    locations = _locations(dataset, request.store if request.as_is else None)
    return [locations[place] for place, _ in listed]


def original_locations(dataset: Dataset, in_bucket: bool) -> list[str]:
    """Returns the path or URL that FileDataset reads for each sample, where it reads the user's own files."""
    bucket = dataset.origin if in_bucket else None
    locations = _locations(dataset, bucket)
    for sample_id, location in _originals(dataset, bucket).items():
        locations[sample_id] = location
    return locations


def _locations(dataset: Dataset, bucket: str | None) -> list[str]:
    """Returns each sample's path. If `bucket` is the user's S3 URL, samples without a converted copy get a URL."""
    if bucket is None:
        return [dataset.location(entry) for entry in dataset.entries()]
    return [
        f"{bucket}/{place.file}" if place.is_unchanged else dataset.location(entry) for entry, place in places(dataset)
    ]


def _originals(dataset: Dataset, bucket: str | None) -> dict[int, str]:
    """Returns the path or URL of each original that is to be read instead of its converted copy, by sample id.

    The copy is read if the user's bucket was downloaded to the disk, or if the package that decodes the original's
    format is not installed.
    """
    root = bucket or dataset.source
    if root is None:
        return {}
    medium = medium_of(dataset.medium)
    loadable = (original for original in dataset.originals() if medium.can_load(original.format))
    return {original.id: f"{root}/{original.file}" for original in loadable}


def reads_unchecked(about: Options, options: Options) -> bool:
    """Returns whether a library with this ABOUT and these options can start on files that no scan has decoded.

    It can if FileDataset both reads and decodes the files. A library's own decoder would be given files that are
    damaged or need converting.
    """
    gpu_options = about.get("nvjpeg_options")  # of its recipe that decodes on the GPU, if it has one
    decodes_itself = about.get("decodes_itself") or (gpu_options and gpu_options.items() <= options.items())
    return about.get("format") == "files" and "files" in about.get("reads", []) and not decodes_itself


def downloads_at_once(dataset: Dataset, workers: int = 1) -> int:
    """Returns how many objects one process downloads at once, if it has this many threads to feed."""
    fitting = DOWNLOAD_BYTES_PER_WORKER * dataset.count // dataset.total_bytes
    per_worker = min(DOWNLOADS_PER_WORKER, max(fitting, 2))
    return min(per_worker * max(workers, 1), DOWNLOADS_PER_PROCESS)


class FileDataset:
    """A map-style dataset of examples. A pipeline with a stage for downloading calls `fetch`, and then `example`.

    An unreadable file is an error, unless the dataset has a log for such faults. Then the file is reported there, and
    another sample takes its place, with its own id and target. So batches keep their size, and ranks their steps.
    Without `substitutes`, as for validation, `__getitems__` leaves the sample out, and may return an empty list.
    """

    def __init__(self, request: "Request", substitutes: bool = True) -> None:
        dataset = request.dataset
        self.listed = list_files(request)
        self.transform = request.transform
        odd_ids: list[int] = []
        if _reads_originals(request):
            locations = original_locations(dataset, in_bucket=request.as_is)
            self.paths = [locations[place] for place, _ in self.listed]
            odd_ids = list(_originals(dataset, dataset.origin if request.as_is else None))
        else:
            self.paths = paths_of(request, self.listed)
        self.objects = _s3_objects(request, self.paths) if request.remote else None
        self._reader = SampleReader(dataset, odd_ids)
        self._faults = dataset.faults
        self._substitutes = substitutes
        self._bundle = dataset.folder if dataset.traits.bundled and not request.store else None
        self._at_once = downloads_at_once(dataset) if request.remote and request.tuned else 1
        # A subclass's methods must see every sample, and a group doesn't go through them.
        can_group = type(self) is FileDataset and not (request.remote or self._bundle or self.transform.takes_paths)
        self._group_size = self.transform.group_size(dataset) if can_group else 1
        self._started: dict[int, Future[Fetched]] = {}

    def __len__(self) -> int:
        return len(self.listed)

    def __getitem__(self, index: int) -> dict[str, Any]:
        download = self._started.pop(index, None)
        return self.example(download.result() if download else self.fetch(index))

    def __getitems__(self, indices: list[int]) -> list[dict[str, Any]]:
        """Returns a batch's examples, for DataLoader. In a subclass, each goes through `__getitem__`."""
        return list(self.examples(indices))

    def examples(self, indices: list[int]) -> Iterator[dict[str, Any]]:
        """Yields a batch's examples. From S3, a tuned recipe starts all of their downloads first."""
        if self._at_once > 1:
            with ThreadPoolExecutor(self._at_once) as pool:  # a pool that was kept wouldn't survive a fork
                self._started = {index: pool.submit(self.fetch, index) for index in indices}
                yield from self._readable_examples(indices)
        elif self._group_size > 1:
            for start in range(0, len(indices), self._group_size):
                group = indices[start : start + self._group_size]
                yield from self._examples_of_group(group) or self._readable_examples(group)
        else:
            yield from self._readable_examples(indices)

    def _examples_of_group(self, indices: list[int]) -> list[dict[str, Any]] | None:
        """Reads all of the files, and then transforms them together. Returns None if one needs handling of its own."""
        samples = []
        try:
            for index in indices:
                sample_id, target = self.listed[index]
                if not self._reader.is_known_plain(sample_id):
                    return None
                samples.append((sample_id, _read_file(self.paths[index]), target))
            return self.transform.of_group(samples)
        except Exception:  # taking them one by one meets this again, and finds which file is at fault
            return None

    def _readable_examples(self, indices: list[int]) -> Iterator[dict[str, Any]]:
        for index in indices:
            try:
                example = self[index]
            except Unreadable:  # it has been reported, and there are to be no substitutes
                continue
            yield example

    def fetch(self, index: int) -> Fetched:
        """Reads or downloads a sample's file, and returns what `example` takes."""
        path = self.paths[index]
        if self.objects is not None and path.startswith("s3://"):
            return index, self.objects[index].read()
        if self._bundle:
            return index, read_bundled(self._bundle, self.listed[index][0])
        if self.transform.takes_paths:
            return index, path
        try:
            return index, _read_file(path)
        except OSError as error:
            if self._faults is None or error.errno in NO_FAULT_OF_A_FILE:
                raise
            return index, Unreadable(error.strerror)

    def example(self, fetched: Fetched) -> dict[str, Any]:
        """Decodes and transforms a sample that was fetched."""
        try:
            return self._own_example(fetched)
        except Unreadable as error:
            self._report(fetched[0], error)
            if not self._substitutes:
                raise
        return self._substitute_for(fetched[0])

    def _own_example(self, fetched: Fetched) -> dict[str, Any]:
        index, file = fetched
        if isinstance(file, Unreadable):
            raise file
        sample_id, target = self.listed[index]
        return self._reader.example(self.transform, sample_id, file, target, self.paths[index])

    def _report(self, index: int, error: Unreadable) -> None:
        if self._faults is None:
            raise UserError(f"{self.paths[index]} can no longer be read ({error}); run it again") from None
        consequence = "another sample takes its place" if self._substitutes else "it is left out"
        self._faults.report(self.paths[index], str(error), consequence)

    def _substitute_for(self, index: int) -> dict[str, Any]:
        """Returns the example of a random readable sample. It is the same one in every worker and at every start."""
        choices = random.Random(int(index))  # a sampler may give NumPy's integers
        for _ in range(MOST_SUBSTITUTES_TRIED):
            other = choices.randrange(len(self.listed))
            try:
                return self._own_example(self.fetch(other))
            except Unreadable as error:
                self._report(other, error)
        raise UserError(f"{self.paths[index]} can't be read, and nor can the files that were tried in its place")


class Selection:
    """A map-style dataset of the samples that pass the filter, for a library's format that uses `write_index`."""

    def __init__(self, request: "Request", example_at: Callable[[int], dict[str, Any]]) -> None:
        self.places = [place for place, _ in list_files(request)]
        self.example_at = example_at

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.example_at(self.places[index])


def _read_file(path: str) -> bytes:
    """Returns a file's bytes. For a small file, `open` takes twice as long, and pathlib four times."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        size = os.fstat(descriptor).st_size
        data = os.read(descriptor, size + 1)
    finally:
        os.close(descriptor)
    if len(data) == size:
        return data
    return Path(path).read_bytes()  # a network's file system may give less at a time, or state an old size


def _reads_originals(request: "Request") -> bool:
    """Returns whether the request is for the user's own files, and not for a numbered copy of them."""
    if not request.store or request.as_is:
        return True
    return not request.remote and Path(request.store, IN_PLACE).exists()


def _s3_objects(request: "Request", paths: list[str]) -> Any:
    from loaderkit.files.s3_connector import open_objects

    # A sample with a local copy gets a dummy URL, which is never read, so that the indices still match `paths`.
    urls = [path if path.startswith("s3://") else f"{request.store}/-" for path in paths]
    return open_objects(request.store, urls, downloads_at_once(request.dataset, request.workers))
