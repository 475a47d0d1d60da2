"""Check this machine: conda, disk, shared memory, GPU, driver and compiler."""

import os
import platform
import shutil
import subprocess
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from loaderbench.envs.bootstrap import CACHE, OWN_CONDA
from loaderbench.envs.cuda_builds import FALLBACK, NEWEST, CudaBuild, build_for_gpus
from loaderbench.envs.install_wheels import mark
from loaderbench.envs.sizes import ALL_ENVS_BYTES, ENV_BYTES
from loaderbench.host import driver
from loaderbench.host.compilers import why_no_compiler
from loaderbench.host.disk import format_bytes
from loaderbench.host.hardware import (
    cpu_capacity,
    describe_hardware,
    file_system,
    is_throttled,
    usable_cores,
    usable_memory,
    visible_gpus,
)
from loaderbench.report.metrics import BUSY_SHARE
from loaderkit.media.video.nvdec import why_no_video_decoder

OK = "ok"
WARNING = "warning"
PROBLEM = "PROBLEM"

OLDEST_CONDA = (24, 7, 1)  # Snakemake's own limit
FEWEST_ENVS = 2.5  # a disk without room for this many envs is reported as a problem
LEAST_STORES_BYTES = 1e9
USUAL_STORES_BYTES = 5e9
BATCH_BYTES = 64 * 3 * 224**2 * 4  # of 64 images in float32
BATCHES_PER_WORKER = 3  # that are in shared memory at once
FEWEST_BATCHES = 4  # that shared memory must have room for
MOST_USUAL_WORKERS = 16
WAY_ROUND = "or use your own PyTorch with `run --active-env`, or --config device=cpu"


class Check(NamedTuple):
    """One line of the output."""

    subject: str
    verdict: str
    text: str


def configure(parser: ArgumentParser) -> None:
    pass


def main(arguments: Namespace) -> int:
    gpus = visible_gpus()
    build = build_for_gpus(gpus) if gpus else None
    checks = [
        _platform(),
        *_limits(),
        _conda(),
        _env_disk(build),
        _disk("working disk", Path.cwd(), "a study's stores", least=LEAST_STORES_BYTES, enough=USUAL_STORES_BYTES),
        _shared_memory(),
        *_gpus(gpus, build),
        _compiler("cuda" if gpus else "cpu"),
        _load(),
    ]
    status = 0
    for subject, verdict, text in checks:
        print(f"{verdict:8} {subject:14} {text}")
        if verdict == PROBLEM:
            status = 1
    return status


def _platform() -> Check:
    system = f"{platform.system()} on {platform.machine()}"
    if system != "Linux on x86_64":
        return Check("machine", PROBLEM, f"{system}; loaderbench needs Linux on x86_64")
    return Check("machine", OK, describe_hardware("cuda").label)


def _limits() -> Iterator[Check]:
    """Yields the limits that a container or a scheduler has set, if there are any."""
    cores = os.cpu_count()
    if is_throttled():
        text = f"a quota of {cpu_capacity()} of the host's {cores} cores, which pauses all workers whenever it is spent"
        yield Check("CPU limit", WARNING, f"{text}; pinned cores give steadier timings (Docker: --cpuset-cpus)")
    elif usable_cores() != cores:
        yield Check("CPU limit", OK, f"pinned to {usable_cores()} of the host's {cores} cores")
    memory = psutil.virtual_memory().total
    if usable_memory() < memory:
        yield Check("memory limit", OK, f"{usable_memory() / 2**30:.1f} of the host's {memory / 2**30:.0f} GB")


def _conda() -> Check:
    conda = shutil.which("conda") or shutil.which("conda", path=OWN_CONDA / "condabin")
    if not conda:
        return Check("conda", OK, f"none yet; the first run installs it into {OWN_CONDA}, which needs the network")
    answer = subprocess.run([conda, "--version"], capture_output=True, text=True, check=False)
    parts = answer.stdout.removeprefix("conda").strip().split(".")
    version = tuple(int(part) for part in parts if part.isdigit())
    if answer.returncode or version < OLDEST_CONDA:
        oldest = ".".join(map(str, OLDEST_CONDA))
        return Check("conda", PROBLEM, f"{conda} is broken or older than {oldest}; update it, or take it off PATH")
    return Check("conda", OK, f"{answer.stdout.strip()} at {conda}")


def _env_disk(build: CudaBuild | None) -> Check:
    wheels = 0.0
    if build and not mark(CACHE / "envs", build.requirement).exists():
        wheels = build.wheels_bytes
    purpose = "the CUDA envs of all loaders" if build else "the envs of all loaders"
    return _disk("env disk", CACHE, purpose, least=wheels + FEWEST_ENVS * ENV_BYTES, enough=wheels + ALL_ENVS_BYTES)


def _disk(subject: str, folder: Path, purpose: str, least: float, enough: float) -> Check:
    """Checks a folder that need not exist yet. With no more than `least` bytes free, it is of no use."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not os.access(existing, os.W_OK):
        return Check(subject, PROBLEM, f"{existing} is not writable")
    free = shutil.disk_usage(existing).free
    text = f"{format_bytes(free)} free in {folder} ({file_system(existing)})"
    if free >= enough:
        return Check(subject, OK, text)
    verdict = WARNING if free > least else PROBLEM
    return Check(subject, verdict, f"{text}; {purpose} may take {format_bytes(enough)}")


def _shared_memory() -> Check:
    free = shutil.disk_usage("/dev/shm").free if Path("/dev/shm").is_dir() else 0
    wanted = BATCHES_PER_WORKER * min(usable_cores(), MOST_USUAL_WORKERS) * BATCH_BYTES
    text = f"{format_bytes(free)} free in /dev/shm"
    if free >= wanted:
        return Check("shared memory", OK, text)
    verdict = WARNING if free > FEWEST_BATCHES * BATCH_BYTES else PROBLEM
    advice = f"workers hand batches over there, and want about {format_bytes(wanted)} (Docker: --shm-size)"
    return Check("shared memory", verdict, f"{text}; {advice}")


def _gpus(gpus: list[str], build: CudaBuild | None) -> list[Check]:
    if build:
        return [_cards(gpus), _driver(build), _torch(build), _video_decoder()]
    if not shutil.which("nvidia-smi"):
        return [Check("GPU", OK, "none, so studies run on the CPU; --step-ms emulates one")]
    text = "nvidia-smi finds none that works"
    mask = os.environ.get("CUDA_VISIBLE_DEVICES")
    if mask is not None:
        text += f" and that CUDA_VISIBLE_DEVICES={mask!r} shows"
    return [Check("GPU", WARNING, f"{text}, so studies run on the CPU")]


def _cards(gpus: list[str]) -> Check:
    too_old = FALLBACK.old_cards(gpus)
    if not too_old:
        return Check("GPU", OK, ", ".join(gpus))
    cards = ", ".join(f"{name} has compute capability {driver.dotted(level)}" for name, level in too_old.items())
    has_newer_card = any(name not in too_old for name in gpus)
    advice = "hide it with CUDA_VISIBLE_DEVICES" if has_newer_card else "use a newer card"
    text = f"{cards}, and the envs need {driver.dotted(FALLBACK.oldest_card)}; {advice}, {WAY_ROUND}"
    return Check("GPU", PROBLEM, text)


def _driver(build: CudaBuild) -> Check:
    envs = f"the envs' CUDA {driver.dotted(build.cuda)}"
    update = f"driver {build.oldest_driver} or later"
    version = driver.driver_cuda()
    if not version:
        return Check("driver", WARNING, f"nvidia-smi names no CUDA version; {envs} needs {update}")
    text = f"supports CUDA {driver.dotted(version)}"
    if not build.runs_with_driver(major=version[0]):
        return Check("driver", PROBLEM, f"{text}, and can't run {envs}; install {update}, {WAY_ROUND}")
    text += f", and runs {envs}"
    if version < build.cuda:
        text += ", by minor-version compatibility"
    return Check("driver", OK, text)


def _torch(build: CudaBuild) -> Check:
    text = f"{build.torch} in the envs"
    if build != NEWEST:
        needs = f"driver {NEWEST.oldest_driver} or later and compute capability {driver.dotted(NEWEST.oldest_card)}"
        text += f", as {NEWEST.torch} needs {needs}"
    return Check("torch", OK, text)


def _video_decoder() -> Check:
    reason = why_no_video_decoder()
    if reason:
        return Check("video decoder", WARNING, reason)
    return Check("video decoder", OK, "libnvcuvid.so, for DALI's video")


def _compiler(device_type: str) -> Check:
    reason = why_no_compiler(device_type)
    if reason:
        return Check("compiler", WARNING, reason)
    return Check("compiler", OK, "found, for `compile: true`")


def _load() -> Check:
    """Checks how much of the usable CPU other programs take.

    With a quota, other programs count only if they leave fewer cores idle than the quota allows this process.
    """
    if not any(psutil.cpu_times()):
        text = "unknown, as this sandbox counts no CPU time; other programs may slow the loaders"
        return Check("load", WARNING, text)
    allowed = os.sched_getaffinity(0)
    percents = psutil.cpu_percent(interval=0.5, percpu=True)
    if len(percents) > len(allowed):  # if not, a container may be shown only its own cores, numbered from 0
        percents = [percent for core, percent in enumerate(percents) if core in allowed]
    idle_cores = sum(1 - percent / 100 for percent in percents)
    busy = max(1 - idle_cores / cpu_capacity(), 0)
    if busy > BUSY_SHARE:
        return Check("load", WARNING, f"other programs take {busy:.0%} of the CPU, which would slow every loader")
    return Check("load", OK, f"{busy:.0%} of the usable CPU is in use")
