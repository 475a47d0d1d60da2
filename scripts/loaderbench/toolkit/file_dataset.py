"""Reading the plain format, from a disk or through s3torchconnector."""

import os
from collections.abc import Callable

from loaderbench.manifest import Target, image_name
from loaderbench.toolkit.api import Request
from loaderbench.toolkit.files import INDEX, parse_index
from loaderbench.toolkit.transforms import Example


def list_files(request: Request) -> list[tuple[int, Target]]:
    """The place in the store and the target of each sample that passes the filter."""
    listed = list(enumerate(parse_index(request.read_file(INDEX))))
    if request.filter:
        with request.filtering("index list"):
            listed = [(sample_id, target) for sample_id, target in listed if request.filter(target)]
    return listed


class Selection:
    """A map-style dataset of the samples that pass the filter, for a store with an index."""

    def __init__(self, request: Request, example_at: Callable[[int], Example]) -> None:
        self.places, self.example_at = [place for place, _ in list_files(request)], example_at

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> Example:
        return self.example_at(self.places[index])


class FileDataset:
    """A map-style dataset of examples."""

    def __init__(self, request: Request) -> None:
        self.listed = list_files(request)
        self.transform = request.transform
        self.paths = [f"{request.store}/{image_name(sample_id)}" for sample_id, _ in self.listed]
        self.objects = None
        if request.remote:
            from s3torchconnector import S3ClientConfig, S3MapDataset

            endpoint = os.environ.get("AWS_ENDPOINT_URL")
            self.objects = S3MapDataset.from_objects(
                self.paths,
                region=os.environ["AWS_REGION"],
                endpoint=endpoint,
                s3client_config=S3ClientConfig(force_path_style=endpoint is not None),
            )

    def __len__(self) -> int:
        return len(self.listed)

    def __getitem__(self, index: int) -> Example:
        sample_id, target = self.listed[index]
        if self.objects is not None:
            return self.transform(sample_id, self.objects[index].read(), target)
        with open(self.paths[index], "rb", buffering=0) as file:  # noqa: PTH123  (pathlib doubles the time)
            return self.transform(sample_id, file.read(), target)
