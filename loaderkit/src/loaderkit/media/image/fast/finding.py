"""Finding the transforms that an object holds, such as a Dataset's `self.transform`."""

import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch.utils.data import Dataset

from loaderkit.media.image.fast.running import CONTAINERS, FORMS, form_of, steps_in

DEEPEST = 12  # attributes and items below the first object
LONGEST_LIST = 64  # a longer list or dictionary is taken for data, unless it holds Datasets
NOT_SEARCHED = (type, types.ModuleType, types.FunctionType, types.MethodType)


class Place(NamedTuple):
    """Where a value is held."""

    holder: Any  # an object's attributes, or a list, tuple or dictionary
    key: Any
    name: str  # as a script would write it


def places_in(owner: Any, name: str) -> Iterator[Place]:
    """Yields every place in the object, and in the Datasets, callables and short collections that it holds.

    Of a transform that has a faster form, it searches only the steps that have none. It calls none of the user's code.
    """
    seen: set[int] = set()
    waiting = [(owner, name, 0)]
    while waiting:
        value, name, depth = waiting.pop()
        if id(value) in seen or depth > DEEPEST:
            continue
        seen.add(id(value))
        if form_of(value) is not None:
            waiting += [(step, f"{name}'s {type(step).__name__}", depth + 1) for step in unknown_steps(value)]
            continue
        for place in _places_of(value, name):
            yield place
            waiting.append((place.holder[place.key], place.name, depth + 1))


def single_steps(transform: Any) -> Iterator[Any]:
    """Yields the steps that are no containers, in the order in which they are written."""
    if form_of(transform) is None or FORMS[type(transform)] not in CONTAINERS.values():
        yield transform
        return
    for step in steps_in(transform):
        yield from single_steps(step)


def unknown_steps(transform: Any) -> list[Any]:
    return [step for step in single_steps(transform) if form_of(step) is None]


def _places_of(value: Any, name: str) -> list[Place]:
    value_type = type(value)
    if value_type in (list, tuple):
        if len(value) > LONGEST_LIST and not issubclass(type(value[0]), Dataset):
            return []
        return [Place(value, index, f"{name}[{index}]") for index in range(len(value))]
    if value_type is dict:
        return [Place(value, key, f"{name}[{key!r}]") for key in value] if len(value) <= LONGEST_LIST else []
    may_load = callable(value) or hasattr(value_type, "__getitem__") or hasattr(value_type, "__iter__")
    if not may_load or not value_type.__dictoffset__ or issubclass(value_type, NOT_SEARCHED):
        return []
    attributes = vars(value)
    return [Place(attributes, key, f"{name}.{key}") for key in attributes]
