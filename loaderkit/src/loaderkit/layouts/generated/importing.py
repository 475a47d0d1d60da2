"""Importing made-up files, which are then checked as a user's files are."""

from collections.abc import Callable, Iterator

import numpy as np

from loaderkit.dataset.index import Sample
from loaderkit.dataset.scanning import Importer
from loaderkit.dataset.source import Source

FileMaker = Callable[[np.random.Generator, int], bytes]  # takes the sample's own generator and its label


def import_files(source: Source, importer: Importer, make_file: FileMaker) -> None:
    """Makes and imports the source's samples. Their labels cycle through the classes."""

    def samples() -> Iterator[Sample]:
        for number in range(source.samples or 0):
            label = number % len(source.classes)
            generator = np.random.default_rng([source.seed, number])
            yield Sample(str(number), {"label": label}, make_file(generator, label))

    importer.start()
    importer.take(samples())
