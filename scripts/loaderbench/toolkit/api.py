"""What an adapter is given, and what it gives back."""

from loaderkit.feeding.batches import Batch
from loaderkit.feeding.request import SHUFFLE_BUFFER, ClassFilter, Epoch, Feed, Request
from loaderkit.media.image.batching import batch_of, collate, detection_batch

__all__ = [
    "SHUFFLE_BUFFER",
    "Batch",
    "ClassFilter",
    "Epoch",
    "Feed",
    "Request",
    "batch_of",
    "collate",
    "detection_batch",
]
