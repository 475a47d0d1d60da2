"""Reading from compiled code which attributes and variables it uses. None of that code is run."""

from __future__ import annotations

import dis
import functools
from types import CodeType, FunctionType
from typing import Any, Iterator

MUTATING_METHODS = ("append", "extend", "insert", "pop", "remove", "clear", "update", "setdefault", "add", "sort")
LOADS_OF_A_MEMBER = ("LOAD_ATTR", "LOAD_METHOD")
STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")
LONGEST_SUBSCRIPT = 3  # instructions, between a container and the assignment to one of its items
UNREAD_MODULES = ("builtins", "torch.nn.modules.module", "typing", "abc")


@functools.lru_cache(maxsize=None)
def instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def with_nested(code: CodeType) -> Iterator[CodeType]:
    """Yields the code, and that of its comprehensions and inner functions."""
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from with_nested(constant)


@functools.lru_cache(maxsize=None)
def names_in(code: CodeType) -> frozenset[str]:
    """Returns the attributes and globals that the code names, with its texts, which may be a dictionary's keys."""
    names: set[str] = set()
    for part in with_nested(code):
        names.update(part.co_names)
        names.update(constant for constant in part.co_consts if type(constant) is str)
    return frozenset(names)


@functools.lru_cache(maxsize=None)
def globals_read(code: CodeType) -> list[str]:
    names: list[str] = []
    for part in with_nested(code):
        names += [step.argval for step in instructions(part) if step.opname == "LOAD_GLOBAL"]
    return names


@functools.lru_cache(maxsize=None)
def names_assigned(code: CodeType) -> frozenset[str]:
    """Returns the attributes and outer variables that the code assigns."""
    names: set[str] = set()
    for part in with_nested(code):
        names.update(step.argval for step in instructions(part) if step.opname in STORES)
    return frozenset(names)


@functools.lru_cache(maxsize=None)
def names_written(code: CodeType) -> frozenset[str]:
    """Returns the attributes and outer variables that the code assigns, or whose items it changes."""
    names = set(names_assigned(code))
    for part in with_nested(code):
        steps = instructions(part)
        for position, step in enumerate(steps[:-1]):
            if step.opname not in ("LOAD_ATTR", "LOAD_GLOBAL", "LOAD_DEREF"):
                continue
            following = steps[position + 1 : position + 1 + LONGEST_SUBSCRIPT]
            calls_mutator = following[0].opname in LOADS_OF_A_MEMBER and following[0].argval in MUTATING_METHODS
            if calls_mutator or any(later.opname == "STORE_SUBSCR" for later in following):
                names.add(step.argval)
    return frozenset(names)


@functools.lru_cache(maxsize=512)
def methods_reached(kind: type, names: frozenset[str]) -> list[FunctionType]:
    """Returns the class's methods and properties of these names, and all of its others that those name."""
    bases = [base for base in kind.__mro__ if base.__module__ not in UNREAD_MODULES]
    methods = []
    seen = set(names)
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        for base in bases:
            method = _function_in(vars(base).get(name)) if name != "__init__" else None
            if method:
                methods.append(method)
                new_names = names_in(method.__code__) - seen
                seen.update(new_names)
                waiting += new_names
    return methods


def _function_in(member: Any) -> FunctionType | None:
    """Returns the function behind a member of a class, without its decorators."""
    if type(member) is property:
        member = member.fget
    elif type(member) in (staticmethod, classmethod):
        member = member.__func__
    while type(member) is FunctionType and "__wrapped__" in vars(member):
        member = vars(member)["__wrapped__"]
    return member if type(member) is FunctionType else None
