"""What a check gives."""

from pathlib import Path

from loaderbench.profile.agent.events import Pass
from loaderbench.profile.types import Fault, Unchecked
from loaderbench.schema.findings import Code

FEWEST = 16  # samples, to judge by

Outcome = Fault | Unchecked | Code | None


def fault(code: Code, evidence: str, place: str, remedy: str) -> Fault:
    return Fault(code, f"{evidence}. At {shown(place)}, {remedy}.", evidence, shown(place), remedy)


def dataset_line(start: Pass) -> str:
    """The method that makes the samples, if it is the user's. Otherwise where the loader is built."""
    return start.places.get("__iter__" if start.iterable else "__getitem__") or start.site


def order_line(start: Pass) -> str:
    """A stream chooses its own samples. Any other Dataset's are chosen by the loader's sampler."""
    return dataset_line(start) if start.iterable else start.site


def shown(place: str) -> str:
    """From the current folder, if it is below it."""
    path = Path(place).absolute()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
