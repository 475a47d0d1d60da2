"""How examples become batches, which is all that a loader needs to know of a medium."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from loaderkit.feeding.request import Epoch, Feed, Request
    from loaderkit.media.transform import Transform

Example = dict[str, Any]  # one transformed sample: its "id", and the keys of its medium
Read = Callable[["Request"], "Feed"]  # a library's `read`


class Batching:
    """Each medium has a subclass, which its transforms name as their `batching`."""

    collate: Callable[[list[Example]], Any]  # a DataLoader's collate_fn

    def filler(self, transform: "Transform", size: int, device: torch.device) -> Callable[[Iterable[Example]], Any]:
        """Returns the collate function that fills a batch in place. It consumes the examples one at a time."""
        return lambda examples: self.collate(list(examples))

    def collate_in_workers(self, request: "Request") -> Callable[[list[Example]], Any]:
        """Returns a collate function for one DataLoader, whose result must go straight to the training process."""
        return self.collate

    def as_arrays(self, examples: list[Example]) -> Any:
        """Collates for workers that pass on only NumPy's arrays through shared memory."""
        return self.collate(examples)

    def from_arrays(self, arrays: Any) -> Any:
        """Returns the batch for a result of `as_arrays`."""
        return arrays

    def finish(self, epoch: "Epoch", request: "Request") -> "Epoch":
        """Wraps `epoch` so that each batch gets the steps that the transform deferred, such as normalising."""
        return epoch

    def batches_in_a_task(self, request: "Request") -> int:
        """Returns how many batches a DataLoader's worker may make at once, and hand over as one.

        If that is more than one, `feed` cuts them apart again.
        """
        return 1

    def has_full_batches(self, request: "Request", library_has_them: bool) -> bool:
        """Returns whether the final feed will set `full_steps`, given whether the library's feed sets it."""
        return library_has_them

    def feed(self, read: Read, request: "Request") -> "Feed":
        """Returns the library's feed, in the batches that a model takes."""
        return read(request)
