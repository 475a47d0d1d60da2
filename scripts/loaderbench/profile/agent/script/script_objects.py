"""Walking through the script's objects, the nearest first, without running any of their code."""

from __future__ import annotations

import functools
import inspect
import sys
from itertools import islice
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any, Iterator, NamedTuple

import torch

from . import user_code

MOST_OBJECTS = 600
MOST_DEPTH = 4
LONGEST_OPENED = 12  # a longer list or dictionary holds data
READ_LOCALS = {"locals", "vars", "eval", "exec"}
CLOSED_TYPES = (ModuleType, type, torch.nn.Module, torch.Tensor, torch.optim.Optimizer, str, int, float)


class Named(NamedTuple):
    name: str
    value: Any


def reachable_from(roots: list[Named]) -> list[Named]:
    """Returns the roots and what they hold, as far as the limits allow."""
    objects: list[Named] = []
    opened = set()
    level = roots
    for _ in range(MOST_DEPTH):
        objects += level
        next_level: list[Named] = []
        for name, value in level:
            if id(value) not in opened and len(objects) + len(next_level) < MOST_OBJECTS:
                opened.add(id(value))
                next_level += _parts(name, value)
        level = next_level
    return objects + level


def variables() -> list[Named]:
    """Returns the local variables of the user's running functions, and the globals of the user's modules."""
    named = []
    frame: FrameType | None = sys._getframe()
    while frame:
        code = frame.f_code
        is_a_function = code.co_flags & inspect.CO_OPTIMIZED
        if is_a_function and user_code.is_user_file(code.co_filename) and READ_LOCALS.isdisjoint(code.co_names):
            named += _locals_of(frame)
        frame = frame.f_back
    for module in user_code.user_modules():
        named += [Named(name, value) for name, value in list(vars(module).items()) if not name.startswith("__")]
    return named


def _locals_of(frame: FrameType) -> list[Named]:
    local_variables = frame.f_locals
    named = [Named(name, value) for name, value in local_variables.items()]
    # Before Python 3.13 it is a copy, which would keep the script's tensors alive. A debugger writes that copy back.
    if type(local_variables) is dict and not frame.f_trace:
        local_variables.clear()
    return named


def _parts(name: str, value: Any) -> Iterator[Named]:
    kind = type(value)
    if kind in (list, tuple):
        if len(value) <= LONGEST_OPENED:
            yield from (Named(name, item) for item in value)
    elif kind is dict:
        if len(value) <= LONGEST_OPENED:
            yield from (Named(key if type(key) is str else name, item) for key, item in value.items())
    elif kind is functools.partial:
        yield from (Named(name, part) for part in (value.func, *value.args))
        yield from (Named(key, part) for key, part in value.keywords.items())
    elif kind is MethodType:
        yield Named(name, value.__self__)
    elif kind is FunctionType:
        yield from (Named(*variable) for variable in user_code.closure_of(value).items())
    elif not issubclass(kind, CLOSED_TYPES) and not str(kind.__module__).startswith("transformers.tokenization"):
        members = user_code.attributes(value).items()
        yield from (Named(str(key), part) for key, part in islice(members, MOST_OBJECTS))
