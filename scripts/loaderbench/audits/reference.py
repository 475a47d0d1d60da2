"""The expected output of a transform, and a wrapper that makes a loader draw the same random numbers.

To run a transform *plainly* is to call it as its author wrote it, outside any loader. `Reference` does that. It has
nothing to do with the reference cell that speeds are divided by.
"""

import math
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from loaderbench.audits import pixels
from loaderbench.runner.heartbeat import beat
from loaderkit.dataset.manifest import Dataset, Entry, Target
from loaderkit.feeding import randomness
from loaderkit.feeding.batching import Example
from loaderkit.media.image.calling import Plain
from loaderkit.media.image.decoding import Encoded, open_image
from loaderkit.media.image.steps import CONVERSIONS, flatten, kind, names, run, take_apart
from loaderkit.media.transform import Transform

EXAMPLES = 8  # images that show the transform's shape and its range of values
SEEDS_TRIED = 8  # to see whether the transform can be seeded
REPEATS_TRIED = 4  # with each of those seeds
# The steps that `without_each_step` always keeps.
NEVER_LEFT_OUT = (*CONVERSIONS, "ToTensor", "ToDtype", "ConvertImageDtype", "Normalize")

_GLOBAL_GENERATORS = threading.Lock()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the global random generators for the block. Only one thread at a time can be in such a block."""
    with _GLOBAL_GENERATORS, randomness.seeded(seed):
        yield


class SeededTransform(Transform):
    """A loader's transform, seeded with each sample's id.

    It creates the file `sign` when it is called, which tells the audit that the loader really uses it.
    """

    def __init__(self, sign: Path, inner: Transform) -> None:
        vars(self).update(vars(inner))
        self.inner = inner.seeded_by(int)
        self.sign = sign
        self.where = inner.where
        self.batching = inner.batching
        self.takes_paths = inner.takes_paths

    def seeded_by(self, seed_of: randomness.SeedOf) -> Transform:
        return self  # it keeps the audit's seeds

    def where_in_our_loader(self) -> str:
        return self.inner.where_in_our_loader()

    def __call__(self, sample_id: int, source: Encoded, target: Target) -> Example:
        self.sign.touch()
        with seeded(int(sample_id)):  # for a user's step that draws from Python's or NumPy's generator, on a thread
            return self.inner(sample_id, source, target)

    def draw(self, sample_id: int, target: Target) -> Any:
        """Returns a clip's frames and crop, for a library that decodes it by itself."""
        self.sign.touch()
        return self.inner.draw(sample_id, target)  # type: ignore[attr-defined]


class Reference:
    """What a transform gives when it is run as its author wrote it, with the global generators."""

    def __init__(self, given: Any, dataset: Dataset, entries: list[Entry]) -> None:
        self.given = given
        self.dataset = dataset
        self.plain = Plain(given)
        stride = math.ceil(len(entries) / EXAMPLES)
        examples = [self.draw(entry, entry.id)[0] for entry in entries[::stride]]
        self.shape = examples[0].shape
        self.dtype = examples[0].dtype
        self.seedable = all(self.repeats(entries[0], seed, REPEATS_TRIED) for seed in range(SEEDS_TRIED))
        normalise = take_apart(given).normalise
        if normalise and self.shape[0] == 3:
            self.mean, self.std = normalise
        else:  # with no known normalisation, the range of the examples' values is mapped to 0 to 255
            low, high = np.percentile([image[:, ::4, ::4].astype(float) for image in examples], (0.5, 99.5))
            span = (high - low) or 1
            self.mean = [-low / span]
            self.std = [1 / span]

    def draw(self, entry: Entry, seed: int, plain: Plain | None = None) -> tuple[np.ndarray, Target]:
        """Returns the image and the target that the transform, or this variant of it, gives with that seed."""
        beat()
        image = open_image(self.dataset.read(entry))
        with seeded(seed):
            return (plain or self.plain)(image, entry.target)

    def repeats(self, entry: Entry, seed: int, times: int) -> bool:
        """Returns whether the seed always gives the same image. A transform with a generator of its own may not."""
        first, _ = self.draw(entry, seed)
        return all(np.array_equal(first, self.draw(entry, seed)[0]) for _ in range(times))

    def levels(self, image: np.ndarray) -> np.ndarray:
        """Returns the image on a scale of 0 to 255."""
        return pixels.to_levels(image, self.mean, self.std)

    def without_each_step(self) -> dict[str, Plain]:
        """Returns the transform with one step left out, by that step's name.

        It is empty unless the transform is a Compose for classification.
        """
        if kind(self.given) != "Compose" or self.dataset.detection:
            return {}
        steps = flatten(self.given)
        optional = {place: names([step])[0] for place, step in enumerate(steps) if kind(step) not in NEVER_LEFT_OUT}
        counts = Counter(optional.values())
        variants = {}
        for place, name in optional.items():
            label = f"{name} (step {place + 1})" if counts[name] > 1 else name
            variants[label] = Plain(partial(run, steps[:place] + steps[place + 1 :]))
        return variants
