"""What NVIDIA's driver says of itself and of the cards."""

import re
import subprocess
from contextlib import suppress

Version = tuple[int, int]  # major, minor


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def driver_cuda() -> Version | None:
    """Returns the newest CUDA that the driver supports, or None if that can't be told."""
    match = re.search(r"CUDA (?:UMD )?Version *: *(\d+)\.(\d+)", _nvidia_smi())
    return (int(match[1]), int(match[2])) if match else None


def capabilities(gpus: list[str]) -> dict[str, Version]:
    """Returns the compute capability of each of these models. An old driver tells none."""
    listed = _nvidia_smi("--query-gpu=name,compute_cap", "--format=csv,noheader")
    rows = re.findall(r"(?m)^(.+), (\d+)\.(\d+)$", listed)
    return {name: (int(major), int(minor)) for name, major, minor in rows if name in gpus}


def _nvidia_smi(*options: str) -> str:
    """Returns what nvidia-smi prints, or "" if it is missing or fails."""
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(["nvidia-smi", *options], capture_output=True, text=True, check=True, timeout=60).stdout
    return ""
