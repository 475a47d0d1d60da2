"""The random generators that a Dataset can reach, and which numbers each of them is giving."""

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

from . import places
from .journal import harmless
from .marks import digest

MOST_OBJECTS, MOST_ITEMS, DEEPEST = 1500, 24, 8
AHEAD = 65_536  # draws in one batch, up to which it can tell that a generator has gone on and was not seeded anew
PLAIN = (str, bytes, int, float, bool, type(None), type, ModuleType, torch.Tensor)


class Found(NamedTuple):
    name: str
    generator: Any
    code: Any  # that may have made it
    variable: str
    state: Any


@harmless
def find(roots: dict[str, Any]) -> list[Found]:
    """Breadth first, and only so far, as a Dataset may hold millions of objects."""
    queue: deque[tuple[str, Any, Any, str, int]] = deque()
    queue += [("torch", torch.default_generator, None, "", 0), ("random", random._inst, None, "", 0)]  # type: ignore[attr-defined]
    if numpy := sys.modules.get("numpy.random"):
        queue.append(("numpy.random", numpy.mtrand._rand, None, "", 0))
    queue += [(name, root, None, "", 0) for name, root in roots.items()]
    for module in places.own_modules():
        queue += [(name, value, None, "", DEEPEST - 4) for name, value in vars(module).items() if _may_hold_one(value)]
    found = []
    seen: set[int] = set()
    while queue and len(seen) < MOST_OBJECTS:
        name, thing, code, variable, depth = queue.popleft()
        if id(thing) in seen:
            continue
        seen.add(id(thing))
        if (state := _state(thing)) is not None:
            found.append(Found(name, thing, code, variable, state))
        elif depth < DEEPEST:
            queue += [(*part, depth + 1) for part in _parts(name, thing) if not issubclass(type(part[1]), PLAIN)]
    return found


def _may_hold_one(value: Any) -> bool:
    """Of a module's variables, which include the model."""
    return _state(value) is not None or "Compose" in type(value).__name__


def _parts(name: str, thing: Any) -> Iterator[tuple[str, Any, Any, str]]:
    kind = type(thing)
    if issubclass(kind, (list, tuple)):
        yield from ((f"{name}[{place}]", item, None, "") for place, item in enumerate(thing[:MOST_ITEMS]))
    elif issubclass(kind, dict):
        yield from ((f"{name}[…]", item, None, "") for item in islice(dict.values(thing), MOST_ITEMS))
    elif kind is GeneratorType and thing.gi_frame:
        variables = {**thing.gi_frame.f_locals, "": thing.gi_yieldfrom}
        yield from ((key or name, item, thing.gi_code, key) for key, item in variables.items())
    elif kind is FunctionType:
        for key, cell in zip(thing.__code__.co_freevars, thing.__closure__ or ()):
            yield from ((key, item, None, "") for item in _contents(cell))
    elif kind is MethodType:
        yield name, thing.__self__, None, ""
    elif kind is functools.partial:
        yield name, (thing.func, *thing.args, *thing.keywords.values()), None, ""
    else:
        code = getattr(kind.__init__, "__code__", None)
        shared = vars(kind) if places.of_function(vars(kind).get("__getitem__") or vars(kind).get("__iter__")) else {}
        yield from ((f"{name}.{key}", item, code, key) for key, item in {**shared, **places.attributes(thing)}.items())


def _contents(cell: Any) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def _bits(thing: Any) -> Any:
    """The bit generator of either kind of NumPy's generators."""
    if numpy := sys.modules.get("numpy.random"):
        if issubclass(type(thing), numpy.RandomState):
            return thing._bit_generator
        if issubclass(type(thing), numpy.Generator):
            return thing.bit_generator
    return None


def _state(thing: Any) -> Any:
    """None if it is no generator."""
    if type(thing) is random.Random:
        return thing.getstate()
    if type(thing) is torch.Generator:
        return bytes(thing.get_state().tolist()) if thing.device.type == "cpu" else None
    return bits.state if (bits := _bits(thing)) else None


def _digest(state: Any) -> int:
    if isinstance(state, dict):
        return hash(tuple(_digest(value) for value in state.values()))
    return digest(state.tobytes() if hasattr(state, "tobytes") else repr(state).encode())


@harmless
def streams(found: Found) -> list[int]:
    """Empty if it has drawn nothing since it was found. Workers may draw more or less, so their states won't do."""
    generator, before = found.generator, _digest(found.state)
    if (after := _digest(_state(generator))) == before:
        return []
    if type(generator) is torch.Generator:
        return [generator.initial_seed()]
    if bits := _bits(generator):
        later, earlier = copy.deepcopy(bits), copy.deepcopy(bits)
        earlier.state = found.state
        has_gone_on = later.random_raw(2).tobytes() in earlier.random_raw(AHEAD).tobytes()
    else:
        later, earlier = copy.copy(generator), copy.copy(generator)
        earlier.setstate(found.state)
        has_gone_on = _bytes(later, 2) in _bytes(earlier, AHEAD)
    return [after, before] if has_gone_on else [after]


def _bytes(generator: random.Random, words: int) -> bytes:
    return generator.getrandbits(32 * words).to_bytes(4 * words, "little")
