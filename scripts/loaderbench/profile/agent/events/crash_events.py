"""The events that tell of a script's failure. None has an exception's text, which may hold a password."""

from __future__ import annotations

from typing import NamedTuple


class Crash(NamedTuple):
    """An exception has ended a process of the script, or the making of a batch in a worker."""

    at: float
    error: str  # the exception's type
    place: str  # the innermost line of the user's code, or an empty text
    is_in_worker: bool
    is_from_worker: bool  # the loop's process only raised a worker's exception again
    sample: int | None  # the index that the Dataset was reading
    output_counts: list[int]  # of the last layer of each model at hand


class OutOfRange(NamedTuple):
    """The call that failed was given numbers for which the model has no output or embedding."""

    is_embedding: bool
    lowest: int
    highest: int
    size: int  # the number of outputs or embeddings
