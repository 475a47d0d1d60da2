"""The clock of a timed run, and its signals to and from the supervisor.

A run that is interleaved with its reference is frozen outside its turns, and this clock stands still meanwhile.
turns.py is the supervisor's side. In a run that is timed alone this is the ordinary clock, and nothing is signalled.
"""

import mmap
import os
import threading
import time
from enum import IntEnum
from functools import cache
from pathlib import Path

SHARED_STATE_VARIABLE = "LOADERBENCH_SHARED_STATE"  # the path of the file behind a run's SharedState
SLOT_BYTES = 8  # each slot is a double
POLL_S = 0.02


class Slot(IntEnum):
    """The places in a SharedState. All but the first are flags."""

    FROZEN_S = 0  # the time for which the run has been frozen so far
    # Set by the run.
    READY = 1  # it has imported all that it needs
    DELIVERING = 2  # it has had a batch
    WARM = 3  # its window is open
    ENOUGH = 4  # its window has closed
    # Set by the supervisor.
    START = 5
    STOP = 6  # the run may stop once its window has closed


class SharedState:
    """A few numbers in memory that a run and its supervisor share."""

    def __init__(self, path: Path) -> None:
        with path.open("a+b") as file:
            file.truncate(SLOT_BYTES * len(Slot))
            self.values = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")

    def set(self, slot: Slot, value: float = 1) -> None:
        self.values[slot] = value  # type: ignore[call-overload]

    def now(self) -> float:
        """Returns the monotonic time, less the time for which the run was frozen."""
        while True:
            frozen_s = self.values[Slot.FROZEN_S]
            now = time.monotonic()
            if frozen_s == self.values[Slot.FROZEN_S]:  # otherwise a freeze came between the two readings
                return now - frozen_s


@cache
def _shared_state() -> SharedState | None:
    """Returns this run's state, or None if it is timed alone."""
    path = os.environ.get(SHARED_STATE_VARIABLE)
    return SharedState(Path(path)) if path else None


def now() -> float:
    """Returns the run's own time, in seconds."""
    state = _shared_state()
    return state.now() if state else time.monotonic()


def frozen_seconds() -> float:
    """Returns how long this run has been frozen so far."""
    state = _shared_state()
    return state.values[Slot.FROZEN_S] if state else 0


def wait_for_start() -> None:
    """Tells the supervisor that the run is ready, and waits until it may start."""
    state = _shared_state()
    if state:
        state.set(Slot.READY)
        while not state.values[Slot.START]:
            time.sleep(POLL_S)


def may_stop(warm: bool, enough: bool) -> bool:
    """Reports the run's progress after a step, and returns whether it may stop.

    An interleaved run goes on until the other run has measured enough too.
    """
    state = _shared_state()
    if not state:
        return enough
    state.set(Slot.DELIVERING)
    state.set(Slot.WARM, warm or enough)
    state.set(Slot.ENOUGH, enough)
    return enough and bool(state.values[Slot.STOP])


def hold(seconds: float) -> None:
    """Sleeps for this long on the run's own clock.

    It waits on an event and doesn't call time.sleep, which waiting.py would mistake for a wait of the loader's.
    """
    until = now() + seconds
    never_set = threading.Event()
    while (seconds_left := until - now()) > 0:
        never_set.wait(seconds_left)
