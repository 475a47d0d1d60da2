"""Finding the random generators that a Dataset can reach, and telling which stream of numbers each is giving."""

from __future__ import annotations

import copy
import functools
import random
import sys
from collections import deque
from itertools import islice
from types import FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, Iterator, NamedTuple

import torch

from ..event_log import never_raises
from ..script import code_reading, user_code
from .fingerprints import digest

# The search is limited, as a Dataset may hold millions of objects.
MOST_OBJECTS = 1500
MOST_ITEMS = 24  # of one container
MOST_DEPTH = 8
DEPTH_OF_GLOBALS = 4  # where the search begins for a module's variables
LOOK_AHEAD = 65_536  # this many draws are searched to tell whether a generator has only advanced, or was seeded anew
SEED_BYTES = 8  # at the start of a torch generator's state
HOLD_NO_GENERATOR = (str, bytes, int, float, bool, type(None), type, ModuleType, torch.Tensor)


class Reference(NamedTuple):
    """An object that the search has reached."""

    name: str  # as the user would write it, such as `dataset.rng`
    value: Any
    code: Any = None  # the code object that may have assigned it
    variable: str = ""  # its name in that code
    parent: Any = None  # the Reference through which it was reached

    def nearest_place(self) -> str | None:
        """Returns the user's line that assigned this object, or else the nearest that holds it."""
        place = user_code.place_of_assignment(self.code, self.variable)
        return place or (self.parent.nearest_place() if self.parent else None)


class FoundGenerator(NamedTuple):
    reference: Reference
    state: Any  # at the time when it was found

    @property
    def name(self) -> str:
        return self.reference.name

    def place(self) -> str:
        """Returns the user's line that made the generator, or an empty text."""
        return user_code.place_of_assignment(self.reference.code, self.reference.variable)


class Drawn(NamedTuple):
    """What a generator has drawn since it was found."""

    streams: list[int]  # two workers with one of these ids in common draw the same numbers
    start: int | None  # a hash of the state from which it drew, or None if it was seeded in between


@never_raises
def find(roots: dict[str, Any]) -> list[FoundGenerator]:
    """Returns the global generators, and those that these named objects and the user's modules hold."""
    starts = [(reference, 0) for reference in _global_generators()]
    starts += [(Reference(name, root), 0) for name, root in roots.items()]
    for module in user_code.user_modules():
        for name, value in vars(module).items():
            # Other variables are left alone, as the model is among them.
            if is_generator(value) or "Compose" in type(value).__name__:
                starts.append((Reference(name, value), DEPTH_OF_GLOBALS))
    return [FoundGenerator(found, _state(found.value)) for found in _search(starts) if is_generator(found.value)]


def reachable(dataset: Any) -> Iterator[Reference]:
    """Yields the objects that the Dataset holds, and the global variables that its own methods read."""
    starts = [(Reference("dataset", dataset), 0)]
    for layer in user_code.unwrap(dataset, "dataset"):
        kind: Any = type(layer)
        for method in code_reading.methods_reached(kind, frozenset(["__getitem__", "__iter__"])):
            if user_code.place_of_function(method):
                names = code_reading.globals_read(method.__code__)
                starts += [(Reference(name, method.__globals__.get(name)), 0) for name in names]
    return _search(starts)


def is_generator(value: Any) -> bool:
    if type(value) is torch.Generator:
        return value.device.type == "cpu"
    return type(value) is random.Random or _bit_generator(value) is not None


def _search(starts: list[tuple[Reference, int]]) -> Iterator[Reference]:
    """Yields the objects that can be reached from these, which are at these depths, breadth first."""
    queue = deque(starts)
    seen: set[int] = set()
    while queue and len(seen) < MOST_OBJECTS:
        reference, depth = queue.popleft()
        if id(reference.value) in seen:
            continue
        seen.add(id(reference.value))
        yield reference
        if depth < MOST_DEPTH and not is_generator(reference.value):
            for child in _children(reference.name, reference.value):
                if not issubclass(type(child.value), HOLD_NO_GENERATOR):
                    queue.append((child._replace(parent=reference), depth + 1))


def _global_generators() -> Iterator[Reference]:
    yield Reference("torch", torch.default_generator)
    yield Reference("random", random._inst)  # type: ignore[attr-defined]
    if numpy_random := sys.modules.get("numpy.random"):
        yield Reference("numpy.random", numpy_random.mtrand._rand)


def _children(name: str, parent: Any) -> Iterator[Reference]:
    """Yields the objects that this one refers to. It avoids `isinstance`, which may run the user's code."""
    kind = type(parent)
    if issubclass(kind, (list, tuple)):
        for position, item in enumerate(parent[:MOST_ITEMS]):
            yield Reference(f"{name}[{position}]", item)
    elif issubclass(kind, dict):
        for item in islice(dict.values(parent), MOST_ITEMS):
            yield Reference(f"{name}[…]", item)
    elif kind is GeneratorType and parent.gi_frame:
        for variable, value in dict(parent.gi_frame.f_locals).items():
            yield Reference(variable, value, parent.gi_code, variable)
        yield Reference(name, parent.gi_yieldfrom, parent.gi_code)
    elif kind is FunctionType:
        for variable, value in user_code.closure_of(parent).items():
            yield Reference(variable, value)
    elif kind is MethodType:
        yield Reference(name, parent.__self__)
    elif kind is functools.partial:
        yield Reference(name, (parent.func, *parent.args, *parent.keywords.values()))
    else:
        init_code = getattr(kind.__init__, "__code__", None)
        sample_method = vars(kind).get("__getitem__") or vars(kind).get("__iter__")
        class_attributes = vars(kind) if user_code.place_of_function(sample_method) else {}
        for attribute, value in {**class_attributes, **user_code.attributes(parent)}.items():
            yield Reference(f"{name}.{attribute}", value, init_code, attribute)


def _bit_generator(value: Any) -> Any:
    """Returns the bit generator of either kind of NumPy generator, and None for anything else."""
    if numpy_random := sys.modules.get("numpy.random"):
        if issubclass(type(value), numpy_random.RandomState):
            return value._bit_generator
        if issubclass(type(value), numpy_random.Generator):
            return value.bit_generator
    return None


def _state(value: Any) -> Any:
    """Returns a generator's state, and None for anything else."""
    if type(value) is random.Random:
        return value.getstate()
    if type(value) is torch.Generator:
        return bytes(value.get_state().tolist()) if value.device.type == "cpu" else None
    bits = _bit_generator(value)
    return bits.state if bits else None


def _digest_state(state: Any) -> int:
    if isinstance(state, dict):
        return hash(tuple(_digest_state(value) for value in state.values()))
    return digest(state.tobytes() if hasattr(state, "tobytes") else repr(state).encode())


@never_raises
def drawn_since(found: FoundGenerator) -> Drawn | None:
    """Returns what the generator has drawn since it was found, or None if it hasn't drawn.

    A torch generator's stream id is its seed. For others, the current state is an id. Workers may draw different
    amounts from one stream, so the earlier state is an id too, unless the generator has been seeded anew.
    """
    generator = found.reference.value
    before = _digest_state(found.state)
    state = _state(generator)
    after = _digest_state(state)
    if after == before:
        return None
    if type(generator) is torch.Generator:
        has_same_seed = state[:SEED_BYTES] == found.state[:SEED_BYTES]
        return Drawn([generator.initial_seed()], start=before if has_same_seed else None)
    if _continues_from(generator, found.state):
        return Drawn([after, before], start=before)
    return Drawn([after], start=None)


def _continues_from(generator: Any, state: Any) -> bool:
    """Returns whether the generator's next numbers are among those that follow the state. It draws only from copies."""
    if bits := _bit_generator(generator):
        later = copy.deepcopy(bits)
        earlier = copy.deepcopy(bits)
        earlier.state = state
        return later.random_raw(2).tobytes() in earlier.random_raw(LOOK_AHEAD).tobytes()
    later = copy.copy(generator)
    earlier = copy.copy(generator)
    earlier.setstate(state)
    return _draw_bytes(later, words=2) in _draw_bytes(earlier, words=LOOK_AHEAD)


def _draw_bytes(generator: random.Random, words: int) -> bytes:
    return generator.getrandbits(32 * words).to_bytes(4 * words, "little")
