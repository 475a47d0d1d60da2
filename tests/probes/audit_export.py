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
from loaderbench.audits.reference import seeded
from loaderbench.audits.tokens import Tokens
from loaderbench.audits.waveforms import Waveforms
from loaderbench.schema.records import AuditResult
from loaderkit.media.staged import InStages
from loaderkit.media.video.presets.clip import Clip

plain = InStages.__call__


def with_a_seed(self, sample_id, source, target):
    with seeded(int(sample_id)):
        return plain(self, sample_id, source, target)


if __name__ == "__main__":
    InStages.__call__, script = with_a_seed, importlib.import_module(sys.argv[1])
    loader, documents, result = script.make_loader(max_unreadable=0.25), [], AuditResult()
    dataset = loader.dataset.manifest
    entries = list(dataset.entries())
    case = Case(dataset, entries, set(range(dataset.count)), loader.batch_size, loader.num_workers)
    case.by_duration, case.originals = dataset.medium != "video", loader.dataset._store.dataset
    if dataset.medium == "video":
        own = Frames(case, Clip(dataset), Path())
    else:
        own = Tokens(case, documents, loader.batch_size) if dataset.medium == "text" else Waveforms(case)
    audits = [own, Delivery(case), Order(case)]
    for _ in range(2):
        documents.clear()
        for batch in loader.batches():
            documents += filter(None, [batch.ids.tolist()])
            own.batch(batch)
        for audit in audits:
            audit.epoch(list(documents))
    for audit in audits:
        audit.conclude([audit], result)
    print(json.dumps({"findings": [each.message for each in result.findings], "delivered": result.delivered}))
