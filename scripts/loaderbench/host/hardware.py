"""The CPU, memory, GPUs and file systems that this process may use."""

import math
import os
import platform
import shutil
import subprocess
from pathlib import Path

import psutil

from loaderbench.host import cgroups
from loaderbench.host.visible_devices import parse_cards, visible_cards
from loaderbench.schema.parts import Hardware


def cpu_model() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return " ".join(line.partition(":")[2].split())
    return platform.machine()


def cpu_capacity() -> float:
    """Returns how many cores this process can keep busy: those that it may run on, or its quota if that is less."""
    cores = len(os.sched_getaffinity(0))
    quota = cgroups.cpu_quota()
    if quota is None or quota >= cores:
        return cores
    return int(quota) if quota.is_integer() else round(quota, 3)  # a label says "2 cores", not "2.0 cores"


def usable_cores() -> int:
    """Returns the CPU capacity in whole cores. A fraction is rounded up, as it takes a process to use it."""
    return math.ceil(cpu_capacity())


def is_throttled() -> bool:
    """Returns whether a quota keeps this process from using all the cores that it may run on."""
    return cpu_capacity() < len(os.sched_getaffinity(0))


def usable_memory() -> int:
    """Returns the host's memory in bytes, or a container's limit if that is less."""
    return _within(cgroups.memory_limit(), psutil.virtual_memory().total)


def available_memory() -> int:
    """Returns the bytes of the usable memory that are free, or hold only caches."""
    return _within(cgroups.memory_available(), psutil.virtual_memory().available)


def _within(limit: int | None, of_host: int) -> int:
    return of_host if limit is None else min(limit, of_host)


def visible_gpus() -> list[str]:
    """Returns the model names of the GPUs that this process may use, without importing torch."""
    if not shutil.which("nvidia-smi"):
        return []
    answer = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    cards = parse_cards(answer.stdout) if answer.returncode == 0 else []
    return [card.name for card in visible_cards(cards, os.environ.get("CUDA_VISIBLE_DEVICES"))]


def describe_hardware(device: str, whole_node: bool = False) -> Hardware:
    """Returns the hardware that this process may use.

    A cluster's jobs ask for `whole_node`, as their shares of a node differ by job and by retry.
    """
    gpus = visible_gpus() if device == "cuda" else []
    gpu_models = " + ".join(sorted(set(gpus)))
    cores = os.cpu_count() if whole_node else cpu_capacity()
    memory_bytes = psutil.virtual_memory().total if whole_node else usable_memory()
    memory_gb = max(round(memory_bytes / 2**30), 1)
    return Hardware(cpu_model(), cores, memory_gb, gpu_models)


def file_system(path: Path) -> str:
    """Returns the type of the file system that holds `path`."""
    resolved = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if resolved.is_relative_to(mount.mountpoint)]
    if not mounts:
        return "unknown"
    # Of two mounts on one point, the later hides the earlier.
    innermost = max(reversed(mounts), key=lambda mount: len(mount.mountpoint))
    return innermost.fstype
