"""The errors that loaderkit raises, and how their messages name things."""

from collections.abc import Iterable

MOST_NAMED = 5


class UserError(Exception):
    """Bad input or a bad environment. The message is all that a user needs to see."""


class Unsupported(Exception):
    """The library or the machine can't do what is asked. The message is the reason."""


class Unreadable(ValueError):
    """One sample is damaged, missing or in an unknown format. The message is the reason, without the file's name."""


def some_of(names: Iterable[str], most: int = MOST_NAMED) -> str:
    """Returns the first few names for a message, and how many more there are."""
    names = list(names)
    first = ", ".join(names[:most])
    if len(names) <= most:
        return first
    return f"{first} and {len(names) - most:,} more"
