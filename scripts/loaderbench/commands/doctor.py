"""Check this machine: conda, disk, shared memory and GPU."""

import os
import platform
import shutil
import subprocess
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

import psutil

from loaderbench.bootstrap import CACHE, OWN_CONDA
from loaderbench.disk import format_bytes
from loaderbench.hardware import (
    cpu_capacity,
    describe_hardware,
    file_system,
    is_throttled,
    usable_cores,
    usable_memory,
    visible_gpus,
)
from loaderbench.report.metrics import BUSY_SHARE

OK, WARNING, PROBLEM = "ok", "warning", "PROBLEM"
OLDEST_CONDA = (24, 7, 1)  # Snakemake's own limit

Finding = tuple[str, str, str]


def configure(parser: ArgumentParser) -> None:
    pass


def main(arguments: Namespace) -> int:
    findings = [_platform(), *_limits(), _conda(), *_disks(), _shared_memory(), _gpu(), _load()]
    for what, verdict, text in findings:
        print(f"{verdict:8} {what:14} {text}")
    return int(any(verdict == PROBLEM for _, verdict, _ in findings))


def _platform() -> Finding:
    if (found := f"{platform.system()} on {platform.machine()}") != "Linux on x86_64":
        return "machine", PROBLEM, f"{found}; loaderbench needs Linux on x86_64"
    return "machine", OK, describe_hardware("cuda").label


def _limits() -> Iterator[Finding]:
    cores, memory = os.cpu_count(), psutil.virtual_memory().total
    if is_throttled():
        text = f"a quota of {cpu_capacity()} of the host's {cores} cores, which pauses all workers whenever it is spent"
        yield "CPU limit", WARNING, f"{text}; pinned cores give steadier timings (Docker: --cpuset-cpus)"
    elif usable_cores() != cores:
        yield "CPU limit", OK, f"pinned to {usable_cores()} of the host's {cores} cores"
    if usable_memory() < memory:
        yield "memory limit", OK, f"{usable_memory() / 2**30:.1f} of the host's {memory / 2**30:.0f} GB"


def _conda() -> Finding:
    conda = shutil.which("conda") or shutil.which("conda", path=OWN_CONDA / "condabin")
    if not conda:
        return "conda", OK, f"none yet; the first run installs it into {OWN_CONDA}, which needs the network"
    answer = subprocess.run([conda, "--version"], capture_output=True, text=True, check=False)
    version = tuple(int(part) for part in answer.stdout.removeprefix("conda").strip().split(".") if part.isdigit())
    if answer.returncode or version < OLDEST_CONDA:
        return "conda", PROBLEM, f"{conda} is broken or older than 24.7.1; update it, or take it off PATH"
    return "conda", OK, f"{answer.stdout.strip()} at {conda}"


def _disks() -> Iterator[Finding]:
    needs = {
        "env disk": (CACHE, 10e9, "the envs of all loaders"),
        "working disk": (Path.cwd(), 5e9, "a study's stores"),
    }
    for what, (folder, enough, purpose) in needs.items():
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        free = shutil.disk_usage(existing).free
        text = f"{format_bytes(free)} free in {folder} ({file_system(existing)})"
        if not os.access(existing, os.W_OK):
            yield what, PROBLEM, f"{existing} is not writable"
        elif free < enough:
            yield what, WARNING if free > enough / 5 else PROBLEM, f"{text}; {purpose} may take {format_bytes(enough)}"
        else:
            yield what, OK, text


def _shared_memory() -> Finding:
    free = shutil.disk_usage("/dev/shm").free if Path("/dev/shm").is_dir() else 0
    batch = 64 * 12 * 224**2
    if free >= (wanted := 3 * min(usable_cores(), 16) * batch):
        return "shared memory", OK, f"{format_bytes(free)} free in /dev/shm"
    advice = f"workers hand batches over there, and want about {format_bytes(wanted)} (Docker: --shm-size)"
    return "shared memory", WARNING if free > 4 * batch else PROBLEM, f"{format_bytes(free)} free in /dev/shm; {advice}"


def _gpu() -> Finding:
    if gpus := visible_gpus():
        return "GPU", OK, ", ".join(gpus)
    if shutil.which("nvidia-smi"):
        return "GPU", WARNING, "nvidia-smi finds none that works or is visible, so studies run on the CPU"
    return "GPU", OK, "none, so studies run on the CPU; --step-ms emulates one"


def _load() -> Finding:
    """Other programs count only where they leave less idle than this one may use."""
    allowed, percents = os.sched_getaffinity(0), psutil.cpu_percent(interval=0.5, percpu=True)
    # A container may be shown only its own cores, numbered from 0.
    own = [percent for core, percent in enumerate(percents) if core in allowed or len(percents) <= len(allowed)]
    busy = max(1 - sum(1 - percent / 100 for percent in own) / cpu_capacity(), 0)
    if busy > BUSY_SHARE:
        return "load", WARNING, f"other programs take {busy:.0%} of the CPU, which would slow every loader"
    return "load", OK, f"{busy:.0%} of the usable CPU is in use"
