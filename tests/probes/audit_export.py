"""Beside an export of text, audio or video, with loaderbench on the path: what the audits find in its batches."""

import importlib
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path.cwd()))

from loaderbench.audits.base import Case
from loaderbench.audits.delivery import Delivery
from loaderbench.audits.frames import Frames
from loaderbench.audits.order import Order
from loaderbench.audits.tokens import Tokens
from loaderbench.audits.waveforms import Waveforms
from loaderbench.schema.records import AuditResult
from loaderkit.feeding.randomness import Draws
from loaderkit.media.transform import Transform
from loaderkit.media.video.presets.clip import Clip


def audit_of_the_medium(case, ids_by_batch):
    if case.dataset.medium == "video":
        return Frames(case, Clip(case.dataset), Path())
    if case.dataset.medium == "text":
        return Tokens(case, ids_by_batch, case.batch_size)
    return Waveforms(case)


def main(script):
    Transform.draws = lambda self, sample_id: Draws(int(sample_id))  # the seeds that the audits expect
    loader = importlib.import_module(script).make_loader(max_unreadable=0.25)
    dataset = loader.dataset.manifest
    if dataset.is_only_listed:
        dataset = loader.dataset.checked_manifest()
    case = Case(dataset, list(dataset.entries()), set(range(dataset.count)), loader.batch_size, loader.num_workers)
    case.by_duration = dataset.medium != "video"
    case.originals = loader.dataset.checked_manifest()

    ids_by_batch = []
    content = audit_of_the_medium(case, ids_by_batch)
    audits = [content, Delivery(case), Order(case)]
    for _ in range(2):
        ids_by_batch.clear()
        for batch in loader.batches():
            if len(batch.ids):
                ids_by_batch.append(batch.ids.tolist())
            content.batch(batch)
        for audit in audits:
            audit.epoch(list(ids_by_batch))
    result = AuditResult()
    for audit in audits:
        audit.conclude([audit], result)
    print(json.dumps({"findings": [finding.message for finding in result.findings], "delivered": result.delivered}))


if __name__ == "__main__":
    main(sys.argv[1])
