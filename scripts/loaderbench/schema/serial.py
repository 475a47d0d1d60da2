"""Dataclasses to JSON's values and back, by their annotations."""

import dataclasses
from collections.abc import Callable
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

Json = dict[str, Any]  # only for what has no fixed keys: a file before it is checked, or a loader's options

Value = TypeVar("Value")


def optional() -> Any:
    """A field that is left out of the file while it is None."""
    return dataclasses.field(default=None, metadata={"optional": True})


def to_json(value: Any) -> Json:
    """One level of it, for `json.dumps(..., default=to_json)`."""
    kind: Any = type(value)
    return {name: item for name, omit in _names(kind) if (item := getattr(value, name)) is not None or not omit}


def from_json(kind: type[Value], content: Any) -> Value:
    """Unknown keys are passed over and missing ones take their defaults, so that releases read each other's files."""
    return _reader(cast(Any, kind))(content)


@cache
def _names(kind: Any) -> list[tuple[str, bool]]:
    return [(field.name, "optional" in field.metadata) for field in dataclasses.fields(kind)]


def _as_it_is(content: Any) -> Any:
    return content


@cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        read = _reader(next(argument for argument in arguments if argument is not NoneType))
        return read if read is _as_it_is else lambda content: None if content is None else read(content)
    if origin is tuple:
        return tuple
    if origin is list and (read := _reader(arguments[0])) is not _as_it_is:
        return lambda content: [read(item) for item in content]
    if origin is dict and (read := _reader(arguments[1])) is not _as_it_is:
        return lambda content: {key: read(item) for key, item in content.items()}
    if dataclasses.is_dataclass(record := origin or kind) and isinstance(record, type):
        hints = get_type_hints(record)
        given = dict(zip(getattr(record, "__parameters__", ()), arguments, strict=False))
        readers = {name: _reader(given.get(hints[name], hints[name])) for name, _ in _names(record)}
        return lambda content: record(**{key: readers[key](item) for key, item in content.items() if key in readers})
    return kind if isinstance(kind, type) and issubclass(kind, Enum) else _as_it_is
