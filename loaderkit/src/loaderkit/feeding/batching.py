"""How examples become batches, which is all that a loader needs to know of a medium."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from loaderkit.feeding.batches import BatchFiller, batch_of, collate
from loaderkit.media.image.transform import Example, Transform

if TYPE_CHECKING:
    from loaderkit.feeding.request import Feed, Request

Read = Callable[["Request"], "Feed"]


class Batching:
    """For images. A transform for another medium brings its own, as `batching`."""

    collate: Callable[[list[Example]], Any] = staticmethod(collate)

    def filler(self, transform: Transform, size: int, device: torch.device) -> Callable[[Iterable[Example]], Any]:
        """The tuned `collate` for threads. It takes the examples one at a time, as they are made."""
        fill = BatchFiller(transform.deferred, transform.shape[2], size, device)
        return lambda examples: batch_of(*fill(examples))

    def as_arrays(self, examples: list[Example]) -> Any:
        """For workers that pass on only NumPy's arrays through shared memory. `from_arrays` makes it a batch."""
        return {"images": np.stack([example.pop("image") for example in examples]), "rest": examples}

    def from_arrays(self, arrays: Any) -> Any:
        return batch_of(torch.from_numpy(arrays["images"]), arrays["rest"])

    def feed(self, read: Read, request: "Request") -> "Feed":
        """From a library's batches to those that a model takes."""
        return read(request)
