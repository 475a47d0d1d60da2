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
    """Returns the transform that a name in a grid stands for.

    `task` is the dataset's task. A user's own transform is assumed to be for that task.
    """
    traits = TRAITS[medium]
    if not traits.has_other_transforms and name != traits.transform:
        raise UserError(f"the one transform for {medium} is `{traits.transform}`, so leave {name!r} out")
    users_transform = OWN.fullmatch(name)
    if users_transform:
        file = Path(users_transform["file"])
        attribute = users_transform["name"]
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
    preset_medium = constant(file, "MEDIUM") or USUAL_MEDIUM
    if preset_medium != medium:
        raise UserError(f"the transform {name!r} is for {preset_medium}, and not for {TRAITS[medium].plural}")
    tasks = cast(tuple[str], constant(file, "TASKS"))
    if task not in tasks:
        raise UserError(f"the transform {name!r} is for {' and '.join(tasks)}; for {task}, use `paper` or your own")
    return TransformRef(name, str(file), attribute=None, code=own_code_digest(file))
