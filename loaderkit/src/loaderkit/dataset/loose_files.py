"""Loose files: where they lie, or as a numbered copy with an index."""

import json
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loaderkit.dataset.as_is import places
from loaderkit.dataset.manifest import IMAGES_IN_A_FOLDER, Dataset, Entries, Entry, Options, Target
from loaderkit.files.bundle import read_bundled
from loaderkit.parallel import in_processes

if TYPE_CHECKING:  # writing needs no torch
    from loaderkit.feeding.request import Request

INDEX = "index.jsonl"

# A small object's time is nearly all round trip, so only many at once fill a link.
DOWNLOADS_PER_WORKER = 32
DOWNLOAD_BYTES_PER_WORKER = 64_000_000
DOWNLOADS_PER_PROCESS = 128


def write(dataset: Dataset, store: Path, options: Options) -> None:
    def write_folder(entries: Entries) -> str:
        (store / dataset.file_name(entries[0].id)).parent.mkdir()
        lines = []
        for entry, encoded in dataset.samples(entries):
            path = f"{store}/{dataset.file_name(entry.id)}"
            if options.get("in_place") and not dataset.traits.bundled:
                Path(path).symlink_to(dataset.path(entry).resolve())
            else:
                with open(path, "wb") as file:  # noqa: PTH123  (pathlib is slower)
                    file.write(encoded)
            lines.append(json.dumps(entry.target) + "\n")
        return "".join(lines)

    with in_processes(write_folder, dataset.writers) as run, (store / INDEX).open("w") as index:
        index.writelines(run(dataset.indexed().in_parts(IMAGES_IN_A_FOLDER)))


def write_index(store: Path, entries: Iterable[Entry]) -> None:
    """Also for formats that can't list their targets without reading every image."""
    with (store / INDEX).open("w") as index:
        index.writelines(json.dumps(entry.target) + "\n" for entry in entries)


def parse_index(index: bytes) -> list[Target]:
    """Each sample's target, in the store's order."""
    return [json.loads(line) for line in index.splitlines()]


def list_files(request: "Request") -> list[tuple[int, Target]]:
    """The place in the store and the target of each sample that passes the filter."""
    if request.store and not request.as_is:
        listed = list(enumerate(parse_index(request.read_file(INDEX))))
    else:
        listed = [(entry.id, entry.target) for entry in request.dataset.entries()]
    if request.filter:
        with request.filtering("index list"):
            listed = [(place, target) for place, target in listed if request.filter(target)]
    return listed


def paths_of(request: "Request", listed: list[tuple[int, Target]]) -> list[str]:
    dataset = request.dataset
    if request.as_is:
        paths = [f"{request.store}/{own[0]}" if own[-1] else dataset.location(entry) for entry, own in places(dataset)]
    elif request.store:
        return [f"{request.store}/{dataset.file_name(place)}" for place, _ in listed]
    else:
        paths = list(map(dataset.location, dataset.entries()))
    return [paths[place] for place, _ in listed]


def downloads_at_once(dataset: Dataset, workers: int = 1) -> int:
    """For one process that has this many threads to feed."""
    each = min(DOWNLOADS_PER_WORKER, max(DOWNLOAD_BYTES_PER_WORKER * dataset.count // dataset.total_bytes, 2))
    return min(each * max(workers, 1), DOWNLOADS_PER_PROCESS)


class FileDataset:
    """A map-style dataset of examples. Pipelines with a stage for downloading call `fetch`, then `example`."""

    def __init__(self, request: "Request") -> None:
        self.listed, self.transform = list_files(request), request.transform
        self.paths = paths_of(request, self.listed)
        self._bundle = request.dataset.folder if request.dataset.traits.bundled and not request.store else None
        self.objects = _s3_objects(request, self.paths) if request.remote else None
        self._at_once = downloads_at_once(request.dataset) if request.remote and request.tuned else 1
        self._started: dict[int, Future[tuple[int, Any]]] = {}

    def __len__(self) -> int:
        return len(self.listed)

    def __getitem__(self, index: int) -> dict[str, Any]:
        download = self._started.pop(index, None)
        return self.example(download.result() if download else self.fetch(index))

    def __getitems__(self, indices: list[int]) -> list[dict[str, Any]]:
        """DataLoader asks for a batch here. Each sample still goes through `__getitem__`, which may be a subclass's."""
        if self._at_once == 1:
            return [self[index] for index in indices]
        with ThreadPoolExecutor(self._at_once) as pool:  # one that was kept wouldn't survive a fork
            self._started = {index: pool.submit(self.fetch, index) for index in indices}
            return [self[index] for index in indices]

    def fetch(self, index: int) -> tuple[int, Any]:
        if self.objects is not None and self.paths[index].startswith("s3://"):
            return index, self.objects[index].read()
        if self._bundle:
            return index, read_bundled(self._bundle, self.listed[index][0])
        if self.transform.takes_paths:
            return index, self.paths[index]
        with open(self.paths[index], "rb", buffering=0) as file:  # noqa: PTH123  (pathlib doubles the time)
            return index, file.read()

    def example(self, fetched: tuple[int, bytes]) -> dict[str, Any]:
        index, encoded = fetched
        sample_id, target = self.listed[index]
        return self.transform(sample_id, encoded, target)


class Selection:
    """A map-style dataset of the samples that pass the filter, for another format with such an index."""

    def __init__(self, request: "Request", example_at: Callable[[int], dict[str, Any]]) -> None:
        self.places, self.example_at = [place for place, _ in list_files(request)], example_at

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.example_at(self.places[index])


def _s3_objects(request: "Request", paths: list[str]) -> Any:
    from loaderkit.files.s3_connector import open_objects

    # In a user's bucket, those that had to be converted are local. Their places are kept by a URL that is not read.
    urls = [path if path.startswith("s3://") else f"{request.store}/-" for path in paths]
    return open_objects(request.store, urls, downloads_at_once(request.dataset, request.workers))
