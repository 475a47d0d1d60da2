"""The layout `cifar10`: CIFAR-10 (Krizhevsky, 2009) from its Python archive, saved as JPEGs as in the paper."""

import pickle
import tarfile
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from loaderkit.dataset.scanning import Importer
from loaderkit.dataset.source import Source
from loaderkit.errors import UserError
from loaderkit.media.image.formats import encode

ABOUT = {
    "keys": ["url", "checksum", "skip_unreadable", "holdout"],
    "defaults": {
        "size": 32,
        "mean": [0.4914, 0.4822, 0.4465],
        "std": [0.2470, 0.2435, 0.2616],
        "classes": ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"],
    },
}

PAPER_SAMPLES = 45_000  # how many images the paper used, which is the default
PLANES_SHAPE = (3, 32, 32)  # of an image, as the archive stores it


class ArrayUnpickler(pickle.Unpickler):
    """Unpickles arrays and nothing else, as the archive may come from a mirror."""

    NUMPY_NAMES = frozenset({"_reconstruct", "_frombuffer", "ndarray", "dtype"})

    def find_class(self, module: str, name: str) -> Any:
        builds_bytes = module == "_codecs" and name == "encode"
        builds_arrays = module.split(".")[0] == "numpy" and name in self.NUMPY_NAMES
        if not (builds_bytes or builds_arrays):
            raise UserError(f"the CIFAR-10 archive holds {module}.{name}, which is not image data")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def build(source: Source, importer: Importer) -> list[str]:
    """Imports the training images from the downloaded archive, and returns the classes."""
    images = _read_training_images(source.archives["images"])
    if not images:
        raise UserError(f"{source.archives['images']} has no data_batch files; is it CIFAR-10 for Python?")
    count = source.samples or min(PAPER_SAMPLES, len(images))
    for planes, label in replace(source, samples=count).subset(images):
        pixels = np.ascontiguousarray(planes.reshape(PLANES_SHAPE).transpose(1, 2, 0))
        importer.add(encode(Image.fromarray(pixels), "jpeg"), {"label": int(label)})
    return source.classes


def _read_training_images(archive_path: str) -> list[tuple[np.ndarray, int]]:
    """Returns each image's values and its label, in the order of the batches' names."""
    batches = {}
    with tarfile.open(archive_path, "r|*") as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            file = archive.extractfile(member) if name.startswith("data_batch_") else None
            if file:
                batches[name] = ArrayUnpickler(file, encoding="bytes").load()
    images: list[tuple[np.ndarray, int]] = []
    for name in sorted(batches):
        images += zip(batches[name][b"data"], batches[name][b"labels"], strict=True)
    return images
