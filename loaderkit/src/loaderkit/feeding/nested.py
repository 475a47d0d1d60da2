"""Reaching the parts of a batch that is made of tuples, lists, dictionaries and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, MutableMapping
from typing import Any

import torch


def map_parts(function: Callable[[Any], Any], batch: Any) -> Any:
    """Returns the batch with the function applied to each part. An object with a method `to` is one part."""
    if hasattr(batch, "to"):
        return function(batch)
    if isinstance(batch, tuple | list):
        parts = [map_parts(function, part) for part in batch]
        return type(batch)(*parts) if hasattr(batch, "_fields") else type(batch)(parts)
    if isinstance(batch, MutableMapping):
        changed = copy.copy(batch)
        for key, part in batch.items():
            changed[key] = map_parts(function, part)
        return changed
    if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
        record = copy.copy(batch)
        for field in dataclasses.fields(batch):
            object.__setattr__(record, field.name, map_parts(function, getattr(batch, field.name)))  # it may be frozen
        return record
    return function(batch)


def tensors_in(batch: Any) -> list[torch.Tensor]:
    parts: list[Any] = []
    map_parts(lambda part: parts.append(part) or part, batch)  # type: ignore[func-returns-value]
    return [part for part in parts if isinstance(part, torch.Tensor)]
