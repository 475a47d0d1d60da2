"""Going on when a part of the analysis fails, so that a fault of ours costs only that part and not the whole profile.

Only an error's type is told, as its text may hold the user's data.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from loaderbench.profile.types import LoaderProfile, Unchecked
from loaderbench.schema.findings import Code

OUR_FAULT = "which is a fault in loaderbench"

Result = TypeVar("Result")


class FailedCheck(Unchecked):
    """A check that has raised an error."""


def attempt(code: Code, check: Callable[..., Result], *arguments: Any) -> Result | FailedCheck:
    """Returns the check's outcome, or that its code is not checked if it raises."""
    try:
        return check(*arguments)
    except Exception as error:
        return FailedCheck(code, f"the check failed with {type(error).__name__}")


@contextmanager
def noting_failure(notes: list[str], work: str) -> Iterator[None]:
    """Turns an error in the block into a note. `work` starts its sentence, as "Drawing a batch" would."""
    try:
        yield
    except Exception as error:
        notes.append(f"{work} failed with {type(error).__name__}, {OUR_FAULT}.")


def notes_on_failed_checks(loaders: list[LoaderProfile]) -> list[str]:
    codes: set[Code] = set()
    for loader in loaders:
        codes.update(outcome.code for outcome in loader.not_checked if isinstance(outcome, FailedCheck))
    return [f"The check for {code} failed, {OUR_FAULT}." for code in sorted(codes)]
