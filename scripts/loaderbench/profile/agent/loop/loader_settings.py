"""Reading a DataLoader's settings without calling the user's code."""

from __future__ import annotations

import multiprocessing
import os
import threading
from typing import Any

import torch

from ..advice import packed_files
from ..events.loader_events import FUNCTION
from ..script import user_code
from . import loaderkit_loader

# The samplers of these modules tell their length without side effects. Others may draw random numbers for it.
STANDARD_MODULES = ("torch.utils.data.", "accelerate.data_loader")
HASHED_ITEMS = 8  # of a list, which is enough to see that it was shuffled
DEFAULT_PREFETCH = 2
SHARED_MEMORY = "/dev/shm"


def describe(loader: Any) -> dict[str, Any]:
    """Returns the fields of an `EpochStart` that describe the loader and this process."""
    datasets = datasets_of(loader)
    dataset = next((layer for layer in datasets if not _is_standard(layer)), datasets[-1])
    samplers = samplers_of(loader)
    iterable = isinstance(loader.dataset, torch.utils.data.IterableDataset)
    has_safe_length = not iterable and all(map(_is_standard, samplers))
    # Hugging Face's Dataset shares its epoch with the workers.
    is_hugging_face = type(dataset).__module__.startswith("datasets.")
    rank, world = rank_and_world()
    device = loaderkit_loader.device_of(loader)
    has_loaderkits_workers = loaderkit_loader.loader_class_of(loader) or loaderkit_loader.worker_context_of(loader)
    always_pins = device is not None and torch.device(device).type == "cuda"
    return {
        "rank": rank,
        "world": world,
        "loader_class": f"{type(loader).__module__}.{type(loader).__name__}",
        "dataset": type(dataset).__name__,
        "dataset_length": None if iterable else length_or_none(loader.dataset),
        "root": _root_folder(datasets),
        "places": _places_of_methods(loader, dataset),
        "state": _hash_attributes(dataset),
        "has_set_epoch": hasattr(type(dataset), "set_epoch") and not is_hugging_face,
        "iterable": iterable,
        "sampler": type(samplers[-1]).__name__,
        "replacement": any(user_code.attributes(sampler).get("replacement") is True for sampler in samplers),
        "batches": len(loader._index_sampler) if has_safe_length else None,
        "batch_size": _batch_size(loader, samplers),
        "workers": int(loader.num_workers),
        "persistent": bool(loader.persistent_workers),
        "prefetch": int(loader.prefetch_factor or DEFAULT_PREFETCH),
        "pinned": bool(loader.pin_memory) or always_pins,
        "has_cache": loaderkit_loader.cache_of(loader) is not None,
        "start_method": _start_method(loader),
        "cores": len(os.sched_getaffinity(0)),
        "has_thread_workers": has_thread_workers(loader),
        "uses_shared_memory": not has_loaderkits_workers,
        "packed_files": packed_files.named_by(loader.dataset),
    }


def describe_function(name: str, place: str) -> dict[str, Any]:
    """Returns the same fields for a function that makes batches, which is like a stream with no workers."""
    rank, world = rank_and_world()
    return {
        "rank": rank,
        "world": world,
        "loader_class": FUNCTION,
        "dataset": name,
        "dataset_length": None,
        "root": "",
        "places": {"__iter__": place},
        "state": {},
        "has_set_epoch": False,
        "iterable": True,
        "sampler": "",
        "replacement": False,
        "batches": None,
        "batch_size": None,
        "workers": 0,
        "persistent": False,
        "prefetch": DEFAULT_PREFETCH,
        "pinned": False,
        "has_cache": False,
        "start_method": "",
        "cores": len(os.sched_getaffinity(0)),
        "has_thread_workers": False,
        "uses_shared_memory": False,
    }


def datasets_of(loader: Any) -> list[Any]:
    """Returns the loader's Dataset, and those that it wraps."""
    return list(user_code.unwrap(loader.dataset, "dataset", "_datapipe"))


def samplers_of(loader: Any) -> list[Any]:
    """Returns the sampler that gives the loader its batches of indices, and those that it wraps."""
    samplers = list(user_code.unwrap(loader._index_sampler, "batch_sampler", "sampler"))
    for value in user_code.attributes(samplers[-1]).values():  # an endless loader's wrapper may use any name
        if type(value) is torch.utils.data.BatchSampler:
            return [*samplers, *user_code.unwrap(value, "sampler")]
    return samplers


def batches_in_a_pass(loader: Any) -> int | None:
    """Returns the length of the sampler that an endless loader repeats, if asking has no side effects."""
    repeated = samplers_of(loader)[1:]
    return length_or_none(repeated[0]) if repeated and all(map(_is_standard, repeated)) else None


def has_thread_workers(loader: Any) -> bool:
    worker_class = getattr(loader.multiprocessing_context, "Process", None)
    return isinstance(worker_class, type) and issubclass(worker_class, threading.Thread)


def free_shared_bytes() -> int | None:
    try:
        usage = os.statvfs(SHARED_MEMORY)
    except OSError:
        return None
    return usage.f_bavail * usage.f_frsize if usage.f_blocks else None  # a tmpfs with no limit has no blocks


def length_or_none(container: Any) -> int | None:
    try:
        return len(container)
    except Exception:  # each library has its own way to say that there is no length
        return None


def rank_and_world() -> tuple[int, int]:
    """Returns this process's rank and the number of ranks."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    rank = os.environ.get("RANK", "")
    world = os.environ.get("WORLD_SIZE", "")
    if rank.isdecimal() and world.isdecimal():
        return int(rank), int(world)
    return 0, 1


def _is_standard(sampler_or_dataset: Any) -> bool:
    return type(sampler_or_dataset).__module__.startswith(STANDARD_MODULES)


def _root_folder(datasets: list[Any]) -> str:
    """Returns the first `root` attribute that names a folder, or an empty text."""
    for dataset in datasets:
        root = user_code.attributes(dataset).get("root")
        if isinstance(root, (str, os.PathLike)) and os.path.isdir(root):
            return os.path.abspath(str(root))
    return ""


def _places_of_methods(loader: Any, dataset: Any) -> dict[str, str]:
    methods = {name: getattr(type(dataset), name, None) for name in ("__iter__", "__getitem__", "__len__")}
    if loader.worker_init_fn:
        methods["worker_init_fn"] = loader.worker_init_fn
    return {name: user_code.place_of_function(function) for name, function in methods.items()}


def _hash_attributes(dataset: Any) -> dict[str, int]:
    """Hashes enough of the Dataset's attributes to show that the loop has set or shuffled one."""
    hashes = {}
    for name, value in user_code.attributes(dataset).items():
        if type(value) in (int, float, bool, str):
            hashes[name] = hash(value)
        elif type(value) is list:
            hashes[name] = hash((len(value), *map(id, value[:HASHED_ITEMS])))
    return hashes


def _batch_size(loader: Any, samplers: list[Any]) -> int | None:
    sizes = [loader.batch_size]
    sizes += [user_code.attributes(sampler).get("batch_size") for sampler in samplers]
    return next((size for size in sizes if type(size) is int), None)


def _start_method(loader: Any) -> str:
    if loader.multiprocessing_context:
        return loader.multiprocessing_context.get_start_method()
    return multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
