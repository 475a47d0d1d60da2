"""Showing one rank's batches of text, audio or video to the audits."""

from dataclasses import replace
from itertools import islice

from loaderbench.audits.base import Audit, BatchAudit, Case, Reader, describe_feed
from loaderbench.audits.delivery import Delivery
from loaderbench.audits.frames import Frames
from loaderbench.audits.order import Order
from loaderbench.audits.tokens import Tokens
from loaderbench.audits.waveforms import Waveforms
from loaderbench.runner.heartbeat import beat
from loaderbench.schema.records import AuditResult
from loaderbench.toolkit.api import Feed, Request

EPOCHS = 2
CONTENT_AUDITS: dict[str, type[BatchAudit]] = {"text": Tokens, "audio": Waveforms, "video": Frames}


def watch(read: Reader, request: Request, case: Case, result: AuditResult) -> tuple[list[Audit], Feed]:
    """Builds the loader and reads whole epochs. Returns the audits that have seen them, and the loader's feed."""
    case = replace(case, ranks=request.ranks)
    content = CONTENT_AUDITS[case.dataset.medium].for_request(case, request)
    request = content.adapt_request(request)
    feed = request.feed_from(content.adapt_reader(read))
    case.by_duration = feed.by_duration
    audits: list[Audit] = [content, Delivery(case), Order(case)]
    most_batches = 3 * case.dataset.most_rows  # a longer epoch is never going to end
    for number in range(EPOCHS):
        content.start_epoch()
        batches = []
        for batch in islice(feed.epoch(number), most_batches):
            beat()
            batch = batch.to(request.device)
            content.batch(batch)
            batches.append(batch.ids.reshape(-1).tolist())
        result.batches = min(result.batches or len(batches), len(batches))
        delivered = content.delivered_ids(batches)
        for audit in audits:
            audit.epoch(delivered)
    describe_feed(feed, request, result)
    return audits, feed
