"""What envs take on disk. benchmarks/cuda_envs.py measures that for CUDA."""

from collections.abc import Sequence
from pathlib import Path

from loaderbench.envs.cuda import shared_torch
from loaderbench.envs.install_wheels import mark

ENV_BYTES, CUDA_ENV_BYTES = 0.8e9, 0.62e9  # means, without the shared wheels
ALL_ENVS_BYTES = 10e9  # of either kind, with the other jobs' envs, and again without those wheels
WHEELS_BYTES, WHEELS_DOWNLOAD_BYTES = 7.2e9, 4.1e9  # torch and NVIDIA's libraries, for each version of torch


def unfetched(files: Sequence[Path], envs: Path) -> int:
    """How many versions of torch these envs want that are not yet in the folder `envs`."""
    return sum(not mark(envs, torch).exists() for torch in set(map(shared_torch, files)) if torch)


def left_to_make(files: Sequence[Path], envs: Path) -> str:
    wheels = unfetched(files, envs)
    size = sum(CUDA_ENV_BYTES if shared_torch(file) else ENV_BYTES for file in files) + wheels * WHEELS_BYTES
    text = f"Left to make: {len(files)}, about {len(files) + wheels} min and {size / 1e9:.1f} GB."
    if wheels:
        text += (
            f" Of that, {wheels * WHEELS_BYTES / 1e9:.1f} GB is PyTorch for CUDA, which the envs share."
            f" Its download of {wheels * WHEELS_DOWNLOAD_BYTES / 1e9:.1f} GB may take longer."
        )
    return text
