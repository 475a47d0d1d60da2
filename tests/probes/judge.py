"""Shows what dump.py saved to the real audits, against the dataset as the pipeline scans it. Prints JSON."""

import json
import sys
from pathlib import Path

import torch
from torchvision import transforms

from loaderbench.audits.base import Case, Comparison
from loaderbench.audits.image_batches import Watcher
from loaderbench.audits.reference import Reference
from loaderbench.results.datasets import open_dataset
from loaderbench.runner.request import load_transform
from loaderbench.schema.jobs import DatasetRef
from loaderbench.schema.parts import TransformRef
from loaderbench.schema.records import AuditResult
from loaderbench.toolkit.api import Batch

FIXED = transforms.Compose([transforms.Resize((24, 24)), transforms.ToTensor()])


def audit(ranks, name, dataset, given, comparison):
    entries = list(dataset.entries())
    case = Case(dataset, entries, {entry.id for entry in entries}, 8, 2, comparison)
    if given:
        case.reference = Reference(given, dataset, entries)
        case.reference.without_each_step = dict  # which only fills `not_checked`, and takes most of the time
    watchers = [Watcher(case, torch.device("cpu")) for _ in ranks]
    result = AuditResult()
    for watcher, rank in zip(watchers, ranks, strict=True):
        for epoch in rank[name]:
            watcher.watch([Batch(*batch) for batch in epoch], stride=1, limit=10**6)
    for audits in zip(*(watcher.audits for watcher in watchers), strict=True):
        audits[0].conclude(list(audits), result)
    return [finding.message for finding in result.findings]


def judge(folder, dataset, transform):
    ranks = [torch.load(path) for path in sorted(Path(folder).glob("rank-*.pt"))]
    if not ranks:
        return None
    dataset = open_dataset(DatasetRef(**dataset))
    transform = TransformRef(**transform)
    given = None if transform.name == "paper" else load_transform(transform, dataset)
    findings = audit(ranks, "measured", dataset, given, Comparison.DISTRIBUTION if given else Comparison.OUTCOMES)
    findings += audit(ranks, "fixed", dataset, FIXED, Comparison.SEEDED) if "fixed" in ranks[0] else []
    draws = [batch[1].flatten() for rank in ranks for epoch in rank.get("draws", ()) for batch in epoch]
    return {
        "findings": findings,
        "classes": [ranks[0]["classes"], dataset.classes],
        "steps": [[rank["len"], *map(len, rank["measured"])] for rank in ranks],
        "threads": ranks[0]["threads"],
        "validation": [[number for batch in rank["validation"][0] for number in batch[0].tolist()] for rank in ranks],
        "validation labels": [each.tolist() for batch in ranks[0]["validation"][0] for each in batch[2]],
        "count": dataset.count,
        "draws": [number for some in draws for number in some.tolist()],
    }


print(json.dumps([judge(*case) for case in json.loads(sys.argv[1])]))
