"""Reaching the parts of a batch that is made of tuples, lists, dictionaries and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence
from types import SimpleNamespace
from typing import Any

import torch


def moves_itself(value: Any) -> bool:
    """Returns whether the value has a method `to`. A key or a field of that name doesn't count."""
    return callable(getattr(type(value), "to", None))


def map_parts(function: Callable[[Any], Any], batch: Any) -> Any:
    """Returns a copy of the batch with the function applied to each part. An object with a method `to` is one part."""
    if moves_itself(batch):
        return function(batch)
    if isinstance(batch, tuple):
        parts = [map_parts(function, part) for part in batch]
        return type(batch)(*parts) if hasattr(batch, "_fields") else type(batch)(parts)
    if isinstance(batch, MutableSequence) and not isinstance(batch, bytearray):
        return _with_items_mapped(function, batch, range(len(batch)))
    if isinstance(batch, MutableMapping):
        return _with_items_mapped(function, batch, list(batch))
    if isinstance(batch, Mapping):
        return _mapping_like(batch, {key: map_parts(function, part) for key, part in batch.items()})
    if isinstance(batch, SimpleNamespace):
        return _with_attributes_mapped(function, batch, list(vars(batch)))
    if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
        return _with_attributes_mapped(function, batch, [field.name for field in dataclasses.fields(batch)])
    return function(batch)


def _with_items_mapped(function: Callable[[Any], Any], batch: Any, keys: Any) -> Any:
    changed = copy.copy(batch)
    for key in keys:
        changed[key] = map_parts(function, batch[key])
    return changed


def _with_attributes_mapped(function: Callable[[Any], Any], batch: Any, names: list[str]) -> Any:
    changed = copy.copy(batch)
    for name in names:
        object.__setattr__(changed, name, map_parts(function, getattr(batch, name)))  # a dataclass may be frozen
    return changed


def _mapping_like(model: Any, items: dict[Any, Any]) -> Any:
    """Returns the items in a mapping of the model's type, or in a dictionary if that type can't be made of them."""
    try:
        return type(model)(items)
    except TypeError:
        return items


def tensors_in(batch: Any) -> list[torch.Tensor]:
    tensors: list[torch.Tensor] = []

    def collect(part: Any) -> Any:
        if isinstance(part, torch.Tensor):
            tensors.append(part)
        return part

    map_parts(collect, batch)
    return tensors
