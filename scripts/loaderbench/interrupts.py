"""Signals that ask a command to end. Each raises KeyboardInterrupt, so that the command cleans up as after Ctrl-C."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Terminated(KeyboardInterrupt):
    """SIGTERM came, or SIGHUP from a terminal that was closed."""


def ending_signals() -> list[signal.Signals]:
    """SIGTERM, and SIGHUP unless `nohup` has asked to ignore it."""
    return [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) != signal.SIG_IGN]


def raise_on_ending_signals() -> None:
    """Only the first one raises. A closed terminal sends two, and the second would cut the cleaning up short."""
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
    """Within the block, ending signals are only collected in the list."""
    received: list[int] = []
    before = {number: signal.signal(number, lambda number, _: received.append(number)) for number in ending_signals()}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
