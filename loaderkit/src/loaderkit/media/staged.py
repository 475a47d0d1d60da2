"""A transform for text, audio or video. It decodes for itself, as what it needs decides how much there is to decode."""

from typing import Any

from loaderkit.dataset.manifest import Options, Target
from loaderkit.media.image.steps import Steps
from loaderkit.media.image.transform import Example, Transform


class InStages(Transform):
    steps = Steps()

    def for_recipe(self, tuned: bool, options: Options) -> "InStages":
        raise NotImplementedError

    def without_augmentation(self) -> "InStages":
        return self

    def decode(self, sample_id: int, source: Any, target: Target) -> Any:
        raise NotImplementedError

    def convert(self, sample_id: int, decoded: Any, target: Target) -> Example:
        raise NotImplementedError

    def __call__(self, sample_id: int, source: Any, target: Target) -> Example:
        return self.convert(int(sample_id), self.decode(int(sample_id), source, target), target)
