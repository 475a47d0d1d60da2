"""What envs take on disk. benchmarks/cuda_envs.py measures that for CUDA."""

from collections.abc import Sequence
from pathlib import Path

from loaderbench.envs.cuda import shared_torch
from loaderbench.envs.install_wheels import mark

# The next three sizes leave out the CUDA wheels, which the envs share.
ENV_BYTES = 0.8e9  # the mean of an env for the CPU
CUDA_ENV_BYTES = 0.62e9
ALL_ENVS_BYTES = 10e9  # of either kind, with the envs of the jobs that run no loader
# The wheels are torch and NVIDIA's libraries, and each version of torch has its own.
WHEELS_BYTES = 7.2e9
WHEELS_DOWNLOAD_BYTES = 4.1e9


def unfetched(files: Sequence[Path], envs: Path) -> int:
    """Returns how many versions of torch these env files want that are not yet in the folder `envs`."""
    wanted = {shared_torch(file) for file in files}
    return sum(not mark(envs, torch).exists() for torch in wanted if torch)


def left_to_make(files: Sequence[Path], envs: Path) -> str:
    """Returns a few sentences on the time and the space that making the envs of these files takes."""
    wheel_sets = unfetched(files, envs)
    env_bytes = sum(CUDA_ENV_BYTES if shared_torch(file) else ENV_BYTES for file in files)
    wheel_bytes = wheel_sets * WHEELS_BYTES
    minutes = len(files) + wheel_sets
    text = f"Left to make: {len(files)}, about {minutes} min and {(env_bytes + wheel_bytes) / 1e9:.1f} GB."
    if wheel_sets:
        text += (
            f" Of that, {wheel_bytes / 1e9:.1f} GB is PyTorch for CUDA, which the envs share."
            f" Its download of {wheel_sets * WHEELS_DOWNLOAD_BYTES / 1e9:.1f} GB may take longer."
        )
    return text
