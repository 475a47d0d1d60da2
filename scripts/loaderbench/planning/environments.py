"""Which software a job runs in: a conda env for the CPU or for CUDA, or the active environment."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from loaderbench.disk import write_atomically
from loaderbench.errors import UserError
from loaderbench.planning.identity import digest
from loaderbench.planning.layout import user_cache
from loaderbench.planning.packages import package_name, with_packages
from loaderbench.planning.yaml_files import read_yaml

CPU_BUILD = re.compile(r"((?:pytorch|torchvision)=[\w.*]+)=cpu\S*")


@dataclass(frozen=True)
class Environment:
    file: Path
    digest: str
    own_digest: str  # without the study's packages, which change no store
    added: list[str]  # their names
    missing: tuple[str, ...] = ()  # packages that the active environment lacks


def conda_environment(file: Path, device: str, packages: Sequence[str] = ()) -> Environment:
    """For CUDA, a copy of the file that asks for CUDA builds: another file, so another env."""
    text = file.read_text("utf-8")
    if device == "cuda" and (for_cuda := CPU_BUILD.sub(r"\1=cuda*", text)) != text:
        text = re.sub(r"(?m)^( *- )pytorch=", r"\1nvidia-ml-py\n\g<0>", for_cuda)
        file = _derived(f"{file.stem}-cuda", text)
    own = _digest_of(file)
    if packages:
        file = _derived(f"{file.stem}-with-packages", with_packages(text, sorted(packages)))
    return Environment(file, _digest_of(file), own, [*map(package_name, packages)])


def _digest_of(file: Path) -> str:
    return digest(read_yaml(file))  # so its comments and layout don't count


def with_version(file: Path, packages: list[str], version: str) -> Path:
    """A copy of the env file that pins another version of the adapter's library."""
    text, library = file.read_text("utf-8"), (packages or ["its library"])[0]
    if library == "torch":  # conda picks the torchvision that goes with it
        pin, text = r"- pytorch=", re.sub(r"(- torchvision=)[\w.]+", r"\1*", text)
    else:
        pin = rf"- (?:{'|'.join(map(re.escape, library.split('|')))})==?"
    pinned, found = re.subn(rf"({pin})[\w.+!]+", lambda match: match[1] + version, text)
    if not found:
        raise UserError(f"`version` needs a pin of {library} to replace in {file}")
    return file if pinned == file.read_text("utf-8") else _derived(f"{file.stem}-{version}", pinned)


def _derived(name: str, text: str) -> Path:
    file = user_cache() / "env-files" / digest(text) / f"{name}.yaml"
    if not file.exists():
        write_atomically(file, text)
    return file


def active_environment(file: Path, packages: Sequence[str], requirements: list[str]) -> Environment:
    added = [*map(package_name, requirements)]
    versions = {name: _installed_version(name) for name in (*packages, *added, "numpy", "pillow")}
    missing = tuple(name for name, version in versions.items() if version is None)
    return Environment(file, own := digest(sys.version, versions), own, added, missing)


def _installed_version(name: str) -> str | None:
    """A package that goes by several names has them joined with |."""
    return next((found.version for each in name.split("|") for found in metadata.distributions(name=each)), None)


def pins(file: Path) -> dict[str, str]:
    """The versions that an env file asks for, by pip's names."""
    return dict(re.findall(r"- (?:py(?=torch=))?([\w-]+)==?(\d[\d.]*\d)", file.read_text("utf-8")))
