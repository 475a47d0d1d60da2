"""Ending an FFCV epoch properly: when it is left early, and when a step raises."""

from collections.abc import Iterator
from contextlib import suppress
from queue import Empty
from typing import Any

from ffcv.loader import epoch_iterator
from ffcv.loader import loader as ffcv_loader

from loaderkit.feeding.threads import threads_kept


class ReportingIterator(epoch_iterator.EpochIterator):
    """Keeps an error that ends FFCV's thread, which would otherwise leave the training loop waiting for ever."""

    error: Exception | None = None

    def run(self) -> None:
        try:
            super().run()
        except Exception as error:
            self.error = error
            self.output_queue.put(None)


ffcv_loader.EpochIterator = ReportingIterator


def one_epoch(loader: Any, number: int) -> Iterator[Any]:
    loader.next_epoch = number
    with threads_kept():  # FFCV changes torch's number of threads
        batches = iter(loader)
    try:
        yield from batches
        if batches.error:
            raise batches.error
    finally:
        batches.close()
        while batches.is_alive():  # its thread can't end while its queue is full
            with suppress(Empty):
                batches.output_queue.get(timeout=0.001)
