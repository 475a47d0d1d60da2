"""Resolving a transform's name."""

from pathlib import Path
from typing import cast

from loaderbench.errors import UserError, unknown
from loaderbench.locations import preset_transforms
from loaderbench.schema.parts import TransformRef
from loaderbench.study.identity import own_code_digest
from loaderbench.study.own_code import OWN, constant, require_name
from loaderkit.media.traits import TRAITS, USUAL_MEDIUM


def resolve_transform(name: str, task: str, medium: str = USUAL_MEDIUM) -> TransformRef:
    """Returns what a grid's `transform` stands for. `task` is the dataset's, which a user's own is taken to be for."""
    traits = TRAITS[medium]
    if not traits.has_other_transforms and name != traits.transform:
        raise UserError(f"the one transform for {medium} is `{traits.transform}`, so leave {name!r} out")
    users = OWN.fullmatch(name)
    if users:
        file = Path(users["file"])
        attribute = users["name"]
        require_name(file, attribute, "name")
        return TransformRef(f"{file.name}:{attribute}", str(file), attribute, code=own_code_digest(file))
    if name.endswith(".py"):
        raise UserError(f"transform {name!r}: add the name that it has in that file, as in {name}:train_transform")
    return _preset(name, task, medium)


def _preset(name: str, task: str, medium: str) -> TransformRef:
    presets = preset_transforms()
    if name not in presets:
        raise UserError(f"{unknown('transform', name, sorted(presets))} Your own is given as file.py:name")
    file = presets[name]
    its_medium = constant(file, "MEDIUM") or USUAL_MEDIUM
    if its_medium != medium:
        raise UserError(f"the transform {name!r} is for {its_medium}, and not for {TRAITS[medium].plural}")
    tasks = cast(tuple[str], constant(file, "TASKS"))
    if task not in tasks:
        raise UserError(f"the transform {name!r} is for {' and '.join(tasks)}; for {task}, use `paper` or your own")
    return TransformRef(name, str(file), attribute=None, code=own_code_digest(file))
