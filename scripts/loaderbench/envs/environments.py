"""Which software a job runs in: a conda env for the CPU or for CUDA, or the active environment.

An env file with changes, such as added packages, is written to the user's cache as a *derived* file.
"""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from loaderbench.envs.cuda import SCRIPT_SUFFIX, for_cuda, lists_dependencies
from loaderbench.errors import UserError
from loaderbench.host.disk import write_atomically
from loaderbench.locations import ENVS, user_cache
from loaderbench.study.identity import digest
from loaderbench.study.packages import env_text, package_name, split_dependencies, with_packages
from loaderbench.study.yaml_files import read_yaml

# The ending of the name of an env file to which a medium's packages have been added. Audio and video share one env.
MEDIUM_SUFFIXES = {"text": "text", "audio": "av", "video": "av"}


@dataclass(frozen=True)
class Environment:
    file: Path
    digest: str  # of what is installed
    own_digest: str  # the same without the study's packages, which change no store
    added: list[str]  # the names of the study's packages
    missing: tuple[str, ...] = ()  # packages that the active environment lacks


def conda_environment(file: Path, device: str, packages: Sequence[str] = ()) -> Environment:
    """Returns the conda env of this file for this device, with the study's packages added."""
    _, own_digest = _for_device(file, device)
    derived_file, full_digest = _for_device(_with_added(file, packages), device)
    return Environment(derived_file, full_digest, own_digest, added=[package_name(package) for package in packages])


def active_environment(file: Path, packages: Sequence[str], requirements: list[str]) -> Environment:
    """Returns the environment that this Python runs in, for an adapter that needs these packages."""
    added = [package_name(requirement) for requirement in requirements]
    versions = {name: _installed_version(name) for name in (*packages, *added, "numpy", "pillow")}
    missing = tuple(name for name, version in versions.items() if version is None)
    installed = digest(sys.version, versions)
    return Environment(file, digest=installed, own_digest=installed, added=added, missing=missing)


def standalone_text(file: Path, device: str, packages: Sequence[str] = ()) -> str:
    """Returns the same env as one file's text, for `conda env create` where there is no loaderbench."""
    file = _with_added(file, packages)
    cuda = for_cuda(file) if device == "cuda" else None
    return cuda.standalone() if cuda else file.read_text("utf-8")


def added_for(medium: str, purpose: str) -> dict[str, list[str]]:
    """Returns the "conda" and "pip" packages that it takes to "scan" or to "load" a medium."""
    return read_yaml(ENVS / "media.yaml")[medium][purpose]


@cache
def with_medium(file: Path, medium: str, purpose: str = "load") -> Path:
    """Returns the env file with the medium's packages added, if it has any. What the file pins itself stays."""
    if medium not in MEDIUM_SUFFIXES:
        return file
    content = read_yaml(file)
    if not lists_dependencies(content):
        return file
    conda, pip = split_dependencies(content)
    listed_names = {re.split(r"[=<>!~ ]", dependency)[0] for dependency in (*conda, *pip)}
    needed = added_for(medium, purpose)

    def not_yet_listed(installer: str) -> list[str]:
        return [package for package in needed.get(installer, ()) if package.partition("=")[0] not in listed_names]

    dependencies = [*conda, *not_yet_listed("conda"), {"pip": [*pip, *not_yet_listed("pip")]}]
    return _derived_file(f"{file.stem}-{MEDIUM_SUFFIXES[medium]}", env_text(content | {"dependencies": dependencies}))


def with_version(file: Path, packages: list[str], version: str) -> Path:
    """Returns the env file with another version of the adapter's library, which is the first of its packages."""
    original = file.read_text("utf-8")
    library = packages[0] if packages else "its library"
    text = original
    if library == "torch":
        pin = r"- pytorch="
        text = re.sub(r"(- torchvision=)[\w.]+", r"\1*", text)  # the solver picks the torchvision that goes with it
    else:
        any_name = "|".join(re.escape(name) for name in library.split("|"))
        pin = rf"- (?:{any_name})==?"
    text, replaced = re.subn(rf"({pin})[\w.+!]+", lambda match: match[1] + version, text)
    if not replaced:
        raise UserError(f"`version` needs a pin of {library} to replace in {file}")
    return file if text == original else _derived_file(f"{file.stem}-{version}", text)


def pins(file: Path) -> dict[str, str]:
    """Returns the versions that an env file asks for, by pip's names. conda's `pytorch` is pip's `torch`."""
    return dict(re.findall(r"- (?:py(?=torch=))?([\w-]+)==?(\d[\d.]*\d)", file.read_text("utf-8")))


def _with_added(file: Path, packages: Sequence[str]) -> Path:
    if not packages:
        return file
    return _derived_file(f"{file.stem}-with-packages", with_packages(file.read_text("utf-8"), sorted(packages)))


def _for_device(file: Path, device: str) -> tuple[Path, str]:
    """Returns the env file for a device, and its digest.

    The digest covers what is installed and not how. So a change of comments, layout or install script reruns nothing.
    """
    cuda = for_cuda(file) if device == "cuda" else None
    if cuda is None:
        return file, digest(read_yaml(file))
    return _derived_file(f"{file.stem}-cuda", env_text(cuda.conda), cuda.script()), digest(cuda)


def _derived_file(name: str, text: str, script: str = "") -> Path:
    """Returns an env file in the cache with this text and this post-deploy script, and writes it if it is new."""
    file = user_cache() / "env-files" / digest(text + script) / f"{name}.yaml"
    if not file.exists():
        if script:  # first, so that the file is never there without it
            write_atomically(file.with_suffix(SCRIPT_SUFFIX), script)
        write_atomically(file, text)
    return file


def _installed_version(package: str) -> str | None:
    """Returns the installed version of a package, or None. One that goes by several names has them joined with |."""
    for name in package.split("|"):
        for distribution in metadata.distributions(name=name):
            return distribution.version
    return None
