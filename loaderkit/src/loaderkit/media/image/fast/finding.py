"""Finding the transforms that an object holds, such as a Dataset's `self.transform`."""

import types
from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import nn
from torch.utils.data import Dataset

from loaderkit.media.image.fast.running import CONTAINERS, form_of, steps_in

DEEPEST = 12  # attributes and items below the first object
MOST_PLACES = 20_000  # the search ends after so many, which takes some hundredths of a second
LONGEST_LIST = 64  # a longer list or dictionary is taken for data, unless it holds Datasets
NOT_SEARCHED = (type, types.ModuleType, types.FunctionType, types.MethodType)
LISTS_OF_STEPS = (list, tuple, nn.ModuleList, nn.Sequential)  # going through any other could run the user's code


class Place(NamedTuple):
    """Where a value is held."""

    holder: Any  # an object's attributes, or a list, tuple or dictionary
    key: Any
    name: str  # as a script would write it


def places_in(owner: Any, name: str) -> Iterator[Place]:
    """Yields the places in the object, and in the Datasets, callables and short collections that it holds.

    The nearest come first. Of a transform that has a faster form, it searches only the steps that have none. It calls
    none of the user's code.
    """
    seen: set[int] = set()
    waiting = deque([(owner, name, 0)])
    count = 0
    while waiting and count < MOST_PLACES:
        value, name, depth = waiting.popleft()
        if id(value) in seen or depth > DEEPEST:
            continue
        seen.add(id(value))
        if form_of(value) is not None:
            waiting += [(step, f"{name}'s {type(step).__name__}", depth + 1) for step in unknown_steps(value)]
            continue
        for place in _places_of(value, name):
            yield place
            count += 1
            waiting.append((place.holder[place.key], place.name, depth + 1))


def single_steps(transform: Any) -> Iterator[Any]:
    """Yields the steps that are no containers, in the order in which they are written."""
    if form_of(transform) not in CONTAINERS.values():
        yield transform
        return
    steps = steps_in(transform)
    if steps is not transform and type(steps) not in LISTS_OF_STEPS:
        yield steps  # as one unknown step
        return
    for step in steps:
        yield from single_steps(step)


def unknown_steps(transform: Any) -> list[Any]:
    """Returns the steps that have no faster form."""
    return [step for step in single_steps(transform) if form_of(step) is None]


def _places_of(value: Any, name: str) -> list[Place]:
    """Returns the places in the value itself, if it is of a kind that is searched."""
    value_type = type(value)
    if value_type is list or value_type is tuple:
        if len(value) > LONGEST_LIST and not issubclass(type(value[0]), Dataset):
            return []
        return [Place(value, index, f"{name}[{index}]") for index in range(min(len(value), MOST_PLACES))]
    if value_type is dict or value_type is OrderedDict:
        if len(value) > LONGEST_LIST:
            return []
        # Any other key could run the user's code when it is looked up or printed.
        return [Place(value, key, f"{name}[{key!r}]") for key in value if type(key) in (str, int, bool)]
    attributes = _attributes_of(value)
    return [Place(attributes, key, f"{name}.{key}") for key in attributes]


def _attributes_of(value: Any) -> dict[str, Any]:
    """Returns the attributes of an object that can be called, indexed or iterated. Of any other, it returns none."""
    value_type = type(value)
    if not value_type.__dictoffset__ or issubclass(value_type, NOT_SEARCHED):
        return {}
    if not (callable(value) or _defined(value_type, "__getitem__") or _defined(value_type, "__iter__")):
        return {}
    if type(_defined(value_type, "__dict__")) not in (types.GetSetDescriptorType, types.MemberDescriptorType):
        return {}  # it is a property, as in a proxy
    return object.__getattribute__(value, "__dict__")  # `vars` would call the object's own `__getattribute__`


def _defined(value_type: type, name: str) -> Any:
    """Returns what the class or one of its bases defines under that name, or None."""
    for base in value_type.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None
