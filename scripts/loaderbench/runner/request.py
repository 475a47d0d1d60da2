"""From a job to the request that its adapter gets. Audits and measurements share it."""

import os
import random
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from loaderbench.errors import UserError, unknown
from loaderbench.results.datasets import open_dataset
from loaderbench.runner.importing import import_file, importing
from loaderbench.runner.ranks import Ranks
from loaderbench.runner.scratch import SHARED_FOLDER_VARIABLE
from loaderbench.schema.jobs import CellJob
from loaderbench.schema.parts import TransformRef
from loaderkit.dataset.manifest import Dataset
from loaderkit.feeding.request import ClassFilter, Request

# Seeds are spaced, as adapters add the epoch's number.
SEEDS_PER_REPEAT = 10_000
SEEDS_PER_RANK = 1000


def load_transform(reference: TransformRef, dataset: Dataset, copy: str = "transform") -> Any:
    """Returns the transform as its author wrote it.

    A user's file is run as a new module, named after `copy`, so that an audit can hold a copy that no adapter has
    changed.
    """
    module = import_file(reference.file, f"loaderbench_{copy}")
    with suppress(ImportError):  # spawned workers can't import the module by that name, so pickle it by value
        import cloudpickle

        cloudpickle.register_pickle_by_value(sys.modules[module.__name__])
    return getattr(module, reference.attribute) if reference.attribute else module.build(dataset)


def make_request(job: CellJob, ranks: Ranks) -> Request:
    """Returns this rank's request, and seeds the global generators for the model and for outside adapters."""
    cell = job.cell
    dataset = open_dataset(job.dataset)
    given = None if cell.transform == "paper" else load_transform(job.transform, dataset)
    seed = job.seed + SEEDS_PER_REPEAT * job.repeat
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed + SEEDS_PER_RANK * ranks.rank)
    # Loading nodes may be given paths in the request's scratch folder, so it then lies on the shared disk.
    scratch_parent = os.environ[SHARED_FOLDER_VARIABLE] if cell.loading_nodes else None
    request = Request(
        dataset=dataset,
        store=dataset.origin if job.as_is else job.store,
        batch_size=cell.batch_size,
        workers=cell.workers_per_rank,
        rank=ranks.rank,
        ranks=ranks.count,
        device=ranks.device,
        seed=seed,
        augment=True,
        filter=_class_filter(cell.filter, dataset),
        options=job.options,
        scratch=Path(tempfile.mkdtemp(dir=scratch_parent)),
        tuned=cell.tuned,
        given=given,
        given_for_training=True,
        as_is=job.as_is,
        nodes=cell.nodes,
        loading_cluster=job.loading_cluster,
    )
    with importing():
        request.transform  # noqa: B018  (it may import torchvision, and imports are not timed)
    return request


def _class_filter(names: Sequence[str], dataset: Dataset) -> ClassFilter | None:
    for name in names:
        if name not in dataset.classes:
            raise UserError(unknown("class", name, dataset.classes))
    labels = frozenset(label for label, name in enumerate(dataset.classes) if name in names)
    return ClassFilter(labels) if labels else None
