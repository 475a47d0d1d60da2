"""Signals that ask a command to end. Each raises KeyboardInterrupt, so that the command cleans up as after Ctrl-C."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Terminated(KeyboardInterrupt):
    """SIGTERM came, or SIGHUP from a terminal that was closed."""


def ending_signals() -> list[signal.Signals]:
    """Returns SIGTERM and SIGHUP, but not one that is being ignored, as SIGHUP is under `nohup`."""
    return [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) != signal.SIG_IGN]


def raise_on_ending_signals() -> None:
    """Makes the first ending signal raise Terminated.

    Later ones are ignored: a closed terminal sends two, and the second would cut the cleaning up short.
    """
    has_raised = False

    def raise_once(number: int, frame: FrameType | None) -> None:
        nonlocal has_raised
        if not has_raised:
            has_raised = True
            raise Terminated

    for number in ending_signals():
        signal.signal(number, raise_once)


@contextmanager
def only_ctrl_c() -> Iterator[list[int]]:
    """Lets only Ctrl-C interrupt the block. Ending signals are collected in the list that it yields."""
    received: list[int] = []

    def collect(number: int, frame: FrameType | None) -> None:
        received.append(number)

    earlier_handlers = {number: signal.signal(number, collect) for number in ending_signals()}
    try:
        yield received
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)
