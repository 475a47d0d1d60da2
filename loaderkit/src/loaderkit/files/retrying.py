"""Trying a download again, for as long as it makes progress."""

import sys
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PAUSES_S = (1, 2, 4, 8, 15, 30)  # after each failure in a row that brought nothing new


def is_temporary_status(status: int) -> bool:
    """Returns whether an HTTP request that failed with this status may succeed later."""
    return status >= 500 or status in (408, 429)


def with_retries(
    attempt: Callable[[], T], is_temporary: Callable[[Exception], bool], progress: Callable[[], int] = lambda: 0
) -> T:
    """Returns what `attempt` returns. Raises its last error if that isn't temporary, or once the pauses are used up.

    The pauses start afresh whenever `progress` is higher than ever before.
    """
    furthest = progress()
    pauses = list(PAUSES_S)
    while True:
        try:
            return attempt()
        except Exception as error:
            if not is_temporary(error):
                raise
            reached = progress()
            if reached > furthest:
                furthest = reached
                pauses = list(PAUSES_S)
            elif pauses:
                print(f"the download failed; trying again in {pauses[0]} s", file=sys.stderr)
                time.sleep(pauses.pop(0))
            else:
                raise
