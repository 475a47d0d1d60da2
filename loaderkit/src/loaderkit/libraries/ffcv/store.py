"""FFCV's packed file: writing it, and reading its table of samples."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ffcv.fields import IntField, JSONField, RGBImageField
from ffcv.libffcv import imdecode
from ffcv.loader import Loader
from ffcv.reader import Reader
from ffcv.writer import DatasetWriter

from loaderkit.dataset.manifest import Dataset, Entries, Target
from loaderkit.dataset.source import Options
from loaderkit.feeding.threads import threads_kept
from loaderkit.media.image.decoding import open_image
from loaderkit.media.image.formats import is_png
from loaderkit.parallel import in_processes

FILE = "data.beton"
# FFCV names the columns of the file's table by their places.
IMAGE_COLUMN = "f0"
TARGET_COLUMN = "f1"
SMALLEST_PAGE_BITS = 23  # FFCV's default
CHECKED_AT_ONCE = 256  # images in one task
TARGETS_AT_ONCE = 512


class JpegField(RGBImageField):
    """Keeps a JPEG's bytes, where FFCV's own field would encode the image again. Raw pixels go in as FFCV's do."""

    @property
    def metadata_type(self) -> np.dtype:
        as_bytes = [("ptr", "<u8"), ("size", "<u8")]  # for BytesDecoder
        # For detection: the region that a crop must keep, and room for the crop and flip last drawn.
        boxes = [("keep", "<u2", 4), ("crop", "<u2", 4), ("flip", "<u1")]
        return np.dtype(super().metadata_type.descr + as_bytes + boxes)

    @staticmethod
    def from_binary(binary: Any) -> "JpegField":
        return JpegField()

    def encode(self, destination: Any, sample: Any, malloc: Callable[[int], Any]) -> None:
        entry, content = sample
        raw = isinstance(content, np.ndarray)
        data = content.reshape(-1) if raw else np.frombuffer(content, np.uint8)
        corners = np.reshape(entry.target.get("boxes") or [0, 0, entry.width, entry.height], (-1, 2))
        destination["keep"] = [*np.floor(corners.min(0)), *np.ceil(corners.max(0))]
        destination["mode"] = raw
        destination["width"] = entry.width
        destination["height"] = entry.height
        destination["data_ptr"], storage = malloc(len(data))
        destination["ptr"] = destination["data_ptr"]
        destination["size"] = len(data)
        storage[:] = data


def write(dataset: Dataset, store: Path, options: Options) -> None:
    """Writes the file. JPEGs keep their bytes, and any image that FFCV can't decode is stored as raw pixels."""
    entries = dataset.indexed()

    def find_raw(part: Entries) -> dict[int, int]:
        return {
            entry.id: 3 * entry.height * entry.width
            for entry, data in dataset.samples(part)
            if dataset.encoding == "ppm" or not _can_decode(data, entry.height, entry.width)
        }

    # Check the images before writing, as an error in one of the writer's processes would make the writer hang.
    raw_bytes: dict[int, int] = {}  # of each image that is stored as pixels, by its id
    with in_processes(find_raw, dataset.writers) as run:
        for of_part in run(entries.in_parts(CHECKED_AT_ONCE)):
            raw_bytes.update(of_part)

    class Rows:
        def __len__(self) -> int:
            return len(entries)

        def __getitem__(self, index: int) -> tuple[Any, ...]:
            entry, data = dataset.sample_at(entries, index)
            content = np.asarray(open_image(data)) if index in raw_bytes else data
            return (entry, content), entry.target.get("label", entry.target), entry.id

    fields = {"image": JpegField(), "target": JSONField() if dataset.detection else IntField(), "id": IntField()}
    largest = max([dataset.max_bytes, *raw_bytes.values()])
    page_size = 2 ** max(SMALLEST_PAGE_BITS, math.ceil(math.log2(2 * largest)))  # a sample must fit in a page
    writer = DatasetWriter(str(store / FILE), fields, page_size, num_workers=dataset.writers)
    writer.from_indexed_dataset(Rows())


def _can_decode(data: bytes, height: int, width: int) -> bool:
    """Returns whether FFCV can decode the image. If it can't, it silently delivers an earlier image's pixels."""
    if is_png(data):
        return False
    pixels = np.empty(3 * height * width, np.uint8)
    return imdecode(np.frombuffer(data, np.uint8), pixels, height, width, height, width, 0, 0, 1, 8) == 0


def read_table(path: str) -> np.ndarray:
    return Reader(path, {"image": JpegField}).metadata


def read_targets(path: str, dataset: Dataset) -> list[Target]:
    """Returns the target of each sample in the file."""
    if not dataset.detection:  # whole numbers lie in the table itself
        return [{"label": label} for label in read_table(path)[TARGET_COLUMN].tolist()]
    targets = []
    with threads_kept():  # FFCV changes torch's number of threads
        loader = Loader(
            path,
            TARGETS_AT_ONCE,
            num_workers=1,
            drop_last=False,
            seed=0,  # or it would draw one from the script's generator
            pipelines={"image": None, "id": None},
            custom_fields={"image": JpegField},
        )
        for (batch,) in loader:
            targets += JSONField.unpack(batch)
    return targets
