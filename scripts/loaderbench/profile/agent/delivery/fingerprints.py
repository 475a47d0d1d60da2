"""Fingerprints: short numbers by which a sample is recognised when it comes again. The sample is only read."""

from __future__ import annotations

import functools
import hashlib
import sys
from collections.abc import Mapping
from dataclasses import is_dataclass
from itertools import islice
from typing import Any, Iterator

import torch

from ..event_log import never_raises
from ..events.loader_events import FIELD, NUMBER, WHOLE
from ..script.user_code import attributes

MOST_FIELDS = 8
MOST_DEPTH = 3  # of containers within a sample
HASHED_WHOLE = 2048  # an array of up to this many elements is hashed whole
# Of a larger array, only the leading elements (the rest may be padding) and some evenly spread ones are hashed.
LEADING_ELEMENTS = 64
SPREAD_ELEMENTS = 509
LARGE_ARRAY = 50_000  # elements, as in an image
SPREAD_ELEMENTS_OF_A_LARGE_ARRAY = 127
THUMBNAIL_SIZE = (24, 24)
LARGEST_EXACT_FLOAT = 2**53


def digest(data: Any) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=7).digest(), "big")


def fields(sample: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yields the values in a sample, each with the subscripts that reach it, such as `[1]` or `['label']`."""
    parts = _parts(sample, depth) if depth < MOST_DEPTH else None
    if parts is None:
        yield name, sample
        return
    for key, part in islice(parts, MOST_FIELDS):
        yield from fields(part, f"{name}[{key!r}]", depth + 1)


def _parts(value: Any, depth: int) -> Any:
    """Returns the keys and items of a container, or None if the value counts as a single field."""
    if isinstance(value, (tuple, list)):
        may_be_one_field = depth > 0 or (isinstance(value, list) and len(value) > MOST_FIELDS)  # such as tokens
        if not (may_be_one_field and _is_flat(value)):
            return enumerate(value)
        return None
    if isinstance(value, dict):
        return dict.items(value)
    if is_dataclass(value) or isinstance(value, Mapping):
        members = attributes(value)
        if isinstance(members.get("data"), dict):  # a tokenizer's output
            members = members["data"]
        return dict.items(members)
    return None


def _is_flat(values: Any) -> bool:
    return not values or isinstance(values[0], (int, float, str))


@never_raises
def of_samples(samples: list[Any]) -> dict[str, list[int]]:
    """Returns a column of fingerprints for each field, and one for the whole sample.

    A sample that has a field of an unknown kind gets no fingerprint for that field, and none for the whole.
    """
    columns: dict[str, list[int]] = {}
    for sample in samples:
        row: dict[str, int | None] = {}
        for name, value in islice(fields(sample), MOST_FIELDS):
            number = _as_whole_number(value)
            if number is None:
                row[FIELD + name] = _of_value(value)
            else:
                row[NUMBER + name] = number
        if None not in row.values():
            row[WHOLE] = hash(tuple(row.values()))
        for name, fingerprint in row.items():
            if fingerprint is not None:
                columns.setdefault(name, []).append(fingerprint)
    return columns


@never_raises
def of_rows(item: Any, count: int) -> dict[str, list[int]]:
    """Returns the same as `of_samples`, for an item in which the Dataset has itself batched `count` samples."""
    if count == 1:
        return of_samples([item])
    columns = [value for _, value in fields(item)]
    samples = []
    for row in range(count):
        samples.append(tuple(column[row] for column in columns))
    return of_samples(samples)


@never_raises
def of_input(value: Any) -> int | None:
    """Returns the fingerprint of one whole value, or None if it is of an unknown kind."""
    columns = of_samples([value]) or {}
    return columns[WHOLE][0] if WHOLE in columns else None


@never_raises
def count_rows(item: Any) -> int:
    """Returns how many samples an item holds. It is a batch if it has several fields of one length, and one is 2-D."""
    values = [value for _, value in fields(item)]
    dimensions = [_dimensions(value) for value in values]
    lengths = {len(value) if count else 0 for value, count in zip(values, dimensions)}
    if len(values) > 1 and len(lengths) == 1 and max(dimensions) > 1:
        return max(lengths.pop(), 1)
    return 1


def size_in_bytes(batch: Any) -> int:
    return sum(int(value.nbytes) for _, value in fields(batch) if _is_cpu_array(value))


def tensor_bytes(batch: Any) -> int:
    return sum(value.nbytes for _, value in fields(batch) if isinstance(value, torch.Tensor) and _is_cpu_array(value))


def _dimensions(value: Any) -> int:
    return getattr(value, "ndim", 1 if isinstance(value, (list, tuple)) else 0)


def _as_whole_number(value: Any) -> int | None:
    if _is_cpu_array(value) and value.ndim <= 1 and sum(value.shape) == value.ndim:  # its shape is () or (1,)
        value = value.item()
    if isinstance(value, (int, float)) and abs(value) < LARGEST_EXACT_FLOAT and value == int(value):
        return int(value)
    return None


def _is_cpu_array(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.is_cpu and value.layout is torch.strided and not value.is_nested and not value.is_quantized
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, (numpy.ndarray, numpy.generic)) and not value.dtype.hasobject


def _of_value(value: Any) -> int | None:
    """Returns the fingerprint of one field, or None if it is of an unknown kind."""
    if _is_cpu_array(value):
        return _of_tensor(value) if isinstance(value, torch.Tensor) else _of_numpy_array(value)
    if isinstance(value, (bytes, bytearray)):
        stride = len(value) // HASHED_WHOLE + 1
        return digest(value[::stride])
    if isinstance(value, (tuple, list)) and _is_flat(value):
        return _of_repr(value[:SPREAD_ELEMENTS])
    pillow = sys.modules.get("PIL.Image")
    if pillow and isinstance(value, pillow.Image):
        if attributes(value).get("tile"):  # it is not decoded yet, which the script may want to do in its own way
            return None
        return digest(value.resize(THUMBNAIL_SIZE, pillow.NEAREST).tobytes())
    if value is None or isinstance(value, (str, int, float)):
        return _of_repr(value)
    return None


def _of_repr(value: Any) -> int:
    return digest(repr(value).encode("utf-8", "replace"))


def _of_numpy_array(array: Any) -> int:
    if array.size > HASHED_WHOLE:
        array = array.flat[_hashed_positions(array.size).numpy()]
    return digest(array.tobytes())


def _of_tensor(tensor: Any) -> int:
    tensor = tensor.as_subclass(torch.Tensor).detach()
    # Both branches copy, as `.numpy()` on the sample's own tensor would keep it from ever being resized.
    copy = tensor.clone() if tensor.numel() <= HASHED_WHOLE else tensor.take(_hashed_positions(tensor.numel()))
    try:
        return digest(copy.numpy().tobytes())
    except (TypeError, RuntimeError):  # NumPy lacks that type, or there is no NumPy
        return _of_repr(copy.tolist())


@functools.lru_cache(maxsize=64)
def _hashed_positions(size: int) -> torch.Tensor:
    spread = SPREAD_ELEMENTS if size < LARGE_ARRAY else SPREAD_ELEMENTS_OF_A_LARGE_ARRAY
    odd_stride = (size // spread) | 1
    leading = torch.arange(LEADING_ELEMENTS, device="cpu")
    return torch.cat([leading, torch.arange(LEADING_ELEMENTS, size, odd_stride, device="cpu")])
