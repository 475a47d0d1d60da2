"""Check this machine: conda, disk, shared memory, GPU, driver and compiler."""

import os
import platform
import shutil
import subprocess
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

import psutil

from loaderbench.envs.bootstrap import CACHE, OWN_CONDA
from loaderbench.envs.install_wheels import mark
from loaderbench.envs.sizes import ALL_ENVS_BYTES, ENV_BYTES, WHEELS_BYTES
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

OK, WARNING, PROBLEM = "ok", "warning", "PROBLEM"
OLDEST_CONDA = (24, 7, 1)  # Snakemake's own limit

WAY_ROUND = "or use your own PyTorch with `run --active-env`, or --config device=cpu"

Finding = tuple[str, str, str]


def configure(parser: ArgumentParser) -> None:
    pass


def main(arguments: Namespace) -> int:
    gpus = visible_gpus()
    findings = [_platform(), *_limits(), _conda(), *_disks(bool(gpus)), _shared_memory(), *_gpus(gpus)]
    findings += [_compiler("cuda" if gpus else "cpu"), _load()]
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


def _disks(cuda: bool) -> Iterator[Finding]:
    wheels = WHEELS_BYTES if cuda and not mark(CACHE / "envs", f"torch=={driver.TORCH}").exists() else 0
    envs = f"the {'CUDA ' * cuda}envs of all loaders"
    needs = {  # with the least that is of any use, and with enough
        "env disk": (CACHE, wheels + 2.5 * ENV_BYTES, wheels + ALL_ENVS_BYTES, envs),
        "working disk": (Path.cwd(), 1e9, 5e9, "a study's stores"),
    }
    for what, (folder, least, enough, purpose) in needs.items():
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        free = shutil.disk_usage(existing).free
        text = f"{format_bytes(free)} free in {folder} ({file_system(existing)})"
        if not os.access(existing, os.W_OK):
            yield what, PROBLEM, f"{existing} is not writable"
        elif free < enough:
            yield what, WARNING if free > least else PROBLEM, f"{text}; {purpose} may take {format_bytes(enough)}"
        else:
            yield what, OK, text


def _shared_memory() -> Finding:
    free = shutil.disk_usage("/dev/shm").free if Path("/dev/shm").is_dir() else 0
    batch = 64 * 12 * 224**2
    if free >= (wanted := 3 * min(usable_cores(), 16) * batch):
        return "shared memory", OK, f"{format_bytes(free)} free in /dev/shm"
    advice = f"workers hand batches over there, and want about {format_bytes(wanted)} (Docker: --shm-size)"
    return "shared memory", WARNING if free > 4 * batch else PROBLEM, f"{format_bytes(free)} free in /dev/shm; {advice}"


def _gpus(gpus: list[str]) -> list[Finding]:
    if gpus:
        return [_cards(gpus), _driver(), _video_decoder()]
    if shutil.which("nvidia-smi"):
        mask = os.environ.get("CUDA_VISIBLE_DEVICES")
        visible = "" if mask is None else f" and that CUDA_VISIBLE_DEVICES={mask!r} shows"
        return [("GPU", WARNING, f"nvidia-smi finds none that works{visible}, so studies run on the CPU")]
    return [("GPU", OK, "none, so studies run on the CPU; --step-ms emulates one")]


def _cards(gpus: list[str]) -> Finding:
    if not (old := driver.old_cards(gpus)):
        return "GPU", OK, ", ".join(gpus)
    text = ", ".join(f"{name} has compute capability {driver.dotted(level)}" for name, level in old.items())
    advice = "hide it with CUDA_VISIBLE_DEVICES" if set(gpus) - old.keys() else "use a newer card"
    return "GPU", PROBLEM, f"{text}, and the envs need {driver.dotted(driver.OLDEST_CARD)}; {advice}, {WAY_ROUND}"


def _driver() -> Finding:
    envs, update = f"the envs' CUDA {driver.dotted(driver.CUDA)}", f"driver {driver.OLDEST_DRIVER} or later"
    if not (version := driver.driver_cuda()):
        return "driver", WARNING, f"nvidia-smi names no CUDA version; {envs} needs {update}"
    text = f"supports CUDA {driver.dotted(version)}"
    if not driver.runs_the_envs(version[0]):
        return "driver", PROBLEM, f"{text}, and can't run {envs}; install {update}, {WAY_ROUND}"
    how = ", by minor-version compatibility" if version < driver.CUDA else ""
    return "driver", OK, f"{text}, and runs {envs}{how}"


def _video_decoder() -> Finding:
    if missing := why_no_video_decoder():
        return "video decoder", WARNING, missing
    return "video decoder", OK, "libnvcuvid.so, for DALI's video"


def _compiler(device_type: str) -> Finding:
    if missing := why_no_compiler(device_type):
        return "compiler", WARNING, missing
    return "compiler", OK, "found, for `compile: true`"


def _load() -> Finding:
    """Other programs count only where they leave less idle than this one may use."""
    if not any(psutil.cpu_times()):
        return "load", WARNING, "unknown, as this sandbox counts no CPU time; other programs may slow the loaders"
    allowed, percents = os.sched_getaffinity(0), psutil.cpu_percent(interval=0.5, percpu=True)
    # A container may be shown only its own cores, numbered from 0.
    own = [percent for core, percent in enumerate(percents) if core in allowed or len(percents) <= len(allowed)]
    busy = max(1 - sum(1 - percent / 100 for percent in own) / cpu_capacity(), 0)
    if busy > BUSY_SHARE:
        return "load", WARNING, f"other programs take {busy:.0%} of the CPU, which would slow every loader"
    return "load", OK, f"{busy:.0%} of the usable CPU is in use"
