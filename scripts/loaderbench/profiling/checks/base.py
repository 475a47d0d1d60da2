"""What a check gives."""

from pathlib import Path

from loaderbench.model.findings import Code
from loaderbench.profiling.types import Fault, Unchecked

FEWEST = 16  # samples, to judge by

Outcome = Fault | Unchecked | Code | None


def fault(code: Code, evidence: str, place: str, remedy: str) -> Fault:
    return Fault(code, f"{evidence}. At {shown(place)}, {remedy}.", evidence, shown(place), remedy)


def shown(place: str) -> str:
    """From the current folder, if it is below it."""
    path = Path(place).absolute()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
