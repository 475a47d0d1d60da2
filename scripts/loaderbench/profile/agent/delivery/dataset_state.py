"""Summing up all that a loader's workers read from their copies of the Dataset, so that a change can be seen.

It follows only the attributes and variables that the workers' code names, and leaves out shared memory, whose changes
do reach the workers. It runs none of the user's code.
"""

from __future__ import annotations

import functools
import sys
from collections import deque
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Iterator, NamedTuple

import torch

from ..script import code_reading, user_code
from . import fingerprints, random_generators

MOST_VALUES = 400
MOST_ITEMS = 12  # of one container
MOST_DEPTH = 7
ENTRY_POINTS = frozenset(["__getitem__", "__getitems__", "__iter__", "__next__", "__call__", "forward"])
PLAIN_TYPES = (bool, int, float, str, type(None))
SHARED_MODULES = ("multiprocessing", "ctypes", "_ctypes", "mmap")


class Value(NamedTuple):
    """Something that the workers read."""

    path: str  # as the user would write it, such as `dataset.transform.size`
    content: Any
    steps: tuple[str, ...]  # the attributes and variables on that path
    owner: Any  # the object whose attribute or item it is, or None
    names: frozenset[str]  # those that the code on its path uses


class DatasetState:
    """What the workers would read if they started now."""

    def __init__(self, loader: Any) -> None:
        self.hashes: dict[str, int] = {}  # by path
        self.steps: dict[str, tuple[str, ...]] = {}  # by path
        self.members: dict[tuple[int, str], str] = {}  # the paths, by the owner's id and the attribute's name
        self._codes: set[CodeType] = set()  # that the workers may run
        waiting = deque([Value("dataset", loader.dataset, (), None, frozenset())])
        if not str(getattr(loader.collate_fn, "__module__", "")).startswith("torch."):
            waiting.append(Value("collate_fn", loader.collate_fn, (), None, frozenset()))
        seen: set[int] = set()
        while waiting and len(self.hashes) < MOST_VALUES:
            value = waiting.popleft()
            if _is_shared(value.content):
                continue
            self._add(value)
            if type(value.content) not in PLAIN_TYPES and id(value.content) not in seen:
                seen.add(id(value.content))
                if len(value.steps) < MOST_DEPTH:
                    waiting.extend(self._parts(value))

    def first_change_since(self, earlier: DatasetState) -> str | None:
        """Returns the path of something that differs from the earlier state, and that the workers don't set."""
        for path, value_hash in self.hashes.items():
            if earlier.hashes.get(path, value_hash) != value_hash and not self.is_set_by_workers(path):
                return path
        return None

    def is_set_by_workers(self, path: str) -> bool:
        """Returns whether each worker keeps this up itself, as it does a cache, a counter or a file that it opens."""
        return any(code_reading.names_written(code).intersection(self.steps[path]) for code in self._codes)

    def _add(self, value: Value) -> None:
        self.hashes[value.path] = _hash(value.content)
        self.steps[value.path] = value.steps
        if value.owner is not None:
            self.members[id(value.owner), value.steps[-1]] = value.path

    def _parts(self, value: Value) -> Iterator[Value]:
        """Yields what the workers read through this value. It avoids `isinstance`, which may run the user's code."""
        content = value.content
        kind = type(content)
        if issubclass(kind, (list, tuple)):
            for position, item in enumerate(islice(_sequence_type(kind).__iter__(content), MOST_ITEMS)):
                yield value._replace(path=f"{value.path}[{position}]", content=item, owner=None)
        elif issubclass(kind, dict):
            for key, item in islice(dict.items(content), MOST_VALUES):
                if type(key) is str and key in value.names:
                    yield Value(f"{value.path}[{key!r}]", item, (*value.steps, key), content, value.names)
        elif kind is functools.partial:
            parts = [content.func, *content.args, *content.keywords.values()]
            yield value._replace(path=f"{value.path}.args", content=parts, owner=None)
        elif kind is MethodType:
            names = value.names | {getattr(content.__func__, "__name__", "")}
            yield Value(f"{value.path}.__self__", content.__self__, value.steps, None, names)
        elif kind is FunctionType:
            yield from self._variables(content, value, value.names | code_reading.names_in(content.__code__))
        elif not issubclass(kind, (type, ModuleType, torch.Tensor)) and user_code.attributes(content):
            yield from self._attributes(value)

    def _attributes(self, value: Value) -> Iterator[Value]:
        kind: Any = type(value.content)
        methods = code_reading.methods_reached(kind, value.names | ENTRY_POINTS)
        names = value.names.union(*(code_reading.names_in(method.__code__) for method in methods))
        members = {name: member for name, member in vars(kind).items() if type(member) in PLAIN_TYPES}
        members.update(user_code.attributes(value.content))
        if str(kind.__module__).startswith("accelerate."):  # its wrapper always gets the epoch, and seldom uses it
            members.pop("epoch", None)
        for name, member in members.items():
            if name in names and not name.startswith("__"):
                yield Value(f"{value.path}.{name}", member, (*value.steps, name), value.content, names)
        for method in methods:
            yield from self._variables(method, value, names)

    def _variables(self, function: FunctionType, value: Value, names: frozenset[str]) -> Iterator[Value]:
        """Yields the global and enclosing variables that a function of the user's reads."""
        code = function.__code__
        self._codes.add(code)
        if not user_code.is_user_file(code.co_filename):
            return
        for name, content in variables_read(function).items():
            if not issubclass(type(content), (type, ModuleType)):
                yield Value(name, content, (*value.steps, name), None, names)


def variables_read(function: FunctionType) -> dict[str, Any]:
    """Returns the global and enclosing variables that the function reads."""
    code = function.__code__
    known = function.__globals__
    variables = {name: known[name] for name in code_reading.globals_read(code) if name in known}
    variables.update(user_code.closure_of(function))
    return variables


def _sequence_type(kind: type) -> Any:
    """Returns `list` or `tuple`, whose methods are called in place of those of the user's subclass."""
    return list if issubclass(kind, list) else tuple


def _is_array(content: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and issubclass(type(content), (numpy.ndarray, numpy.generic))


def _is_shared(content: Any) -> bool:
    """Returns whether the content may be in memory that the workers share, or can't be read cheaply."""
    if issubclass(type(content), torch.Tensor):
        if not content.is_cpu or content.layout is not torch.strided:
            return True
        return content.is_shared() or not content.untyped_storage().resizable()  # the latter is another's memory
    if _is_array(content):
        return content.base is not None and (not _is_array(content.base) or _is_shared(content.base))
    return any(str(base.__module__).startswith(SHARED_MODULES) for base in type(content).__mro__)


def _hash(content: Any) -> int:
    """Returns a hash of the content itself, without its parts."""
    kind = type(content)
    if kind in PLAIN_TYPES or kind is range:
        return hash(content if kind is str else repr(content))
    if issubclass(kind, torch.Tensor) or _is_array(content):
        return hash((tuple(content.shape), fingerprints.of_input(content)))
    if issubclass(kind, (list, tuple)):
        return _sequence_type(kind).__len__(content)
    if kind is FunctionType:
        return hash(content.__code__)
    if random_generators.is_generator(content):  # the loop may draw from it too, so only a new one is a change
        return id(content)
    return hash(kind.__qualname__)
