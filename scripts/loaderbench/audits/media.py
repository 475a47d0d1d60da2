"""Showing one rank's batches of text, audio or video to the audits."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from loaderbench.audits.base import Audit, BatchAudit, Case, describe_feed
from loaderbench.audits.delivery import Delivery
from loaderbench.audits.frames import Frames
from loaderbench.audits.order import Order
from loaderbench.audits.reference import SeededTransform
from loaderbench.audits.tokens import Tokens
from loaderbench.audits.waveforms import Waveforms
from loaderbench.runner.heartbeat import beat
from loaderbench.schema.records import AuditResult
from loaderbench.toolkit.api import Feed, Request

EPOCHS = 2


def watch(
    read: Callable[[Request], Feed], request: Request, case: Case, result: AuditResult
) -> tuple[list[Audit], Feed]:
    medium, documents = case.dataset.medium, list[list[int]]()
    case = replace(case, ranks=request.ranks)

    def tapped(inner: Request) -> Feed:
        """Windows of text have no ids, so those are taken from the library's own batches."""
        feed, case.batch_size = read(inner), inner.batch_size

        def epoch(number: int) -> Iterator[Any]:
            for some in feed.epoch(number):
                beat()
                documents.append(list(map(int, some.ids)))
                yield some
            documents.append([])  # it has ended

        return replace(feed, epoch=epoch)

    own: BatchAudit
    if medium == "video":
        request = replace(request, wrap=partial(SeededTransform, sign := request.scratch / "seeded"))
        own = Frames(case, request.given, sign)
    else:
        own = Tokens(case, documents, request.batch_size) if medium == "text" else Waveforms(case)
    feed = request.feed_from(tapped if medium == "text" else read)
    case.by_duration = feed.by_duration
    audits: list[Audit] = [own, Delivery(case), Order(case)]
    for number in range(EPOCHS):
        documents.clear()
        seen = []
        for batch in islice(feed.epoch(number), 3 * case.dataset.most_rows):  # a longer one is never going to end
            beat()
            own.batch(batch := batch.to(request.device))
            seen.append(batch.ids.reshape(-1).tolist())
        result.batches = min(result.batches or len(seen), len(seen))
        for audit in audits:
            audit.epoch([*filter(None, documents)] if medium == "text" else seen)
    describe_feed(feed, request, result)
    return audits, feed
