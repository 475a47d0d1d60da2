"""Which software a job runs in: a conda env for the CPU or for CUDA, or the active environment."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from loaderbench.envs.cuda import SCRIPT_SUFFIX, for_cuda
from loaderbench.errors import UserError
from loaderbench.host.disk import write_atomically
from loaderbench.locations import ENVS, user_cache
from loaderbench.study.identity import digest
from loaderbench.study.packages import env_text, package_name, split_dependencies, with_packages
from loaderbench.study.yaml_files import read_yaml


@dataclass(frozen=True)
class Environment:
    file: Path
    digest: str
    own_digest: str  # without the study's packages, which change no store
    added: list[str]  # their names
    missing: tuple[str, ...] = ()  # packages that the active environment lacks


def conda_environment(file: Path, device: str, packages: Sequence[str] = ()) -> Environment:
    """With packages or for CUDA, the file is another, and so is the env."""
    _, own = _for_device(file, device)
    return Environment(*_for_device(_with(file, packages), device), own, [*map(package_name, packages)])


def standalone_text(file: Path, device: str, packages: Sequence[str] = ()) -> str:
    """The same env as one file, for `conda env create` where there is no loaderbench."""
    file = _with(file, packages)
    return cuda.standalone() if device == "cuda" and (cuda := for_cuda(file)) else file.read_text("utf-8")


def _with(file: Path, packages: Sequence[str]) -> Path:
    if not packages:
        return file
    return _derived(f"{file.stem}-with-packages", with_packages(file.read_text("utf-8"), sorted(packages)))


def added_for(medium: str, purpose: str) -> dict[str, list[str]]:
    """`purpose` is scan or load."""
    return read_yaml(ENVS / "media.yaml")[medium][purpose]


@cache
def with_medium(file: Path, medium: str, purpose: str = "load") -> Path:
    """Images need nothing more. What the file pins itself stays as it is."""
    content = read_yaml(file) if medium != "image" else None
    if not (isinstance(content, dict) and isinstance(content.get("dependencies"), list)):
        return file
    (conda, pip), more = split_dependencies(content), added_for(medium, purpose)
    own = {re.split(r"[=<>!~ ]", each)[0] for each in (*conda, *pip)}
    for listed, kind in ((conda, "conda"), (pip, "pip")):
        listed += [each for each in more.get(kind, ()) if each.partition("=")[0] not in own]
    return _derived(
        f"{file.stem}-{'text' if medium == 'text' else 'av'}",
        env_text(content | {"dependencies": [*conda, {"pip": pip}]}),
    )


def _for_device(file: Path, device: str) -> tuple[Path, str]:
    """And its digest. That has what is installed and not how, so a change to the script reruns nothing."""
    if device == "cuda" and (cuda := for_cuda(file)):
        return _derived(f"{file.stem}-cuda", env_text(cuda.conda), cuda.script()), digest(cuda)
    return file, _digest_of(file)


def _digest_of(file: Path) -> str:
    return digest(read_yaml(file))  # so its comments and layout don't count


def with_version(file: Path, packages: list[str], version: str) -> Path:
    """A copy of the env file that pins another version of the adapter's library."""
    text, library = file.read_text("utf-8"), (packages or ["its library"])[0]
    if library == "torch":  # the solver picks the torchvision that goes with it
        pin, text = r"- pytorch=", re.sub(r"(- torchvision=)[\w.]+", r"\1*", text)
    else:
        pin = rf"- (?:{'|'.join(map(re.escape, library.split('|')))})==?"
    pinned, found = re.subn(rf"({pin})[\w.+!]+", lambda match: match[1] + version, text)
    if not found:
        raise UserError(f"`version` needs a pin of {library} to replace in {file}")
    return file if pinned == file.read_text("utf-8") else _derived(f"{file.stem}-{version}", pinned)


def _derived(name: str, text: str, script: str = "") -> Path:
    file = user_cache() / "env-files" / digest(text + script) / f"{name}.yaml"
    if not file.exists():
        if script:  # first, so that the file is never there without it
            write_atomically(file.with_suffix(SCRIPT_SUFFIX), script)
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
