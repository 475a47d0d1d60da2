"""The base of the transforms for text, audio and video."""

from typing import Any

from loaderkit.dataset.manifest import Target
from loaderkit.dataset.source import Options
from loaderkit.feeding.batching import Example
from loaderkit.media.transform import Transform


class InStages(Transform):
    """A transform that does its own decoding, as it may need only a part of the file, such as a clip's frames.

    Decoding and converting are separate methods, so that each can be timed.
    """

    decoder_name: str  # the library that decodes in the tuned recipe

    def for_recipe(self, tuned: bool, options: Options) -> "InStages":
        raise NotImplementedError

    def decode(self, sample_id: int, source: Any, target: Target) -> Any:
        raise NotImplementedError

    def convert(self, sample_id: int, decoded: Any, target: Target) -> Example:
        raise NotImplementedError

    def __call__(self, sample_id: int, source: Any, target: Target) -> Example:
        sample_id = int(sample_id)
        return self.convert(sample_id, self.decode(sample_id, source, target), target)
