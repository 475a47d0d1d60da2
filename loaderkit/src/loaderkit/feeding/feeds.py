"""Parts of feeds that several libraries share."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from loaderkit.feeding.batches import Batch
from loaderkit.feeding.request import Feed, Request

LOCAL_COPY_NOTE = "keeps what it fetches on the local disk, so later epochs read that copy and not the link"


def with_local_copy(request: Request, feed: Feed, fetched: int) -> Feed:
    """Returns the feed of a library that downloads from S3 to the disk, up to `fetched` samples ahead on each rank."""
    if not request.remote:
        return feed
    fetched = min(fetched, math.ceil(request.dataset.count / request.ranks))
    return replace(feed, read_ahead=feed.read_ahead + fetched, notes=[LOCAL_COPY_NOTE, *feed.notes])


@dataclass(frozen=True)
class Start:
    """Where a library is to begin reading."""

    epoch: int  # the epoch that is asked for
    first_epoch: int  # equal to `epoch`, except on resuming: then the epoch that the saved reader began with
    state: Any = None  # the saved reader's state


@dataclass(frozen=True)
class Reading:
    """A library's reader, which goes on from one epoch to the next."""

    next_epoch: Callable[[], Iterable[Batch]]
    state_dict: Callable[[], Any]


class InSequence:
    """Serves epochs by number from a reader that can only run on from one epoch into the next.

    It starts a new reader if an epoch is asked for out of order, if the last one was left early, or if a state was
    loaded.
    """

    def __init__(self, start: Callable[[Start], Reading]) -> None:
        self._start = start
        self._reading = start(Start(epoch=0, first_epoch=0))
        self._first_epoch = 0
        self._next_epoch: int | None = 0  # the epoch that the reader would give next; None in the middle of an epoch
        self._loaded: dict[str, Any] | None = None

    def __call__(self, number: int) -> Iterator[Batch]:
        loaded = self._loaded
        self._loaded = None
        if loaded:
            self._start_again(Start(number, first_epoch=loaded["first"], state=loaded["state"]))
        elif number != self._next_epoch:
            self._start_again(Start(number, first_epoch=number))
        self._next_epoch = None
        yield from self._reading.next_epoch()
        self._next_epoch = number + 1

    def _start_again(self, start: Start) -> None:
        self._reading = self._start(start)
        self._first_epoch = start.first_epoch

    def state_dict(self) -> dict[str, Any]:
        return {"first": self._first_epoch, "state": self._reading.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._loaded = state

    def resumable(self, feed: Feed) -> Feed:
        """Returns the feed with this reader's state."""
        return replace(feed, state_dict=self.state_dict, load_state_dict=self.load_state_dict)
