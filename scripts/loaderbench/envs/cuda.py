"""An env for CUDA, from the file for the CPU: conda gives all but PyTorch, which comes as PyPI's CUDA wheels."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loaderbench.envs import install_wheels
from loaderbench.study.packages import HELD, env_text, split_dependencies
from loaderbench.study.yaml_files import read_yaml

TORCH = re.compile(r"(?:\S+::)?(?P<name>pytorch|torchvision)(?:==?(?P<version>[\w.*]+)(?:=(?P<build>\S+))?)?")
GPU_READINGS = "nvidia-ml-py==13.620.70"
SCRIPT_SUFFIX = ".post-deploy.sh"  # Snakemake runs it in the new env, with the interpreter on its first line


@dataclass(frozen=True)
class CudaEnv:
    conda: dict[str, Any]  # an env file's content, with no `pip:` list
    shared: list[str]  # requirements that all envs link from one copy; torch's is the first
    own: list[str]  # the `pip:` list

    def script(self) -> str:
        """conda would install a `pip:` list before this runs, and with it a copy of torch. So that list is in here."""
        code = Path(install_wheels.__file__).read_text("utf-8")
        return f"#!/usr/bin/env python -I\n{code}\n\ninstall({self.shared!r}, {self.own!r})\n"

    def standalone(self) -> str:
        """One file for `conda env create`, which shares nothing."""
        pip = [*dict.fromkeys([*self.shared, *self.own])]
        return env_text(self.conda | {"dependencies": [*self.conda["dependencies"], {"pip": pip}]})


def for_cuda(file: Path) -> CudaEnv | None:
    """None unless the file asks for conda's CPU build of PyTorch. Any other is used as it is."""
    content = read_yaml(file)
    if not (isinstance(content, dict) and isinstance(content.get("dependencies"), list)):
        return None  # conda says what is wrong with it
    conda, pip = split_dependencies(content)
    moved = {found["name"]: found for each in conda if (found := TORCH.fullmatch(each))}
    if "pytorch" not in moved or not (moved["pytorch"]["build"] or "").startswith("cpu"):
        return None
    shared = [_requirement(name, moved[name]["version"]) for name in sorted(moved)]
    conda = [each for each in conda if not TORCH.fullmatch(each)]
    return CudaEnv(content | {"dependencies": conda}, [*shared, GPU_READINGS], pip)


def _requirement(name: str, version: str | None) -> str:
    number = (version or "").rstrip(".*")
    return f"{HELD[name]}=={number}.*" if number else HELD[name]


def shared_torch(file: Path) -> str | None:
    """The requirement for torch, if this is the file of a CUDA env."""
    script = file.with_suffix(SCRIPT_SUFFIX)
    found = script.is_file() and re.search(rb"(?m)^install\(\['(torch[^']*)'", script.read_bytes())
    return found[1].decode() if found else None
