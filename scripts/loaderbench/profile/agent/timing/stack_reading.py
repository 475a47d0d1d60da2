"""Reading another thread's stack in one step, during which no Python code runs.

Python 3.11 crashes if a thread goes on, or garbage is collected, while another thread follows that thread's frames.
So the reading is a chain of built-in iterators, which one call runs to its end without releasing the GIL.
"""

from __future__ import annotations

import dis
import gc
import sys
from itertools import accumulate, chain, islice, repeat, starmap, takewhile
from operator import attrgetter, methodcaller
from types import CodeType
from typing import Any, Callable, Iterator, NamedTuple

MOST_FRAMES = 200
RESUME = dis.opmap.get("RESUME")  # the instruction that starts a function, from Python 3.11 on


class Call(NamedTuple):
    """One frame of a stack."""

    code: CodeType
    line: int
    module: str
    has_begun: bool = True  # if not, the function is only being entered or resumed

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def function(self) -> str:
        """The function's name, with its class from Python 3.11 on. A comprehension counts as the function around it."""
        name = getattr(self.code, "co_qualname", self.code.co_name)
        return name.replace(".<locals>", "").partition(".<")[0]


def is_safe() -> bool:
    """Returns whether stacks can be read without a crash. They can't in 3.11.0 and 3.11.1, or with no GIL."""
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    return has_gil and sys.version_info[:3] not in ((3, 11, 0), (3, 11, 1))


def read(thread: int) -> Iterator[Call]:
    """Yields the thread's calls, innermost first."""
    innermost = map(methodcaller("get", thread), _one_call(sys._current_frames))
    frames = takewhile(bool, accumulate(chain(innermost, repeat("f_back", MOST_FRAMES)), getattr))
    details: Iterator[Any] = map(attrgetter("f_code", "f_lineno", "f_lasti", "f_globals"), islice(frames, MOST_FRAMES))
    if gc.isenabled():
        details = filter(None, chain(_one_call(gc.disable), details, _one_call(gc.enable)))
    for code, line, offset, variables in list(details):
        has_begun = offset > 0 and code.co_code[offset] != RESUME
        yield Call(code, line or code.co_firstlineno, str(variables.get("__name__")), has_begun)


def _one_call(function: Callable[[], Any]) -> Iterator[Any]:
    """Returns an iterator that calls the function when it is asked for its only item."""
    return starmap(function, [()])
