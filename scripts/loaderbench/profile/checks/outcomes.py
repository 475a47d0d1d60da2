"""What a check returns, and the lines of the user's code that a fault points to."""

import re
from pathlib import Path

from loaderbench.profile.agent.events.loader_events import NOTEBOOK_CELL, EpochStart
from loaderbench.profile.types import Fault, Remark, Unchecked
from loaderbench.schema.findings import Code

FEWEST_SAMPLES = 16  # to judge by
TOO_FEW_SAMPLES = "too few samples were seen"

# A check returns its own code if the loader passed, and None if it doesn't apply to that loader.
Outcome = Fault | Remark | Unchecked | Code | None


def fault(code: Code, evidence: str, place: str, remedy: str) -> Fault:
    line = relative_place(place)
    return Fault(code=code, message=f"{evidence}. At {line}, {remedy}.", evidence=evidence, line=line, remedy=remedy)


def remark(code: Code, evidence: str, place: str, advice: str) -> Remark:
    """Returns a note. The advice says when this is fine, and what to do otherwise."""
    return Remark(code, f"{evidence}, at {relative_place(place)}. {advice[0].upper()}{advice[1:]} ({code}).")


def dataset_line(start: EpochStart) -> str:
    """Returns the method that makes the samples if it is the user's, and otherwise where the loader is built."""
    method = "__iter__" if start.iterable else "__getitem__"
    return start.places.get(method) or start.site


def order_line(start: EpochStart) -> str:
    """Returns where the samples are chosen: by an IterableDataset itself, and otherwise by the loader's sampler."""
    return dataset_line(start) if start.iterable else start.site


def relative_place(place: str) -> str:
    """Returns a path or a `file:line` as it is shown: relative to the working folder, or to an env's packages."""
    in_a_cell = re.fullmatch(rf"({NOTEBOOK_CELL}\d+):(\d+)", place)
    if in_a_cell:
        return f"{in_a_cell[1]}, line {in_a_cell[2]}"
    in_a_package = re.fullmatch(r".*/(?:site|dist)-packages/(.+:\d+)", place)
    if in_a_package:
        return in_a_package[1]
    path = Path(place).absolute()
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return str(path)
