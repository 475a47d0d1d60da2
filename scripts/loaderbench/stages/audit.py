"""The stage that audits a cell, with untimed passes through the same code that is timed.

It reads whole epochs, and for images it may then read a few batches with the transform's random steps off. The checks
themselves are in audits/.
"""

import math
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from types import ModuleType

from loaderbench.audits import media_batches
from loaderbench.audits.base import Audit, Case, Comparison, describe_feed
from loaderbench.audits.image_batches import Watcher
from loaderbench.audits.reference import Reference, SeededTransform
from loaderbench.errors import UserError
from loaderbench.results.datasets import open_dataset
from loaderbench.results.records import read_record
from loaderbench.runner.importing import import_file
from loaderbench.runner.ranks import Ranks, join_ranks
from loaderbench.runner.request import load_transform, make_request
from loaderbench.schema.findings import Code, Finding, messages
from loaderbench.schema.jobs import AuditJob
from loaderbench.schema.records import AuditResult, CopyResult, DatasetResult
from loaderkit.dataset.manifest import EXTENTS
from loaderkit.feeding.request import Feed, Request
from loaderkit.media.staged import InStages

PIXEL_SAMPLES = 192  # images compared in a pass; ids and labels are checked for all
DISTRIBUTION_SAMPLES = 384
EPOCHS = 2
MOST_EPOCHS = 12  # a small dataset is read for up to this many epochs, to reach DISTRIBUTION_SAMPLES
SMALLEST_SIZE = 8  # of the images in the pass without randomness


def run(job: AuditJob) -> AuditResult:
    result = AuditResult(
        dataset=read_record(job.dataset.record, DatasetResult).result,
        conversion=read_record(job.conversion, CopyResult),
    )
    with join_ranks(job.device, job.cell.ranks, job.nodes) as ranks:
        adapter = import_file(job.adapter)
        request = make_request(job, ranks)
        entries = list(request.dataset.entries())
        expected = {entry.id for entry in entries if not request.filter or request.filter(entry.target)}
        if not expected:
            raise UserError(f"no sample of the dataset is in the classes {', '.join(job.cell.filter)}")
        case = Case(request.dataset, entries, expected, request.batch_size, request.workers)
        case.users_order = job.as_is and (request.dataset.folder / EXTENTS).read_text() != "{}"
        if isinstance(request.transform, InStages):  # text, audio or video, whose transform does its own decoding
            case.originals = open_dataset(job.dataset.unshrunk)
            audits, feed = media_batches.watch(adapter.read, request, case, result)
        else:
            audits, feed = _audit_images(job, adapter, request, case, ranks, result)
        for audit in audits:
            audit.conclude(ranks.gather(audit), result)

    enlarged = any(min(entry.width, entry.height) < request.dataset.size for entry in entries)
    if feed.enlarging and enlarged and any(finding.code == Code.WRONG_PIXELS for finding in result.findings):
        result.findings.append(Finding(Code.WRONG_PIXELS, f"images are smaller than `size`, and {feed.enlarging}"))
    result.status = "invalid" if result.findings else "ok"
    result.reason = messages(result.findings)
    result.headline = f"{result.status}, {result.reason or _describe_delivery(result, len(expected))}"
    return result


def _describe_delivery(result: AuditResult, expected: int) -> str:
    words = f"{expected - (result.missing or 0):,} of {expected:,} delivered"
    if result.duplicates:
        words += f", {result.duplicates} repeated to even out the ranks"
    if result.dropped_tokens:
        words += f", {result.dropped_tokens:,} tokens dropped"
    if result.padding_share:
        words += f", {result.padding_share:.0%} padding"
    if result.not_checked:
        words += f"; not checked: {messages(result.not_checked)}"
    return words


def _audit_images(
    job: AuditJob, adapter: ModuleType, request: Request, case: Case, ranks: Ranks, result: AuditResult
) -> tuple[list[Audit], Feed]:
    if request.given is not None:  # the audit loads its own copy of the transform, which no adapter can have changed
        case.reference = Reference(load_transform(job.transform, case.dataset, "plain"), case.dataset, case.entries)
    audits, feed = _whole_epochs(adapter, request, case, ranks, result)
    if not case.reference or (case.comparison == Comparison.DISTRIBUTION and result.operators):
        audits += _without_randomness(adapter, make_request(job, ranks), case)
    return audits, feed


def _whole_epochs(
    adapter: ModuleType, request: Request, case: Case, ranks: Ranks, result: AuditResult
) -> tuple[list[Audit], Feed]:
    """Shows whole epochs to the audits. Their pixels are compared by seed if the loader lets itself be seeded."""
    seeded_marker = request.scratch / "seeded"
    epochs = EPOCHS
    samples = PIXEL_SAMPLES
    if case.reference and case.reference.seedable:
        request = replace(request, wrap=partial(SeededTransform, seeded_marker))
    feed = adapter.read(request)
    batches = iter(feed.epoch(0))
    first = list(islice(batches, 1))  # the marker file exists after this if the loader calls our transform
    if case.reference and all(ranks.gather(seeded_marker.exists())):
        case.comparison = Comparison.SEEDED
    elif case.reference:
        case.comparison = Comparison.DISTRIBUTION
        samples = DISTRIBUTION_SAMPLES
        epochs = min(max(math.ceil(samples / len(case.expected)), EPOCHS), MOST_EPOCHS)

    watcher = Watcher(case, ranks.device)
    stride = max(round(epochs * len(case.expected) / ranks.count / samples), 1)
    endless = 3 * len(case.entries) + case.batch_size  # an epoch this long is never going to end
    for number in range(epochs):
        watcher.watch(feed.epoch(number) if number else chain(first, batches), stride, endless)
    describe_feed(feed, request, result)
    result.shape = list(watcher.shape)
    result.pixel_check = case.comparison
    if case.reference and case.reference.seedable and case.comparison == Comparison.DISTRIBUTION:
        result.steps = feed.operators or "the adapter's own code"
    return watcher.audits, feed


def _without_randomness(adapter: ModuleType, request: Request, case: Case) -> list[Audit]:
    """Checks decoding, resizing and normalising, with the paper's transform with its random steps off."""
    dataset = request.dataset
    if case.reference:  # use a size that enlarges no image, as resampling filters differ most when enlarging
        smallest = min(min(entry.width, entry.height) for entry in case.entries)
        dataset = replace(dataset, size=max(min(dataset.size, smallest), SMALLEST_SIZE), resize=True)
    request = replace(request, dataset=dataset, augment=False, given=None)
    case = replace(case, dataset=dataset, comparison=Comparison.OUTCOMES, reference=None, augmented=False)
    watcher = Watcher(case, request.device)
    watcher.watch(adapter.read(request).epoch(0), stride=1, limit=PIXEL_SAMPLES)
    return watcher.audits
