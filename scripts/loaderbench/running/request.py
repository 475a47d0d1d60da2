"""From a job to the request that its adapter gets. Audits and measurements share it."""

import random
import tempfile
from pathlib import Path

import numpy as np
import torch

from loaderbench.errors import UserError, unknown
from loaderbench.manifest import Dataset
from loaderbench.records import Json
from loaderbench.running.ranks import Ranks
from loaderbench.toolkit.api import ClassFilter, Request


def make_request(job: Json, ranks: Ranks, augment: bool = True) -> Request:
    cell, dataset = job["cell"], Dataset.open(job)
    seed = job["seed"] + 10_000 * job.get("repeat", 0)  # spaced, as adapters add the epoch's number
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed + 1000 * ranks.rank)
    for name in cell["filter"]:
        if name not in dataset.classes:
            raise UserError(unknown("class", name, dataset.classes))
    labels = frozenset(label for label, name in enumerate(dataset.classes) if name in cell["filter"])
    request = Request(
        dataset=dataset,
        store=job["store"],
        batch_size=cell["batch_size"],
        workers=cell["workers"],
        rank=ranks.rank,
        ranks=ranks.count,
        device=ranks.device,
        seed=seed,
        augment=augment,
        filter=ClassFilter(labels) if labels else None,
        options=job["options"],
        tuned=cell["recipe"] == "tuned",
        scratch=Path(tempfile.mkdtemp()),
    )
    request.transform  # noqa: B018  (the tuned one imports torchvision, and imports are not timed)
    return request
