"""Errors whose message is all that a user needs to see."""

import difflib
from collections.abc import Iterable

from loaderbench.schema.findings import Finding
from loaderkit.dataset.manifest import Unsupported as Unsupported
from loaderkit.dataset.manifest import UserError as UserError


class JobFailed(UserError):
    def __init__(self, cause: Finding) -> None:
        super().__init__(cause.message)
        self.code = cause.code


class OutOfTime(Exception):
    """A job's deadline has passed."""


def unknown(what: str, value: object, valid: Iterable[object]) -> str:
    """Name a wrong value and the nearest right one."""
    choices = {str(choice).lower(): str(choice) for choice in valid}
    nearest = difflib.get_close_matches(str(value).lower(), choices, n=1, cutoff=0)
    hint = f"did you mean {choices[nearest[0]]!r}?" if nearest else "none is defined"
    return f"unknown {what} {value!r}; {hint}"
