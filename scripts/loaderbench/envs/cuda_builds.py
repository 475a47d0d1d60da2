"""PyPI's builds of PyTorch that the shipped envs take on a GPU, and which of them suits a machine or a cluster."""

import re
from dataclasses import dataclass

from loaderbench.host import driver
from loaderbench.host.driver import Version
from loaderbench.host.hardware import visible_gpus
from loaderbench.schema.parts import Cluster


@dataclass(frozen=True)
class CudaBuild:
    """A release of torch for CUDA, what it needs of a machine, and the packages that are tied to it."""

    torch: str
    torchvision: str
    torchcodec: str
    dali: str  # a whole requirement, as DALI has a package for each major version of CUDA
    cuda: Version  # its torch.version.cuda
    oldest_driver: int  # the first for that major version of CUDA
    oldest_card: Version  # the lowest compute capability in its torch.cuda.get_arch_list()
    wheels_bytes: float  # of torch and NVIDIA's libraries, as benchmarks/cuda_envs.py measures them
    download_bytes: float

    @property
    def requirement(self) -> str:
        """The requirement for torch in an env of this build."""
        return f"torch=={self.torch}.*"

    def runs_with_driver(self, major: int) -> bool:
        """Returns whether a driver for this major version of CUDA runs the build.

        A driver runs what was built for any older CUDA, and for a newer one of its own major version.
        """
        return major >= self.cuda[0]

    def old_cards(self, gpus: list[str]) -> dict[str, Version]:
        """Returns those of these models that are known to be too old for the build, with their compute capabilities."""
        return {name: level for name, level in driver.capabilities(gpus).items() if level < self.oldest_card}


NEWEST = CudaBuild(
    torch="2.16.0",
    torchvision="0.29.2",
    torchcodec="1.0.0",
    dali="nvidia-dali-cuda130==2.4.0",
    cuda=(13, 2),
    oldest_driver=580,
    oldest_card=(7, 5),
    wheels_bytes=5.8e9,
    download_bytes=3.1e9,
)
# The last release that PyPI has for CUDA 12, and so the last there for the V100.
FALLBACK = CudaBuild(
    torch="2.10.0",
    torchvision="0.25.0",
    torchcodec="0.10.0",
    dali="nvidia-dali-cuda120==2.4.0",
    cuda=(12, 8),
    oldest_driver=525,
    oldest_card=(7, 0),
    wheels_bytes=7.2e9,
    download_bytes=4.1e9,
)
BUILDS = (NEWEST, FALLBACK)

# How clusters name the cards that only FALLBACK runs on.
OLD_CARD_NAMES = re.compile(r"v100|volta", re.IGNORECASE)


def choose_build(device: str, cluster: Cluster | None) -> CudaBuild | None:
    """Returns the build for a study on this cluster, or else on this machine. A study on the CPU has none."""
    if device != "cuda":
        return None
    return _build_for_cluster(cluster) if cluster else build_for_gpus(visible_gpus())


def build_for_gpus(gpus: list[str]) -> CudaBuild:
    """Returns the newest build if this machine's driver and all of these cards run it, and otherwise the fallback."""
    version = driver.driver_cuda()
    if version is None or not NEWEST.runs_with_driver(major=version[0]) or NEWEST.old_cards(gpus):
        return FALLBACK
    return NEWEST


def _build_for_cluster(cluster: Cluster) -> CudaBuild:
    """Returns the build that a cluster's settings allow. Its nodes can't be asked, as envs are made on a login node."""
    major = major_of(cluster.cuda_version)
    if major is None or not NEWEST.runs_with_driver(major):
        return FALLBACK
    if OLD_CARD_NAMES.search(f"{cluster.gpu_type} {cluster.constraint} {cluster.partition}"):
        return FALLBACK
    return NEWEST


def major_of(cuda_version: str | float) -> int | None:
    """Returns the major version in a cluster's `cuda_version`, or None if it starts with no number."""
    major = str(cuda_version).partition(".")[0]
    return int(major) if major.isdecimal() else None


def is_too_old(gpus: list[str]) -> bool:
    """Returns whether the driver, or every one of these cards, is known to be too old even for the fallback."""
    if gpus and set(gpus) == FALLBACK.old_cards(gpus).keys():
        return True
    version = driver.driver_cuda()
    return version is not None and not FALLBACK.runs_with_driver(major=version[0])
