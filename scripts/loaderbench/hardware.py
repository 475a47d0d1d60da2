"""What a number was measured on."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import psutil

from loaderbench.records import Json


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


def describe_hardware(device: str) -> Json:
    """Runs are pooled only if these are equal. The host's name is left out: like nodes may be pooled."""
    gpus = visible_gpus() if device == "cuda" else []
    return {
        "cpu": cpu_model(),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "gpu": " + ".join(sorted(set(gpus))),
    }


def hardware_label(hardware: Json) -> str:
    gpu = hardware["gpu"] or "no GPU"
    return f"{hardware['cpu']}, {hardware['cores']} cores, {hardware['memory_gb']} GB, {gpu}"


def file_system(path: Path) -> str:
    """The type of the file system that holds `path`."""
    resolved = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if resolved.is_relative_to(mount.mountpoint)]
    # Of two mounts on one point, the later hides the earlier.
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else "unknown"
