"""Whether NVIDIA's driver and cards can run the CUDA envs."""

import re
import subprocess
from contextlib import suppress

Version = tuple[int, int]  # major, minor

# These describe PyPI's wheels for the torch that envs/ pins.
TORCH = "2.10.0"
CUDA = (12, 8)  # its torch.version.cuda
OLDEST_CARD = (7, 0)  # the lowest compute capability in its torch.cuda.get_arch_list()
OLDEST_DRIVER = 525  # the first for CUDA 12.0


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def runs_the_envs(major: int) -> bool:
    """Returns whether a driver for this major version of CUDA runs the envs.

    A driver runs what was built for any older CUDA, and for a newer one of its own major version.
    """
    return major >= CUDA[0]


def driver_cuda() -> Version | None:
    """Returns the newest CUDA that the driver supports, or None if that can't be told."""
    match = re.search(r"CUDA (?:UMD )?Version *: *(\d+)\.(\d+)", _nvidia_smi())
    return (int(match[1]), int(match[2])) if match else None


def capabilities() -> dict[str, Version]:
    """Returns the compute capability of each model of GPU. An old driver tells none."""
    listed = _nvidia_smi("--query-gpu=name,compute_cap", "--format=csv,noheader")
    rows = re.findall(r"(?m)^(.+), (\d+)\.(\d+)$", listed)
    return {name: (int(major), int(minor)) for name, major, minor in rows}


def old_cards(gpus: list[str]) -> dict[str, Version]:
    """Returns those of these models that are known to be too old, with their compute capabilities."""
    return {name: level for name, level in capabilities().items() if name in gpus and level < OLDEST_CARD}


def is_too_old(gpus: list[str]) -> bool:
    """Returns whether the driver, or every one of these cards, is known to be too old for the envs."""
    if gpus and set(gpus) == old_cards(gpus).keys():
        return True
    version = driver_cuda()
    return version is not None and not runs_the_envs(major=version[0])


def _nvidia_smi(*options: str) -> str:
    """Returns what nvidia-smi prints, or "" if it is missing or fails."""
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(["nvidia-smi", *options], capture_output=True, text=True, check=True, timeout=60).stdout
    return ""
