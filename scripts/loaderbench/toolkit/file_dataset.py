"""Reading the plain format, from a disk or through s3torchconnector."""

import os
from pathlib import Path

from loaderbench.manifest import Target, image_name
from loaderbench.toolkit.api import Request
from loaderbench.toolkit.files import INDEX, parse_index
from loaderbench.toolkit.transforms import Example


def list_files(request: Request) -> list[tuple[int, Target]]:
    """The id and target of each sample that passes the filter."""
    listed = list(enumerate(parse_index(request.read_file(INDEX))))
    if request.filter:
        with request.filtering("index list"):
            listed = [(sample_id, target) for sample_id, target in listed if request.filter(target)]
    return listed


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
        jpeg = Path(self.paths[index]).read_bytes() if self.objects is None else self.objects[index].read()
        return self.transform(sample_id, jpeg, target)
