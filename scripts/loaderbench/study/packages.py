"""The pip requirements of a user's transform or model."""

import io
from typing import Any
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from ruamel.yaml import YAML

from loaderbench.errors import UserError

HELD = {
    "pytorch": "torch",
    "torchvision": "torchvision",
    "numpy": "numpy",
    "pillow": "pillow",
}  # conda's names, and pip's


def package_name(requirement: str) -> str:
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
    """The text of an env file that has these too. pip may not replace what all loaders share to fit them in."""
    content = YAML(typ="safe").load(env)
    conda, pip = split_dependencies(content)
    if {"tokenizers", "transformers"} & set(map(package_name, requirements)):  # the user's choice of version counts
        pip = [each for each in pip if not each.startswith("tokenizers==")]
    pins = [pin for each in conda if len(pin := each.split("=")) > 1 and pin[0] in HELD and pin[1][:1].isdigit()]
    pip += [*(f"{HELD[name]}=={version.rstrip('.*')}.*" for name, version, *_ in pins), *requirements]
    return env_text(content | {"dependencies": [*conda, {"pip": pip}]})


def split_dependencies(content: dict[str, Any]) -> tuple[list[str], list[str]]:
    """conda's, with pip among them, and pip's."""
    conda = [each for each in content["dependencies"] if isinstance(each, str)]
    pip = [item for each in content["dependencies"] if isinstance(each, dict) for item in each.get("pip") or ()]
    return [*conda, *["pip"] * ("pip" not in conda)], pip


def env_text(content: dict[str, Any]) -> str:
    yaml = YAML(typ="safe")
    yaml.default_flow_style, yaml.width = False, 10_000
    yaml.dump(content, text := io.StringIO())
    return text.getvalue()
