"""Resolving a transform's name."""

from pathlib import Path
from typing import cast

from loaderbench.errors import UserError, unknown
from loaderbench.locations import preset_transforms
from loaderbench.schema.parts import TransformRef
from loaderbench.study.identity import own_code_digest
from loaderbench.study.own_code import OWN, constant, require_name
from loaderkit.media.traits import TRAITS


def resolve_transform(name: str, task: str, medium: str = "image") -> TransformRef:
    """`task` is the dataset's, which a user's own transform is taken to be for."""
    if medium != "image" and name != TRAITS[medium].transform:
        raise UserError(f"the one transform for {medium} is `{TRAITS[medium].transform}`, so leave {name!r} out")
    if own := OWN.fullmatch(name):
        require_name(file := Path(own["file"]), own["name"], "name")
        return TransformRef(f"{file.name}:{own['name']}", str(file), own["name"], own_code_digest(file))
    if name.endswith(".py"):
        raise UserError(f"transform {name!r}: add the name that it has in that file, as in {name}:train_transform")
    if name not in preset_transforms():
        raise UserError(f"{unknown('transform', name, sorted(preset_transforms()))} Your own is given as file.py:name")
    file = preset_transforms()[name]
    if (meant := constant(file, "MEDIUM") or "image") != medium:
        raise UserError(f"the transform {name!r} is for {meant}, and not for images")
    if task not in (tasks := cast(tuple[str], constant(file, "TASKS"))):
        raise UserError(f"the transform {name!r} is for {' and '.join(tasks)}; for {task}, use `paper` or your own")
    return TransformRef(name, str(file), None, own_code_digest(file))
