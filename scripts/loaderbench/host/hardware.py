"""What a number was measured on."""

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
    """The cores' worth of CPU time that this process may use: its affinity mask's, or its quota if that is less."""
    cores, quota = len(os.sched_getaffinity(0)), cgroups.cpu_quota()
    if quota is None or quota >= cores:
        return cores
    return int(quota) if quota.is_integer() else round(quota, 3)  # a label says "2 cores", not "2.0 cores"


def usable_cores() -> int:
    """A fractional quota is rounded up, as it takes that many processes to use all of it."""
    return math.ceil(cpu_capacity())


def is_throttled() -> bool:
    """Whether a quota keeps this process from using all the cores that it may run on."""
    return cpu_capacity() < len(os.sched_getaffinity(0))


def usable_memory() -> int:
    """In bytes: the host's, or a container's limit if that is less."""
    return _within(cgroups.memory_limit(), psutil.virtual_memory().total)


def available_memory() -> int:
    """The bytes of that which are free, or hold only caches."""
    return _within(cgroups.memory_available(), psutil.virtual_memory().available)


def _within(limit: int | None, of_host: int) -> int:
    return of_host if limit is None else min(limit, of_host)


def visible_gpus() -> list[str]:
    """Model names of the GPUs that this process may use, without importing torch."""
    if not shutil.which("nvidia-smi"):
        return []
    answer = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    cards = parse_cards(answer.stdout) if answer.returncode == 0 else []
    return [card.name for card in visible_cards(cards, os.environ.get("CUDA_VISIBLE_DEVICES"))]


def describe_hardware(device: str, whole_node: bool = False) -> Hardware:
    """What this process may use. A cluster's jobs ask for `whole_node`, as their shares differ by job and by retry."""
    gpus = visible_gpus() if device == "cuda" else []
    cores, memory = (os.cpu_count(), psutil.virtual_memory().total) if whole_node else (cpu_capacity(), usable_memory())
    return Hardware(cpu_model(), cores, max(round(memory / 2**30), 1), " + ".join(sorted(set(gpus))))


def file_system(path: Path) -> str:
    """The type of the file system that holds `path`."""
    resolved = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if resolved.is_relative_to(mount.mountpoint)]
    # Of two mounts on one point, the later hides the earlier.
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else "unknown"
