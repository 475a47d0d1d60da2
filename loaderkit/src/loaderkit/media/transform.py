"""What the transforms of all media have in common."""

import copy
from typing import TYPE_CHECKING, Any

from loaderkit.dataset.manifest import Dataset, Entry, Target
from loaderkit.feeding.batching import Batching, Example
from loaderkit.feeding.randomness import UNSEEDED, Draws, SeedOf
from loaderkit.media.image.steps import Normalise, Steps

if TYPE_CHECKING:
    from loaderkit.media.image.decoded_part import DecodedPart


class Transform:
    """The work on one sample, as a loader is handed it."""

    batching: Batching
    where: str  # which steps run where, in words
    shape: tuple[int, ...]  # of one sample in a finished batch
    dtype: Any = "float32"  # of an image in a finished batch, as NumPy names it
    steps = Steps()  # what is known of an image transform's steps
    deferred: Normalise | None = None  # if set, examples stay H×W×3 uint8, and their batch is normalised with this
    takes_paths = False  # if true, it gets a local file's path instead of its bytes, as it reads only a part
    seed_of: SeedOf | None = None  # without it, the transform draws from the global generators

    def __call__(self, sample_id: int, source: Any, target: Target) -> Example:
        raise NotImplementedError

    def group_size(self, dataset: Dataset) -> int:
        """Returns how many of the dataset's samples are best given to `of_group` at once."""
        return 1

    def of_group(self, samples: list[tuple[int, Any, Target]]) -> list[Example]:
        """Returns what calling the transform with each of these arguments does."""
        return [self(*sample) for sample in samples]

    def without_augmentation(self) -> "Transform":
        """Returns the form for validation. A transform that has random steps overrides this."""
        return self

    def where_in_our_loader(self) -> str:
        """Returns `where` for loaderkit's DataLoader, which itself speeds up the steps of torchvision that it finds."""
        return self.where

    def decoded_part(self, entry: Entry, draws: Draws) -> "DecodedPart | None":
        """Returns the part of this sample's JPEG that it would decode, or None if `steps.crop` tells all about that."""
        return None

    def seeded_by(self, seed_of: SeedOf) -> "Transform":
        """Returns a copy that takes each sample's seed from this function."""
        seeded = copy.copy(self)
        seeded.seed_of = seed_of
        return seeded

    def draws(self, sample_id: int) -> Draws:
        """Returns the random numbers for this sample."""
        return Draws(self.seed_of(int(sample_id))) if self.seed_of else UNSEEDED
