"""Errors whose message is all that a user needs to see."""

import difflib
from collections.abc import Iterable

from loaderbench.schema.findings import Finding
from loaderkit.errors import Unsupported as Unsupported
from loaderkit.errors import UserError as UserError

LONGEST_QUOTE = 300  # characters of another program's message


class JobFailed(UserError):
    """A job has failed, for a cause that has a code."""

    def __init__(self, cause: Finding) -> None:
        super().__init__(cause.message)
        self.code = cause.code


class OutOfTime(Exception):
    """A job's deadline has passed."""


def unknown(what: str, value: object, valid: Iterable[object]) -> str:
    """Returns a message that names a wrong value and the nearest valid one. `what` is its kind, such as "loader"."""
    choices = {str(choice).lower(): str(choice) for choice in valid}
    nearest = difflib.get_close_matches(str(value).lower(), choices, n=1, cutoff=0)
    hint = f"did you mean {choices[nearest[0]]!r}?" if nearest else "none is defined"
    return f"unknown {what} {value!r}; {hint}"


def one_line(text: str) -> str:
    """Returns the beginning of another program's message, on one line, to be quoted in an error."""
    return " ".join(text.split())[:LONGEST_QUOTE]
