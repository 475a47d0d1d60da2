"""Which software a job runs in: a conda env for the CPU or for CUDA, or the active environment.

An env file with changes, such as added packages, is written to the user's cache as a *derived* file.
On a GPU, a shipped env takes the torch that suits the machine, and any other keeps the version that it pins.
"""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from loaderbench.envs.cuda import SCRIPT_SUFFIX, for_cuda, lists_dependencies, shared_torch
from loaderbench.envs.cuda_builds import FALLBACK, CudaBuild
from loaderbench.errors import UserError
from loaderbench.host.disk import write_atomically
from loaderbench.locations import ENVS, user_cache
from loaderbench.study.identity import digest
from loaderbench.study.packages import env_text, package_name, split_dependencies, with_packages
from loaderbench.study.yaml_files import read_yaml

# The ending of the name of an env file to which a medium's packages have been added. Audio and video share one env.
MEDIUM_SUFFIXES = {"text": "text", "audio": "av", "video": "av"}
PINNED_FOLDER = "pinned"  # among the derived files, it holds those whose version of torch is not ours to change
# A pin of conda's or pip's, such as conda-forge::pytorch=2.10.0=cpu*, pytorch-gpu=2.10 or torch==2.10.*
TORCH_2_10 = re.compile(r"(\S+::)?(py)?torch(-[cg]pu)?[ =~]+2\.10\b")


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
    if medium not in MEDIUM_SUFFIXES or shared_torch(file):  # a CUDA env's file is final: its script has the packages
        return file
    content = read_yaml(file)
    if not lists_dependencies(content):
        return file
    conda, pip = split_dependencies(content)
    listed_names = {re.split(r"[=<>!~ ]", dependency)[0] for dependency in (*conda, *pip)}
    if "transformers" in listed_names:  # it brings tokenizers, and takes only a few versions of that
        listed_names.add("tokenizers")
    needed = added_for(medium, purpose)

    def not_yet_listed(installer: str) -> list[str]:
        return [package for package in needed.get(installer, ()) if package.partition("=")[0] not in listed_names]

    dependencies = [*conda, *not_yet_listed("conda"), {"pip": [*pip, *not_yet_listed("pip")]}]
    text = env_text(content | {"dependencies": dependencies})
    # Up to 2.10, each torch has a torchcodec of its own. The one that the medium asks for takes any later torch.
    if any(TORCH_2_10.match(dependency) for dependency in (*conda, *pip)) and "torchcodec" not in listed_names:
        text = _repinned(text, "torchcodec", FALLBACK.torchcodec)
    return _derived_file(f"{file.stem}-{MEDIUM_SUFFIXES[medium]}", text, follows_gpu=_follows_gpu(file))


def with_cuda_build(file: Path, build: CudaBuild | None) -> Path:
    """Returns a shipped env file with the versions of this build. Any other file, or any on a CPU, stays as it is."""
    if build is None or not _follows_gpu(file):
        return file
    original = file.read_text("utf-8")
    text = _repinned(original, "pytorch", build.torch)
    text = _repinned(text, "torchvision", build.torchvision)
    text = _repinned(text, "torchcodec", build.torchcodec)
    # Another `version` of DALI may have no package for CUDA 13, and that for CUDA 12 runs with a newer driver too.
    text = text.replace(FALLBACK.dali, build.dali)
    return file if text == original else _derived_file(file.stem, text)


def with_version(file: Path, packages: list[str], version: str) -> Path:
    """Returns the env file with another version of the adapter's library, which is the first of its packages."""
    original = file.read_text("utf-8")
    library = packages[0] if packages else "its library"
    name = f"{file.stem}-{version}"
    any_name = "pytorch" if library == "torch" else "|".join(re.escape(alias) for alias in library.split("|"))
    if not re.search(_pin_pattern(any_name), original):
        raise UserError(f"`version` needs a pin of {library} to replace in {file}")
    text = _repinned(original, any_name, version)
    if library == "torch":
        return _derived_file(name, _repinned(text, "torchvision", "*"))  # the solver picks the one that goes with it
    return file if text == original else _derived_file(name, text, follows_gpu=_follows_gpu(file))


def pins(file: Path) -> dict[str, str]:
    """Returns the versions that an env file asks for, by pip's names. conda's `pytorch` is pip's `torch`."""
    return dict(re.findall(r"- (?:py(?=torch=))?([\w-]+)==?(\d[\d.]*\d)", file.read_text("utf-8")))


def _pin_pattern(name_pattern: str) -> str:
    """Returns a pattern for a pin of conda's or pip's in an env file. Its one group is all before the version."""
    return rf"(- (?:{name_pattern})==?)[\w.+!]+"


def _repinned(text: str, name_pattern: str, version: str) -> str:
    """Returns an env file's text with this version in the pin of a package, if it has such a pin."""
    return re.sub(_pin_pattern(name_pattern), lambda match: match[1] + version, text)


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


def _follows_gpu(file: Path) -> bool:
    """Returns whether this is a shipped env file, or was derived from one without a choice of torch."""
    return file.parent == ENVS or file.parent.parent == _derived_folder()


def _derived_folder() -> Path:
    return user_cache() / "env-files"


def _derived_file(name: str, text: str, script: str = "", follows_gpu: bool = False) -> Path:
    """Returns an env file in the cache with this text and this post-deploy script, and writes it if it is new."""
    folder = _derived_folder() if follows_gpu else _derived_folder() / PINNED_FOLDER
    file = folder / digest(text + script) / f"{name}.yaml"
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
