"""Whether NVIDIA's driver and cards can run the CUDA envs."""

import re
import subprocess
from contextlib import suppress

Version = tuple[int, int]

# Of PyPI's wheels for the torch that envs/ pins: its torch.version.cuda, and the first of torch.cuda.get_arch_list().
TORCH, CUDA, OLDEST_CARD = "2.10.0", (12, 8), (7, 0)
OLDEST_DRIVER = 525  # the first for CUDA 12.0


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def runs_the_envs(major: int) -> bool:
    """A driver runs what was built for any older CUDA, and for a newer one of its own major version."""
    return major >= CUDA[0]


def driver_cuda() -> Version | None:
    """The newest CUDA that the driver supports."""
    found = re.search(r"CUDA (?:UMD )?Version *: *(\d+)\.(\d+)", _nvidia_smi())
    return (int(found[1]), int(found[2])) if found else None


def capabilities() -> dict[str, Version]:
    """Each model's compute capability. An old driver doesn't tell."""
    listed = _nvidia_smi("--query-gpu=name,compute_cap", "--format=csv,noheader")
    return {name: (int(major), int(minor)) for name, major, minor in re.findall(r"(?m)^(.+), (\d+)\.(\d+)$", listed)}


def old_cards(gpus: list[str]) -> dict[str, Version]:
    """Those of them that are known to be too old, with their compute capabilities."""
    return {name: level for name, level in capabilities().items() if name in gpus and level < OLDEST_CARD}


def is_too_old(gpus: list[str]) -> bool:
    """Whether the driver, or each of these cards, is known to be."""
    version, no_card = driver_cuda(), bool(gpus) and set(gpus) == old_cards(gpus).keys()
    return no_card or bool(version and not runs_the_envs(version[0]))


def _nvidia_smi(*options: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(["nvidia-smi", *options], capture_output=True, text=True, check=True, timeout=60).stdout
    return ""
