"""Try a user's own transform on a dataset's oddest images, before anything is converted for it."""

import ast
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from loaderbench.errors import UserError
from loaderbench.manifest import Dataset, Entry, labels_of
from loaderbench.measuring.request import load_transform
from loaderbench.model.jobs import TransformJob
from loaderbench.model.parts import TransformRef
from loaderbench.model.records import Result
from loaderbench.portable.calling import Plain
from loaderbench.portable.transform import open_image

SPREAD = 32  # images at even steps through the dataset, besides the extremes
TRIES = 3  # for each, as a step may apply only now and then
EXTREMES: list[Callable[[Entry], float]] = [
    lambda entry: entry.width,
    lambda entry: entry.height,
    lambda entry: entry.width / entry.height,
    lambda entry: len(labels_of(entry.target)),
]


def run(job: TransformJob) -> Result:
    dataset, name = Dataset.open(job.dataset), job.transform.attribute
    entries = list(dataset.entries())
    chosen = [end(entries, key=key) for key in EXTREMES for end in (min, max)] + entries[:: len(entries) // SPREAD + 1]
    with _blamed(job.transform, "can't be imported"):
        plain = Plain(load_transform(job.transform, dataset))
    seen: dict[str, str] = {}  # the first image that gave each kind of result
    for entry in chosen * TRIES:
        shown = f"{entry.file if entry.in_source else f'image {entry.id}'} ({entry.width}×{entry.height})"
        with _blamed(job.transform, f"fails on {shown}"):
            image, target = plain(open_image(dataset.read(entry)), entry.target)
            if "boxes" in target and target["boxes"].size != 4 * len(target["labels"]):
                raise ValueError(
                    f"it returns {len(target['labels'])} labels, and boxes of shape {target['boxes'].shape}"
                )
            if not np.isfinite(image).all():
                raise ValueError("it returns values that are not finite")
        seen.setdefault(f"{image.dtype} {'×'.join(map(str, image.shape))}", shown)
        if len(seen) > 1:
            both = " and ".join(f"{result} for {first}" for result, first in seen.items())
            raise UserError(
                f"{_definition(job.transform)}: {name} gives {both}. A batch needs one shape, so resize or crop"
            )
    return Result(headline=f"gives {next(iter(seen))}")


@contextmanager
def _blamed(transform: TransformRef, what: str) -> Iterator[None]:
    """Names the last line of the user's code that ran, or else the one that defines the transform."""
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        folder, frames = Path(transform.file).parent, traceback.extract_tb(error.__traceback__)
        own = [each for each in frames if folder in (path := Path(each.filename)).parents and not _is_library(path)]
        where = f"{own[-1].filename}, line {own[-1].lineno}" if own else _definition(transform)
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        if isinstance(error, ModuleNotFoundError):
            cause += ". Name its package under `packages` in a study, or with --with"
        raise UserError(f"{where}: {transform.attribute} {what}: {cause}") from None


def _is_library(path: Path) -> bool:
    """Envs and this package may lie below the user's folder too."""
    return (
        "site-packages" in path.parts
        or path.is_relative_to(Path(__file__).parents[1])
        or path.is_relative_to(sys.prefix)
    )


def _definition(transform: TransformRef) -> str:
    lines = [
        node.lineno
        for node in ast.walk(ast.parse(Path(transform.file).read_bytes()))
        if (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == transform.attribute)
        or (isinstance(node, ast.FunctionDef | ast.ClassDef | ast.alias) and node.name == transform.attribute)
    ]
    return f"{transform.file}, line {max(lines, default=1)}"
