"""A DataLoader's settings, read without calling the user's code."""

from __future__ import annotations

import multiprocessing
import os
from typing import Any

import torch

from . import places

# Another sampler may draw random numbers to tell its length.
PLAIN_SAMPLERS = ("torch.utils.data.", "accelerate.data_loader")


def describe(loader: Any) -> dict[str, Any]:
    """Those fields of a `Pass`."""
    datasets = list(places.layers(loader.dataset, "dataset", "_datapipe"))
    dataset = next((each for each in datasets if not type(each).__module__.startswith(PLAIN_SAMPLERS)), datasets[-1])
    samplers = list(places.layers(loader._index_sampler, "batch_sampler", "sampler"))
    iterable = isinstance(loader.dataset, torch.utils.data.IterableDataset)
    is_plain = not iterable and all(type(each).__module__.startswith(PLAIN_SAMPLERS) for each in samplers)
    roots = [places.attributes(each).get("root") for each in datasets]
    methods = {name: getattr(type(dataset), name, None) for name in ("__iter__", "__getitem__")}
    if loader.worker_init_fn:
        methods["worker_init_fn"] = loader.worker_init_fn
    context = loader.multiprocessing_context
    default = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    sizes = [loader.batch_size, *(places.attributes(each).get("batch_size") for each in samplers)]
    return {
        **rank(),
        "dataset": type(dataset).__name__,
        "dataset_length": None if iterable else length(loader.dataset),
        "root": next((os.path.abspath(str(root)) for root in roots if _is_folder(root)), ""),
        "places": {name: places.of_function(function) for name, function in methods.items()},
        "state": _state(dataset),
        # Hugging Face's shares its epoch with the workers.
        "has_set_epoch": hasattr(type(dataset), "set_epoch") and not type(dataset).__module__.startswith("datasets."),
        "iterable": iterable,
        "sampler": type(samplers[-1]).__name__,
        "replacement": any(places.attributes(each).get("replacement") is True for each in samplers),
        "batches": length(loader._index_sampler) if is_plain else None,
        "batch_size": next((size for size in sizes if type(size) is int), None),
        "workers": int(loader.num_workers),
        "persistent": bool(loader.persistent_workers),
        "prefetch": int(loader.prefetch_factor or 2),
        "pinned": bool(loader.pin_memory),
        "start_method": context.get_start_method() if context else default,
        "cores": len(os.sched_getaffinity(0)),
    }


def length(thing: Any) -> int | None:
    try:
        return len(thing)
    except Exception:  # each library has its own way to say that it has none
        return None


def _state(dataset: Any) -> dict[str, int]:
    """Enough to see that the loop has set or shuffled something."""
    state = {}
    for name, value in places.attributes(dataset).items():
        if type(value) in (int, float, bool, str):
            state[name] = hash(value)
        elif type(value) is list:
            state[name] = hash((len(value), *map(id, value[:8])))
    return state


def _is_folder(root: Any) -> bool:
    return isinstance(root, (str, os.PathLike)) and os.path.isdir(root)


def rank() -> dict[str, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return {"rank": torch.distributed.get_rank(), "world": torch.distributed.get_world_size()}
    own, world = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return {"rank": int(own), "world": int(world)} if own.isdecimal() and world.isdecimal() else {"rank": 0, "world": 1}
