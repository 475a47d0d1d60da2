"""Converting dataclasses to JSON's values and back, by their annotations."""

import dataclasses
from collections.abc import Callable
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

Json = dict[str, Any]  # only for what has no fixed keys: a file before it is checked, or a loader's options
Reader = Callable[[Any], Any]  # turns one of JSON's values into a value of some type

Value = TypeVar("Value")


def optional() -> Any:
    """Declare a field that is None by default, and is left out of the file while it is."""
    return dataclasses.field(default=None, metadata={"optional": True})


def to_json(value: Any) -> Json:
    """Return a dataclass's fields as a dictionary.

    Nested dataclasses are not converted, as `json.dumps(..., default=to_json)` calls this again for each.
    """
    kind: Any = type(value)
    content = {}
    for name, is_optional in _fields(kind):
        item = getattr(value, name)
        if item is not None or not is_optional:
            content[name] = item
    return content


def from_json(kind: type[Value], content: Any) -> Value:
    """Return `content` as a value of this type.

    Unknown keys are skipped and missing ones take their defaults, so that releases can read each other's files.
    """
    return _reader(cast(Any, kind))(content)


@cache
def _fields(kind: Any) -> list[tuple[str, bool]]:
    """Return the name of each field, and whether it is `optional()`."""
    return [(field.name, "optional" in field.metadata) for field in dataclasses.fields(kind)]


def _unchanged(content: Any) -> Any:
    return content


@cache
def _reader(kind: Any) -> Reader:
    """Build the reader for a type. Containers of plain values are not walked, as a record has thousands of floats."""
    origin = get_origin(kind)
    arguments = get_args(kind)
    if origin in (Union, UnionType):
        return _optional_reader(next(argument for argument in arguments if argument is not NoneType))
    if origin is tuple:
        return tuple
    if origin is list:
        return _list_reader(arguments[0])
    if origin is dict:
        return _dict_reader(arguments[1])
    if dataclasses.is_dataclass(origin or kind):
        return _dataclass_reader(origin or kind, arguments)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind
    return _unchanged


def _optional_reader(kind: Any) -> Reader:
    read = _reader(kind)
    if read is _unchanged:
        return _unchanged
    return lambda content: None if content is None else read(content)


def _list_reader(item_kind: Any) -> Reader:
    read = _reader(item_kind)
    if read is _unchanged:
        return _unchanged
    return lambda content: [read(item) for item in content]


def _dict_reader(item_kind: Any) -> Reader:
    read = _reader(item_kind)
    if read is _unchanged:
        return _unchanged
    return lambda content: {key: read(item) for key, item in content.items()}


def _dataclass_reader(kind: Any, type_arguments: tuple[Any, ...]) -> Reader:
    hints = get_type_hints(kind)
    # In a generic class such as Record[RunResult], a type variable stands for its argument.
    bound = dict(zip(getattr(kind, "__parameters__", ()), type_arguments, strict=False))
    readers = {name: _reader(bound.get(hints[name], hints[name])) for name, _ in _fields(kind)}
    return lambda content: kind(**{key: readers[key](item) for key, item in content.items() if key in readers})
