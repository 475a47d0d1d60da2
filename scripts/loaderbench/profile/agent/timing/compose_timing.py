"""Timing each step of a Compose.

For one call, the Compose's list of steps is replaced with a subclass that switches the clock's stage as it is iterated.
"""

from __future__ import annotations

import functools
from collections import Counter
from threading import get_ident
from types import FunctionType
from typing import Any, Iterator

from torch.compiler import is_compiling

from ..advice import image_work
from ..delivery import fingerprints
from ..script import user_code
from ..values import separate_draws
from .stage_clock import WATCHING, clock


def timed_compose(call: Any) -> Any:
    """Wraps the `__call__` or `forward` of a Compose class."""

    def timed(compose: Any, *arguments: Any, **options: Any) -> Any:
        if is_compiling() or clock.thread != get_ident():
            return call(compose, *arguments, **options)
        members = user_code.attributes(compose)
        steps: Any = members.get("transforms")
        if type(steps) not in (list, tuple):
            return call(compose, *arguments, **options)
        outer_stage = clock.switch(WATCHING)
        is_nested = clock.is_in_compose
        first_argument = next(iter((*arguments, *options.values())), None)
        if separate_draws.remaining and not is_nested:
            separate_draws.note_call(steps, first_argument, bool(clock.composes))
        if not is_nested:
            clock.composes.append((compose, image_work.kind_of_input(arguments, options)))
        if clock.fingerprints_inputs and not is_nested:  # the input is the same however it is then augmented
            clock.inputs.append(fingerprints.of_input(first_argument))
        stand_in = TimedList(steps) if type(steps) is list else TimedTuple(steps)
        members["transforms"] = stand_in
        clock.is_in_compose = True
        clock.switch(outer_stage)
        try:
            return call(compose, *arguments, **options)
        finally:
            clock.switch(WATCHING)
            if type(steps) is list:  # the Compose may have shuffled its steps
                steps[:] = stand_in[:]
            if members.get("transforms") is stand_in:
                members["transforms"] = steps
            clock.is_in_compose = is_nested
            clock.switch(outer_stage)

    return timed


def timed_faster_step(run: Any) -> Any:
    """Wraps a function by which loaderkit runs a step or a Compose in its faster form, without calling it."""

    def timed(step: Any, *arguments: Any, **options: Any) -> Any:
        if clock.thread != get_ident():
            return run(step, *arguments, **options)
        outer_stage = clock.switch(WATCHING)
        name = _stage_name(step)
        is_compose = name is None
        is_nested = clock.is_in_compose
        if is_compose and not is_nested:
            clock.composes.append((step, image_work.RGB_IMAGE))
        if is_compose and clock.fingerprints_inputs and not is_nested:
            clock.inputs.append(fingerprints.of_input(next(iter(arguments), None)))
        clock.is_in_compose = is_nested or is_compose
        clock.switch(name or outer_stage)
        try:
            return run(step, *arguments, **options)
        finally:
            clock.is_in_compose = is_nested
            clock.switch(outer_stage)

    return timed


class TimedList(list):
    def __iter__(self) -> Iterator[Any]:
        return _iterate_timed(self, super().__iter__())


class TimedTuple(tuple):
    def __iter__(self) -> Iterator[Any]:
        return _iterate_timed(tuple(super().__iter__()), super().__iter__())


def _iterate_timed(steps: Any, plain_iterator: Iterator[Any]) -> Iterator[Any]:
    """Yields the steps. The time until the next step is asked for counts for the one that was yielded last."""
    if clock.thread != get_ident():
        yield from plain_iterator
        return
    outer_stage = clock.switch(WATCHING)
    names = _number_repeats(tuple(map(_stage_name, steps[:])))  # a slice is a plain list, which is not timed
    for position, step in enumerate(plain_iterator):
        name = names[position] if position < len(names) else _stage_name(step)
        clock.switch(name or outer_stage)
        yield step
    clock.switch(outer_stage)


def _stage_name(step: Any) -> str | None:
    """Returns the name under which a step is shown. A nested Compose has none, as its own steps are shown."""
    if isinstance(step, functools.partial):
        step = step.func
    elif type(step).__name__ == "Lambda":
        step = next((member for member in vars(step).values() if isinstance(member, FunctionType)), step)
    if isinstance(step, FunctionType) or hasattr(type(step), "__self__"):  # a function or a method
        return "Lambda" if step.__name__ == "<lambda>" else step.__name__
    return None if type(step).__name__ == "Compose" else type(step).__name__


@functools.lru_cache(maxsize=256)
def _number_repeats(names: tuple[str | None, ...]) -> list[str | None]:
    """Tells steps of one name apart, as `Resize` and `Resize #2`."""
    seen: Counter[str | None] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(f"{name} #{seen[name]}" if name and seen[name] > 1 else name)
    return numbered
