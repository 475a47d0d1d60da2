"""The pip requirements of a user's transform or model."""

import io
import re
from typing import Any
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from ruamel.yaml import YAML

from loaderbench.errors import UserError

# The packages whose versions are held the same in all loaders' envs: conda's name, and pip's name.
HELD = {"pytorch": "torch", "torchvision": "torchvision", "numpy": "numpy", "pillow": "pillow"}
# Matches conda's pin of a CPU build of torch or torchvision, such as pytorch=2.13.0=cpu_mkl*
CPU_BUILD = re.compile(r"(pytorch|torchvision)=\d+\.\d+\.\d+=cpu")
# The requirements that keep pip from replacing those builds start with these texts.
EXACT_TORCH = ("torch===", "torchvision===")


def package_name(requirement: str) -> str:
    """Returns the package that a pip requirement names. Raises if it is none, or if its URL may hold a secret."""
    try:
        parsed = Requirement(requirement)
    except InvalidRequirement:
        shown = requirement.rpartition("@")[2] if "://" in requirement else requirement
        raise UserError(f"packages: {shown!r} is not a pip requirement, such as albumentations==2.0.8") from None
    url = urlsplit(parsed.url or "")
    if url.password or url.query or (url.username and "ssh" not in url.scheme):
        raise UserError(
            f"packages: the URL of {parsed.name} may hold a password or token; put that in ~/.netrc instead"
        )
    return parsed.name


def with_packages(env: str, requirements: list[str]) -> str:
    """Returns the text of the env file `env` with these pip requirements added.

    The packages in HELD are pinned for pip too, so that pip can't replace them to satisfy the new requirements.
    """
    content = YAML(typ="safe").load(env)
    conda, pip = split_dependencies(content)
    if {"tokenizers", "transformers"} & set(map(package_name, requirements)):  # the user's choice of version counts
        pip = [requirement for requirement in pip if not requirement.startswith("tokenizers==")]
    pip += _held_versions(conda)
    pip += requirements
    return env_text(content | {"dependencies": [*conda, {"pip": pip}]})


def _held_versions(conda: list[str]) -> list[str]:
    """Returns pip's requirements for the shared packages that conda has pinned.

    conda runs pip with --upgrade. If pip's settings name one of PyTorch's indexes, `==` would let it swap conda's torch
    for a build such as 2.13.0+cpu, beside which conda's torchvision fails. `===` admits no other build.
    """
    requirements = []
    for dependency in conda:
        name, _, rest = dependency.partition("=")
        version = rest.partition("=")[0]  # a build may follow
        if CPU_BUILD.match(dependency):
            requirements.append(f"{HELD[name]}==={version}")
        elif name in HELD and version[:1].isdigit():
            requirements.append(f"{HELD[name]}=={version.rstrip('.*')}.*")
    return requirements


def split_dependencies(content: dict[str, Any]) -> tuple[list[str], list[str]]:
    """Returns an env file's conda packages, with pip among them, and its pip requirements."""
    conda = []
    pip: list[str] = []
    for dependency in content["dependencies"]:
        if isinstance(dependency, str):
            conda.append(dependency)
        elif isinstance(dependency, dict):
            pip += dependency.get("pip") or ()
    if "pip" not in conda:
        conda.append("pip")
    return conda, pip


def env_text(content: dict[str, Any]) -> str:
    """Returns the text of an env file with this content."""
    yaml = YAML(typ="safe")
    yaml.default_flow_style = False
    yaml.width = 10_000  # so that no requirement is wrapped
    text = io.StringIO()
    yaml.dump(content, text)
    return text.getvalue()
