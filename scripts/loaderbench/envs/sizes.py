"""What envs take on disk. benchmarks/cuda_envs.py measures that for CUDA."""

from collections.abc import Sequence
from pathlib import Path

from loaderbench.envs.cuda import shared_torch
from loaderbench.envs.cuda_builds import BUILDS, FALLBACK, CudaBuild
from loaderbench.envs.install_wheels import mark

# The next three sizes leave out the CUDA wheels, which the envs share.
ENV_BYTES = 0.8e9  # the mean of an env for the CPU
CUDA_ENV_BYTES = 0.62e9
ALL_ENVS_BYTES = 10e9  # of either kind, with the envs of the jobs that run no loader


def unfetched(files: Sequence[Path], envs: Path) -> list[CudaBuild]:
    """Returns a build for each version of torch that these env files want and that is not yet in the folder `envs`.

    A version that the user chose has not been measured, and is taken to be as large as the larger of ours.
    """
    measured = {build.requirement: build for build in BUILDS}
    wanted = {shared_torch(file) for file in files}
    return [measured.get(torch, FALLBACK) for torch in wanted if torch and not mark(envs, torch).exists()]


def left_to_make(files: Sequence[Path], envs: Path) -> str:
    """Returns a few sentences on the time and the space that making the envs of these files takes."""
    builds = unfetched(files, envs)
    env_bytes = sum(CUDA_ENV_BYTES if shared_torch(file) else ENV_BYTES for file in files)
    wheel_bytes = sum(build.wheels_bytes for build in builds)
    download_bytes = sum(build.download_bytes for build in builds)
    minutes = len(files) + len(builds)
    text = f"Left to make: {len(files)}, about {minutes} min and {(env_bytes + wheel_bytes) / 1e9:.1f} GB."
    if builds:
        text += (
            f" Of that, {wheel_bytes / 1e9:.1f} GB is PyTorch for CUDA, which the envs share."
            f" Its download of {download_bytes / 1e9:.1f} GB may take longer."
        )
    return text
