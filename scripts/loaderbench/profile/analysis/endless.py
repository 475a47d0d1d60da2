"""Sharing out the fetches of an endless loader, whose workers serve one iterator through all its epochs."""

from dataclasses import replace
from itertools import chain, zip_longest

from loaderbench.profile.agent.events.loader_events import Fetch
from loaderbench.profile.analysis.loaders import Epoch, WorkerEpoch


def share_out_fetches(epochs: list[Epoch], workers: list[WorkerEpoch]) -> None:
    """Gives each epoch of one iterator the fetches whose batches it took. Those come from each worker in turn."""
    by_worker = [[(worker.worker, fetch) for fetch in worker.fetches] for worker in workers]
    in_order = [pair for pair in chain.from_iterable(zip_longest(*by_worker)) if pair]
    workers_by_number = {worker.worker: worker for worker in workers}
    first = 0
    for epoch in epochs:
        fetches: dict[int, list[Fetch]] = {}  # the worker that made the epoch's first batch comes first
        for number, fetch in in_order[first : first + len(epoch.batches)]:
            fetches.setdefault(number, []).append(fetch)
        epoch.workers = [replace(workers_by_number[number], fetches=own) for number, own in fetches.items()]
        first += len(epoch.batches)
