"""Reading how many samples a loader's sampler and Dataset were made for."""

from __future__ import annotations

import os
import sys
from typing import Any

import torch

from .. import event_log
from ..event_log import never_raises
from ..events.delivery_events import Extent
from ..loop import loader_settings
from ..script import code_reading, user_code

OTHER_LAUNCHERS = ("horovod", "torch_xla", "mpi4py", "smdistributed", "bagua")
TASK_COUNTS = ("SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
CONTAINER_MODULES = ("builtins", "numpy", "torch", "pandas")


@never_raises
def record(loader: Any, instance: int, dataset_length: int | None) -> None:
    sampler = loader_settings.samplers_of(loader)[-1]
    members = user_code.attributes(sampler)
    is_distributed = isinstance(sampler, torch.utils.data.DistributedSampler)
    has_other_tasks = any(os.environ.get(name, "1") != "1" for name in TASK_COUNTS)
    dataset = loader_settings.datasets_of(loader)[-1]
    name, stored = _indexed_container(dataset)
    extent = Extent(
        instance=instance,
        dataset_length=dataset_length,
        sampler_size=_sampler_size(sampler),
        replicas=int(members["num_replicas"]) if is_distributed and "num_replicas" in members else None,
        has_other_launcher=has_other_tasks or any(name in sys.modules for name in OTHER_LAUNCHERS),
        stored_name=name,
        stored_count=len(stored) if name else None,
        is_unwrapped=dataset is loader.dataset,
        stores_samples=bool(name) and _holds_samples(stored),
    )
    event_log.write(extent)


def _sampler_size(sampler: Any) -> int | None:
    """Returns the length of what one of torch's samplers draws from, unless that is a chosen range or list."""
    if not type(sampler).__module__.startswith("torch.utils.data."):
        return None
    for name in ("weights", "data_source", "dataset"):
        source = user_code.attributes(sampler).get(name)
        if isinstance(source, (torch.Tensor, torch.utils.data.Dataset)):
            return loader_settings.length_or_none(source)
    return None


def _indexed_container(dataset: Any) -> tuple[str | None, Any]:
    """Returns the shortest container in which the user's `__getitem__` looks up its index, as in `self.rows[index]`."""
    method: Any = getattr(type(dataset), "__getitem__", None)
    if not user_code.place_of_function(method) or method.__code__.co_argcount < 2:
        return None, None
    index = method.__code__.co_varnames[1]
    steps = [step for step in code_reading.instructions(method.__code__) if step.argval not in ("iloc", "loc")]
    if any(step.opname.startswith("STORE_FAST") and step.argval == index for step in steps):
        return None, None
    containers: dict[str, Any] = {}
    for member, key, use in zip(steps, steps[1:], steps[2:]):
        is_a_lookup = use.opname == "BINARY_SUBSCR" or use.argrepr == "[]"
        if member.opname == "LOAD_ATTR" and key.opname.startswith("LOAD_FAST") and key.argval == index and is_a_lookup:
            container = user_code.attributes(dataset).get(member.argval)
            if type(container).__module__.startswith(CONTAINER_MODULES) and loader_settings.length_or_none(container):
                containers[member.argval] = container
    if not containers:
        return None, None
    name = min(containers, key=lambda name: (len(containers[name]), not _holds_samples(containers[name])))
    return name, containers[name]


def _holds_samples(container: Any) -> bool:
    if type(container) in (list, tuple):
        return type(container[0]) not in (int, float, bool)
    return getattr(container, "ndim", 0) > 1
