"""CIFAR-10 (Krizhevsky, 2009) from its Python archive, saved as JPEGs as in the paper."""

import pickle
import tarfile
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from loaderkit.dataset.manifest import Source, UserError
from loaderkit.dataset.scanning import Importer
from loaderkit.media.image.images import encode

ABOUT = {
    "keys": ["url", "checksum", "skip_unreadable", "holdout"],
    "defaults": {
        "size": 32,
        "mean": [0.4914, 0.4822, 0.4465],
        "std": [0.2470, 0.2435, 0.2616],
        "classes": ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"],
    },
}

PAPER_SAMPLES = 45_000


class ArrayUnpickler(pickle.Unpickler):
    """The archive may come from a mirror, so it gets to build arrays and nothing else."""

    ALLOWED = frozenset({"_reconstruct", "_frombuffer", "ndarray", "dtype"})

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode") or (module.split(".")[0] == "numpy" and name in self.ALLOWED):
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        raise UserError(f"the CIFAR-10 archive holds {module}.{name}, which is not image data")


def build(source: Source, importer: Importer) -> list[str]:
    batches = {}
    with tarfile.open(source.archives["images"], "r|*") as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            if name.startswith("data_batch_") and (file := archive.extractfile(member)):
                batches[name] = ArrayUnpickler(file, encoding="bytes").load()
    rows = [row for _, batch in sorted(batches.items()) for row in zip(batch[b"data"], batch[b"labels"], strict=True)]
    if not rows:
        raise UserError(f"{source.archives['images']} has no data_batch files; is it CIFAR-10 for Python?")
    count = source.samples or min(PAPER_SAMPLES, len(rows))
    for planes, label in replace(source, samples=count).subset(rows):
        image = Image.fromarray(np.ascontiguousarray(planes.reshape(3, 32, 32).transpose(1, 2, 0)))
        importer.add(encode(image, "jpeg"), {"label": int(label)})
    return source.classes
