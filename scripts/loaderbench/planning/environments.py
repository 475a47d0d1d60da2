"""Which software a job runs in: a conda env for the CPU or for CUDA, or the active environment."""

import re
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from loaderbench.disk import write_atomically
from loaderbench.planning.identity import digest
from loaderbench.planning.layout import user_cache

CPU_BUILD = re.compile(r"((?:pytorch|torchvision)=[\w.*]+)=cpu\S*")


@dataclass(frozen=True)
class Environment:
    file: Path
    digest: str
    missing: tuple[str, ...] = ()  # packages that the active environment lacks


def conda_environment(file: Path, device: str) -> Environment:
    """For CUDA, a copy of the file that asks for CUDA builds: another file, so another env."""
    text = file.read_text()
    if device == "cuda" and (for_cuda := CPU_BUILD.sub(r"\1=cuda*", text)) != text:
        text, file = for_cuda, user_cache() / "cuda" / digest(for_cuda) / f"{file.stem}-cuda.yaml"
        if not file.exists():
            write_atomically(file, text)
    return Environment(file, digest(text))


def active_environment(file: Path, packages: list[str]) -> Environment:
    versions = {name: _installed_version(name) for name in (*packages, "numpy", "pillow")}
    missing = tuple(name for name, version in versions.items() if version is None)
    return Environment(file, digest(sys.version, versions), missing)


def _installed_version(name: str) -> str | None:
    """A package that goes by several names has them joined with |."""
    return next((found.version for each in name.split("|") for found in metadata.distributions(name=each)), None)
