"""Loose files: where they lie, or as a numbered copy with an index."""

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loaderbench.portable.dataset import Dataset, Entry, Options, Target, image_name

if TYPE_CHECKING:  # writing needs no torch
    from loaderbench.portable.request import Request

INDEX = "index.jsonl"


def write(dataset: Dataset, store: Path, options: Options) -> None:
    for entry, encoded in dataset.samples():
        path = store / image_name(entry.id)
        path.parent.mkdir(exist_ok=True)
        if options.get("in_place"):
            path.symlink_to(dataset.path(entry).resolve())
        else:
            path.write_bytes(encoded)
    write_index(store, dataset.entries())


def write_index(store: Path, entries: Iterable[Entry]) -> None:
    """Also for formats that can't list their targets without reading every image."""
    with (store / INDEX).open("w") as index:
        index.writelines(json.dumps(entry.target) + "\n" for entry in entries)


def parse_index(index: bytes) -> list[Target]:
    """Each sample's target, in the store's order."""
    return [json.loads(line) for line in index.splitlines()]


def list_files(request: "Request") -> list[tuple[int, Target]]:
    """The place in the store and the target of each sample that passes the filter."""
    if request.store:
        listed = list(enumerate(parse_index(request.read_file(INDEX))))
    else:
        listed = [(entry.id, entry.target) for entry in request.dataset.entries()]
    if request.filter:
        with request.filtering("index list"):
            listed = [(place, target) for place, target in listed if request.filter(target)]
    return listed


def paths_of(request: "Request", listed: list[tuple[int, Target]]) -> list[str]:
    if request.store:
        return [f"{request.store}/{image_name(place)}" for place, _ in listed]
    paths = [str(request.dataset.path(entry)) for entry in request.dataset.entries()]
    return [paths[place] for place, _ in listed]


class FileDataset:
    """A map-style dataset of examples."""

    def __init__(self, request: "Request") -> None:
        self.listed, self.transform = list_files(request), request.transform
        self.paths = paths_of(request, self.listed)
        self.objects = _s3_objects(self.paths) if request.remote else None

    def __len__(self) -> int:
        return len(self.listed)

    def __getitem__(self, index: int) -> dict[str, Any]:
        sample_id, target = self.listed[index]
        if self.objects is not None:
            return self.transform(sample_id, self.objects[index].read(), target)
        with open(self.paths[index], "rb", buffering=0) as file:  # noqa: PTH123  (pathlib doubles the time)
            return self.transform(sample_id, file.read(), target)


class Selection:
    """A map-style dataset of the samples that pass the filter, for another format with such an index."""

    def __init__(self, request: "Request", example_at: Callable[[int], dict[str, Any]]) -> None:
        self.places, self.example_at = [place for place, _ in list_files(request)], example_at

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.example_at(self.places[index])


def _s3_objects(urls: list[str]) -> Any:
    from s3torchconnector import S3ClientConfig, S3MapDataset

    endpoint = os.environ.get("AWS_ENDPOINT_URL")
    settings = S3ClientConfig(force_path_style=endpoint is not None)
    return S3MapDataset.from_objects(urls, region=os.environ["AWS_REGION"], endpoint=endpoint, s3client_config=settings)
