"""A short number for what a sample holds, so that it is known when it comes again. The sample is only read."""

from __future__ import annotations

import functools
import hashlib
import sys
from collections.abc import Mapping
from dataclasses import is_dataclass
from itertools import islice
from typing import Any, Iterator

import torch

from .events import FIELD, NUMBER, WHOLE
from .journal import harmless
from .places import attributes

MOST_FIELDS = 8
WHOLE_UP_TO, TAKEN = 2048, 509  # elements of an array; so many are taken from a larger one
LARGE = 50_000  # elements, such as an image has, of which fewer will do


def digest(data: Any) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=7).digest(), "big")


def fields(sample: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Its values, named as they are reached: `[1]`, `['label']`."""
    if isinstance(sample, (tuple, list)) and depth < 3 and not (depth and _is_flat(sample)):
        parts: Any = enumerate(sample)
    elif isinstance(sample, dict) and depth < 3:
        parts = dict.items(sample)
    elif depth < 3 and (is_dataclass(sample) or isinstance(sample, Mapping)):
        inner = attributes(sample)
        parts = dict.items(inner["data"] if isinstance(inner.get("data"), dict) else inner)  # a tokenizer's output
    else:
        yield name, sample
        return
    if not depth and isinstance(sample, list) and len(sample) > MOST_FIELDS and _is_flat(sample):
        yield name, sample
        return
    for key, part in islice(parts, MOST_FIELDS):
        yield from fields(part, f"{name}[{key!r}]", depth + 1)


def _is_flat(values: Any) -> bool:
    return not values or isinstance(values[0], (int, float, str))


@harmless
def of_samples(samples: list[Any]) -> dict[str, list[int]]:
    """A column for each field, and one for the whole sample. That is left out if a field is of an unknown kind."""
    columns: dict[str, list[int]] = {}
    for sample in samples:
        own = {}
        for name, value in islice(fields(sample), MOST_FIELDS):
            number = _whole_number(value)
            own[(FIELD if number is None else NUMBER) + name] = of_value(value) if number is None else number
        if None not in own.values():
            own[WHOLE] = hash(tuple(own.values()))
        for name, mark in own.items():
            if mark is not None:
                columns.setdefault(name, []).append(mark)
    return columns


def _whole_number(value: Any) -> int | None:
    if _is_array(value) and value.ndim <= 1 and sum(value.shape) == value.ndim:
        value = value.item()
    return int(value) if isinstance(value, (int, float)) and abs(value) < 2**53 and value == int(value) else None


def _is_array(value: Any) -> bool:
    """One in the CPU's memory."""
    if isinstance(value, torch.Tensor):
        return value.is_cpu and value.layout is torch.strided and not value.is_nested and not value.is_quantized
    numpy = sys.modules.get("numpy")
    return bool(numpy) and isinstance(value, (numpy.ndarray, numpy.generic)) and not value.dtype.hasobject  # type: ignore[union-attr]


def of_value(value: Any) -> int | None:
    if _is_array(value):
        return _of_array(value)
    if isinstance(value, (bytes, bytearray)):
        return digest(value[:: len(value) // WHOLE_UP_TO + 1])
    if isinstance(value, (tuple, list)) and _is_flat(value):
        value = value[:TAKEN]
    elif (pillow := sys.modules.get("PIL.Image")) and isinstance(value, pillow.Image):
        if attributes(value).get("tile"):  # not decoded yet, which the script may want to do in its own way
            return None
        return digest(value.resize((24, 24), pillow.NEAREST).tobytes())
    elif not (value is None or isinstance(value, (str, int, float))):
        return None
    return digest(repr(value).encode("utf-8", "replace"))


def _of_array(array: Any) -> int:
    if not isinstance(array, torch.Tensor):
        return digest((array if array.size <= WHOLE_UP_TO else array.flat[_places(array.size).numpy()]).tobytes())
    array = array.as_subclass(torch.Tensor).detach()
    # A copy, as NumPy would keep the sample's own memory from ever being resized.
    copy = array.clone() if array.numel() <= WHOLE_UP_TO else array.take(_places(array.numel()))
    try:
        return digest(copy.numpy().tobytes())
    except (TypeError, RuntimeError):  # a type that NumPy lacks, or no NumPy
        return digest(repr(copy.tolist()).encode())


@functools.lru_cache(maxsize=64)
def _places(size: int) -> torch.Tensor:
    """The first ones, as the rest may be padding, and some from all over."""
    step = size // (TAKEN if size < LARGE else 127) | 1
    return torch.cat([torch.arange(64, device="cpu"), torch.arange(64, size, step, device="cpu")])


def size_in_bytes(batch: Any) -> int:
    return sum(int(value.nbytes) for _, value in fields(batch) if _is_array(value))


@harmless
def rows(item: Any) -> int:
    """How many samples an item is, if the Dataset makes its own batches. Several fields of one length tell that."""
    values = [value for _, value in fields(item)]
    axes: list[int] = [getattr(value, "ndim", isinstance(value, (list, tuple)) + 0) for value in values]
    lengths = {len(value) if count else 0 for value, count in zip(values, axes)}
    return max(*lengths, 1) if len(values) > 1 and len(lengths) == 1 and max(axes) > 1 else 1


@harmless
def of_input(value: Any) -> int | None:
    return (of_samples([value]) or {}).get(WHOLE, [None])[0]


@harmless
def of_rows(item: Any, count: int) -> dict[str, list[int]]:
    """Of an item that is so many samples."""
    columns = [value for _, value in fields(item)]
    return of_samples([item] if count == 1 else [tuple(each[row] for each in columns) for row in range(count)])
