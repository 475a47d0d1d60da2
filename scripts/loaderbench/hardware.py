"""What a number was measured on."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import psutil

from loaderbench.model.parts import Hardware


def cpu_model() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return " ".join(line.partition(":")[2].split())
    return platform.machine()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def visible_gpus() -> list[str]:
    """Model names of the GPUs that this process may use, without importing torch."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    names = answer.stdout.splitlines() if answer.returncode == 0 else []
    mask = os.environ.get("CUDA_VISIBLE_DEVICES")
    if mask is None:
        return names
    chosen = [entry.strip() for entry in mask.split(",") if entry.strip() not in ("", "-1")]
    if all(entry.isdigit() and int(entry) < len(names) for entry in chosen):
        return [names[int(entry)] for entry in chosen]
    return names[: len(chosen)]


def describe_hardware(device: str) -> Hardware:
    gpus = visible_gpus() if device == "cuda" else []
    memory_gb = round(psutil.virtual_memory().total / 2**30)
    return Hardware(cpu_model(), os.cpu_count(), memory_gb, " + ".join(sorted(set(gpus))))


def file_system(path: Path) -> str:
    """The type of the file system that holds `path`."""
    resolved = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if resolved.is_relative_to(mount.mountpoint)]
    # Of two mounts on one point, the later hides the earlier.
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else "unknown"
