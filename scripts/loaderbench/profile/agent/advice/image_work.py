"""What a batch shows of the work on its images: the files that were opened, and the transform that was called.

The transform is the Compose that the Dataset really called, wherever the script keeps it.
"""

from __future__ import annotations

import os
import sys
from typing import Any

import torch

from ..event_log import never_raises
from ..script import user_code
from .image_work_types import RGB_ARRAY, RGB_IMAGE, RGB_TENSOR, ImageWork, TransformSeen
from .transform_source import NotWritable, Writer

INSTALLED_BY_NAME = ("albumentations", "timm")  # the envs of `advise` have the other libraries
EXAMPLE_FILES = 4

_latest: tuple[Any, dict[str, Any]] | None = None  # the transform that was described last, and its description


@never_raises
def kind_of_input(arguments: tuple[Any, ...], options: dict[str, Any]) -> str:
    """Returns what a Compose is called with, in words."""
    if len(arguments) + len(options) != 1:
        return f"several inputs ({', '.join(options)})" if options else "several inputs"
    [image] = arguments or options.values()
    kind = type(image)
    if kind.__module__.startswith("PIL."):
        mode = getattr(image, "mode", None)
        return RGB_IMAGE if mode == "RGB" else f"an image of mode {mode}"
    if kind.__module__ == "numpy" and kind.__name__ == "ndarray":
        is_rgb = image.dtype.char == "B" and image.shape[2:] == (3,)
        return RGB_ARRAY if is_rgb else "an array that is not 8-bit RGB"
    if issubclass(kind, torch.Tensor) and kind.__module__.startswith("torch"):
        is_rgb = image.dtype is torch.uint8 and image.shape[:-2] == (3,)
        return RGB_TENSOR if is_rgb else "a tensor that is not 8-bit RGB"
    return f"a {kind.__name__}"


@never_raises
def of_batch(composes: list[tuple[Any, str]], files: list[Any], in_detail: bool) -> dict[str, Any]:
    """Returns an ImageWork. `composes` has each call of an outermost Compose, with the kind of its input."""
    work = ImageWork(files=len(files), calls=len(composes), inputs=[], example_files=[], transforms=[])
    if in_detail:
        work.inputs.extend(sorted({kind for _, kind in composes}))
        work.example_files.extend(os.path.abspath(os.fsdecode(file)) for file in files[-EXAMPLE_FILES:])
        distinct = list({id(compose): compose for compose, _ in composes}.values())
        work.transforms.extend(_describe_once(compose) for compose in distinct[:2])
    return work._asdict()


def _describe_once(transform: Any) -> dict[str, Any]:
    global _latest
    if _latest is None or _latest[0] is not transform:
        _latest = (transform, describe(transform)._asdict())
    return _latest[1]


def describe(transform: Any) -> TransformSeen:
    """Returns how `advise` could get this transform."""
    writer = Writer()
    try:
        source = writer.write_transform(transform)
    except Exception as error:
        obstacle = str(error) if isinstance(error, NotWritable) else "one of its steps"
        return TransformSeen(None, obstacle, modules=[], versions={}, variable=_variable_holding(transform))
    packages = {module.partition(".")[0] for module in writer.modules}
    versions = {name: str(sys.modules[name].__version__) for name in INSTALLED_BY_NAME if name in packages}
    return TransformSeen(source, None, modules=sorted(writer.modules), versions=versions, variable=None)


def _variable_holding(transform: Any) -> str | None:
    """Returns `file.py:name` for a global of the user's. The script's own don't count, as importing it may train."""
    script = user_code.attributes(sys.modules.get("__main__")).get("__file__")
    for module in user_code.user_modules():
        members = user_code.attributes(module)
        file = members.get("__file__")
        for name, value in list(members.items()):
            if value is transform and file and file != script:
                return f"{os.path.abspath(file)}:{name}"
    return None
