"""From a job to the request that its adapter gets. Audits and measurements share it."""

import random
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from loaderbench.errors import UserError, unknown
from loaderbench.manifest import Dataset
from loaderbench.runner.importing import import_file, importing
from loaderbench.runner.ranks import Ranks
from loaderbench.schema.jobs import CellJob
from loaderbench.schema.parts import TransformRef
from loaderbench.toolkit.api import ClassFilter, Request
from loaderkit.dataset import manifest as portable


def load_transform(reference: TransformRef, dataset: portable.Dataset, copy: str = "transform") -> Any:
    """As its author wrote it. Each `copy` is a module of its own."""
    module = import_file(reference.file, f"loaderbench_{copy}")
    with suppress(ImportError):  # for workers that are spawned, and can't import it under that name
        import cloudpickle

        cloudpickle.register_pickle_by_value(sys.modules[module.__name__])
    return getattr(module, reference.attribute) if reference.attribute else module.build(dataset)


def make_request(job: CellJob, ranks: Ranks) -> Request:
    cell, dataset = job.cell, Dataset.open(job.dataset)
    given = None if cell.transform == "paper" else load_transform(job.transform, dataset)
    seed = job.seed + 10_000 * job.repeat  # spaced, as adapters add the epoch's number
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed + 1000 * ranks.rank)
    for name in cell.filter:
        if name not in dataset.classes:
            raise UserError(unknown("class", name, dataset.classes))
    labels = frozenset(label for label, name in enumerate(dataset.classes) if name in cell.filter)
    request = Request(
        dataset=dataset,
        store=dataset.origin if job.as_is else job.store,
        batch_size=cell.batch_size,
        workers=cell.workers,
        rank=ranks.rank,
        ranks=ranks.count,
        device=ranks.device,
        seed=seed,
        augment=True,
        filter=ClassFilter(labels) if labels else None,
        options=job.options,
        scratch=Path(tempfile.mkdtemp()),
        tuned=cell.tuned,
        given=given,
        as_is=job.as_is,
        nodes=cell.nodes,
    )
    with importing():
        request.transform  # noqa: B018  (it may import torchvision, and imports are not timed)
    return request
