"""Finding out which trials the user's env and Dataset allow, and lending the process loaderkit for them."""

from __future__ import annotations

import random
import re
import statistics
import sys
from importlib import import_module
from importlib.util import find_spec
from time import monotonic
from typing import Any

from .kept_loaders import LoaderParts
from .trial_messages import Survey

OLDEST_PYTHON = (3, 10)
# What loaderkit needs: each package's module, and its oldest version.
OLDEST_VERSIONS = {"torch": (2, 4), "torchvision": (0, 19), "numpy": (1, 26), "PIL": (10, 4)}
MOST_MEASURED_IMAGES = 2000
FEWEST_MEASURED_IMAGES = 50
MEASURING_S = 1
LARGE_IMAGE = 1_000_000  # pixels, from which the cache may also keep an image at a half, a quarter and an eighth
ALL_SCALES = 4 / 3
STANDARD_ERRORS = 3  # that are added to the mean size, as a few huge images may have been missed


def survey(parts: LoaderParts, loaderkit_folder: str) -> Survey:
    """Returns what can be tried. If the env has no loaderkit, that in `loaderkit_folder` becomes importable."""
    spec = find_spec("loaderkit")
    origin = spec.origin if spec else None  # a plain folder of that name has none
    has_own_loaderkit = origin is not None and not origin.startswith(loaderkit_folder)
    obstacle = None if has_own_loaderkit else _missing_requirement()
    if not obstacle:
        if origin is None:
            sys.path.append(loaderkit_folder)  # spawned workers are given this list
        obstacle = _import_error()
    return Survey(
        python=sys.executable,
        has_pip=find_spec("pip") is not None,
        has_in_order=parts.options.get("in_order") is True,
        has_own_loaderkit=has_own_loaderkit,
        why_no_loaderkit=obstacle,
        decoded_bytes=None if obstacle or parts.is_iterable else _decoded_bytes(parts.options["dataset"]),
    )


def _missing_requirement() -> str | None:
    if sys.version_info < OLDEST_PYTHON:
        return f"it needs Python {_dotted(OLDEST_PYTHON)} or later"
    for name, oldest in OLDEST_VERSIONS.items():
        package = "Pillow" if name == "PIL" else name
        if find_spec(name) is None:
            return f"it needs {package}, which the script's env doesn't have"
        if name in sys.modules:  # loaderkit uses only what the script has imported
            version = tuple(map(int, re.findall(r"\d+", str(sys.modules[name].__version__))))
            if version < oldest:
                return f"it needs {package} {_dotted(oldest)} or later"
    return None


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _import_error() -> str | None:
    try:
        import_module("loaderkit.dataloader.loader")
    except Exception as error:  # a broken library may raise anything
        return f"importing it fails with {type(error).__name__}"
    return None


def _decoded_bytes(dataset: Any) -> int | None:
    """Estimates the size of all decoded images from some files' headers, or returns None if it is no ImageFolder."""
    if "torchvision" not in sys.modules:
        return None
    known = import_module("loaderkit.dataloader.known_datasets")
    if not known.is_known(dataset):
        return None
    locate = known.Locator()
    count = len(dataset)
    until = monotonic() + MEASURING_S
    sizes = []
    for index in random.Random(0).sample(range(count), min(count, MOST_MEASURED_IMAGES)):
        folder, reader, position = locate(dataset, index)
        if reader != known.FOLDER or not known.opens_with_pillow(folder.loader):
            return None
        sizes.append(_cached_size(folder.samples[position][0]))
        if len(sizes) >= FEWEST_MEASURED_IMAGES and monotonic() > until:
            break
    unmeasured_share = 1 - len(sizes) / count
    error = statistics.pstdev(sizes) * (unmeasured_share / len(sizes)) ** 0.5
    return round(count * (statistics.fmean(sizes) + STANDARD_ERRORS * error))


def _cached_size(path: Any) -> float:
    try:
        with import_module("PIL.Image").open(path) as image:
            pixels = image.width * image.height
    except Exception:  # the file's error is the script's own to meet
        return 0
    return 3 * pixels * (ALL_SCALES if pixels >= LARGE_IMAGE else 1)
