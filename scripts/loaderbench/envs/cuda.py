"""Deriving an env for CUDA from the env file for the CPU.

PyTorch and torchvision come from PyPI's CUDA wheels, and conda installs the file's other conda packages.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loaderbench.envs import install_wheels
from loaderbench.study.packages import EXACT_TORCH, HELD, env_text, split_dependencies
from loaderbench.study.yaml_files import read_yaml

# A conda dependency on PyTorch or torchvision, such as conda-forge::pytorch=2.10.0=cpu*
TORCH = re.compile(r"(?:\S+::)?(?P<name>pytorch|torchvision)(?:==?(?P<version>[\w.*]+)(?:=(?P<build>\S+))?)?")
GPU_READINGS = "nvidia-ml-py==13.620.70"
SCRIPT_SUFFIX = ".post-deploy.sh"  # Snakemake runs it in the new env, with the interpreter on its first line


@dataclass(frozen=True)
class CudaEnv:
    conda: dict[str, Any]  # an env file's content, with no `pip:` list
    shared: list[str]  # requirements that all envs link from one copy; torch's is the first
    own: list[str]  # the `pip:` list

    def script(self) -> str:
        """Returns the env's post-deploy script.

        It installs the `pip:` list too. conda would install that before the script runs, and with it a copy of torch.
        """
        code = Path(install_wheels.__file__).read_text("utf-8")
        return f"#!/usr/bin/env python -I\n{code}\n\ninstall({self.shared!r}, {self.own!r})\n"

    def standalone(self) -> str:
        """Returns the text of one file for `conda env create`, whose env shares nothing."""
        pip = list(dict.fromkeys(self.shared + self.own))  # without duplicates
        return env_text(self.conda | {"dependencies": [*self.conda["dependencies"], {"pip": pip}]})


def for_cuda(file: Path) -> CudaEnv | None:
    """Returns the CUDA env for a file that asks for conda's CPU build of PyTorch, and None for any other file."""
    content = read_yaml(file)
    if not lists_dependencies(content):
        return None  # conda says what is wrong with it
    conda, pip = split_dependencies(content)
    torch_packages = {}
    other_packages = []
    for dependency in conda:
        match = TORCH.fullmatch(dependency)
        if match:
            torch_packages[match["name"]] = match
        else:
            other_packages.append(dependency)
    pytorch = torch_packages.get("pytorch")
    if pytorch is None or not (pytorch["build"] or "").startswith("cpu"):
        return None
    wheels = [_requirement(name, torch_packages[name]["version"]) for name in sorted(torch_packages)]
    # A CUDA env has no torch from conda, so it drops the requirements that keep that build in place.
    own = [requirement for requirement in pip if not requirement.startswith(EXACT_TORCH)]
    return CudaEnv(conda=content | {"dependencies": other_packages}, shared=[*wheels, GPU_READINGS], own=own)


def lists_dependencies(content: Any) -> bool:
    """Returns whether the content of an env file has the form that conda wants."""
    return isinstance(content, dict) and isinstance(content.get("dependencies"), list)


def _requirement(conda_name: str, version: str | None) -> str:
    """Returns pip's requirement for a conda package."""
    pip_name = HELD[conda_name]
    number = (version or "").rstrip(".*")
    return f"{pip_name}=={number}.*" if number else pip_name


def shared_torch(file: Path) -> str | None:
    """Returns the requirement for torch if this is the file of a CUDA env, and otherwise None."""
    script = file.with_suffix(SCRIPT_SUFFIX)
    if not script.is_file():
        return None
    match = re.search(rb"(?m)^install\(\['(torch[^']*)'", script.read_bytes())  # in the last line of CudaEnv.script
    return match[1].decode() if match else None
