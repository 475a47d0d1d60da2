"""A run's side of taking turns: a clock that stands still while it is frozen, and signs to and from its supervisor."""

import mmap
import os
import threading
import time
from enum import IntEnum
from functools import cache
from pathlib import Path

SEAT_VARIABLE = "LOADERBENCH_SEAT"


class Sign(IntEnum):
    """Places in the memory that a run and its supervisor share."""

    FROZEN_S = 0
    # From the run.
    READY = 1  # it has imported all that it needs
    DELIVERING = 2
    WARM = 3  # its window is open
    ENOUGH = 4  # its window has closed
    # From the supervisor.
    START = 5
    STOP = 6  # once it has enough


class Seat:
    def __init__(self, path: Path) -> None:
        with path.open("a+b") as file:
            file.truncate(8 * len(Sign))
            self.signs = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")

    def give(self, sign: Sign, value: float = 1) -> None:
        self.signs[sign] = value  # type: ignore[call-overload]

    def now(self) -> float:
        while True:  # a freeze between the two readings would put them a turn apart
            frozen_s, now = self.signs[Sign.FROZEN_S], time.monotonic()
            if frozen_s == self.signs[Sign.FROZEN_S]:
                return now - frozen_s


@cache
def own_seat() -> Seat | None:
    """None in a run that is timed alone."""
    return Seat(Path(path)) if (path := os.environ.get(SEAT_VARIABLE)) else None


def now() -> float:
    return seat.now() if (seat := own_seat()) else time.monotonic()


def wait_for_start() -> None:
    if seat := own_seat():
        seat.give(Sign.READY)
        while not seat.signs[Sign.START]:
            time.sleep(0.02)


def may_stop(warm: bool, enough: bool) -> bool:
    """Called after every step. A run that takes turns goes on until the other has had enough too."""
    if not (seat := own_seat()):
        return enough
    seat.give(Sign.DELIVERING)
    seat.give(Sign.WARM, warm or enough)
    seat.give(Sign.ENOUGH, enough)
    return enough and bool(seat.signs[Sign.STOP])


def hold(seconds: float) -> None:
    """Lets this much of the run's own time pass. It is no plain sleep, so that it isn't taken for the loader's."""
    until, never = now() + seconds, threading.Event()
    while (left := until - now()) > 0:
        never.wait(left)
