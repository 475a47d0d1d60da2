"""Taking a batch of any structure apart into its fields of numbers. The batch is only read."""

from __future__ import annotations

import math
import re
import sys
from collections import defaultdict
from collections.abc import Mapping
from itertools import islice
from typing import Any, Iterator, NamedTuple

import torch

from ..script.user_code import attributes

MOST_FIELDS = 24
MOST_DEPTH = 4
MOST_ITEMS = 256  # of one list
MOST_VIEWS = 4  # a longer list of like items has one for each sample
LARGEST_INTEGER = 2**63 - 1
# The name of a number in a tuple that describes a sample, such as its original height.
METADATA = re.compile(r".+\[\*\].*\[(\d+|\*)\]")
SIZES = re.compile(r".*_shape'\]\[\*\]")  # and that of a list of such sizes
# A key that looks like a sample's id, path, address or text. Such keys must stay out of the fields' names.
KEY_FROM_DATA = re.compile(r"\d{3}|[/\\@]|(\s\S+){4}|.{48}")
NUMPY_FLOATS = (torch.float16, torch.float32, torch.float64)
NUMPY_TYPES = {*NUMPY_FLOATS, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}


class BatchField(NamedTuple):
    name: str
    dtype: str  # as the script has it
    arrays: list[Any]  # one array for the whole batch, or one for each sample; a tensor only if NumPy can't view it
    is_list: bool

    @property
    def size(self) -> int:
        return sum(math.prod(array.shape) for array in self.arrays)

    @property
    def row_shape(self) -> tuple[int, ...]:
        shape = tuple(self.arrays[0].shape)
        return shape if self.is_list else shape[1:]

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype

    def stacks(self, most_rows: int | None = None) -> list[Any]:
        """Returns the first rows, as views whose first axis counts the rows."""
        if self.is_list or not self.arrays[0].ndim:
            return [array[None] for array in self.arrays[:most_rows]]
        return [self.arrays[0][:most_rows]]


def fields_of(batch: Any, batch_size: int | None) -> list[BatchField]:
    """Returns the batch's fields. A list with an item for each sample, as for boxes, gives fields named with `[*]`."""
    arrays_by_name = defaultdict(list)
    for name, array in _arrays_in(batch, "", batch_size, depth=0):
        if not SIZES.fullmatch(name):
            arrays_by_name[name].append(array)
    fields = []
    for name, arrays in islice(arrays_by_name.items(), MOST_FIELDS):
        dtype = str(arrays[0].dtype).replace("torch.", "")
        fields.append(BatchField(name, dtype, list(map(_viewed, arrays)), is_list="[*]" in name))
    return fields


def is_viewable(array: Any) -> bool:
    """Returns whether an array of a BatchField can be read without converting it or waiting for a GPU."""
    return not isinstance(array, torch.Tensor)


def as_numpy(array: Any) -> Any:
    """Returns a part of a BatchField's array as a NumPy array. A tensor is copied."""
    if is_viewable(array):
        return array
    tensor = array.to("cpu", copy=True)
    if tensor.is_complex():
        tensor = tensor.abs()
    if tensor.is_floating_point() and tensor.dtype not in NUMPY_FLOATS:
        tensor = tensor.float()
    if tensor.dtype is torch.bool:
        tensor = tensor.to(torch.uint8)
    return tensor.numpy()


def _viewed(array: Any) -> Any:
    """Returns a NumPy view if it can. NumPy then does the work, as torch would wake its threads for it."""
    numpy = sys.modules["numpy"]
    if not isinstance(array, torch.Tensor):
        return array.view("uint8") if array.dtype.kind == "b" else array
    tensor = array.detach()
    if not tensor.is_cpu or tensor.is_neg() or not hasattr(numpy, "from_dlpack"):
        return tensor
    if tensor.dtype is torch.bool:
        tensor = tensor.view(torch.uint8)
    if tensor.dtype not in NUMPY_TYPES:
        return tensor
    return numpy.from_dlpack(tensor)  # `.numpy()` would keep the tensor from ever being resized


def _arrays_in(value: Any, name: str, batch_size: int | None, depth: int) -> Iterator[tuple[str, Any]]:
    numpy = sys.modules["numpy"]
    if isinstance(value, torch.Tensor):
        tensor = _plain_tensor(value)
        if tensor is not None:
            yield name, tensor
    elif isinstance(value, (numpy.ndarray, numpy.generic)):
        if value.dtype.kind in "biuf":
            yield name, numpy.asarray(value)
    elif type(value) in (int, float):
        if "[*]" in name and not METADATA.fullmatch(name) and (type(value) is float or abs(value) <= LARGEST_INTEGER):
            yield name, numpy.array(value)
    elif depth < MOST_DEPTH:
        for subscript, part in islice(_parts(value, batch_size, depth), MOST_ITEMS):
            yield from _arrays_in(part, name + subscript, batch_size, depth + 1)


def _plain_tensor(tensor: Any) -> Any:
    """Returns the tensor without its subclass, whose code must not run, or None if it has no plain values."""
    if type(tensor) is not torch.Tensor:
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return None
        with torch._C.DisableTorchFunctionSubclass():
            tensor = torch.Tensor.as_subclass(tensor, torch.Tensor)
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        return None
    return tensor


def _parts(value: Any, batch_size: int | None, depth: int) -> Iterator[tuple[str, Any]]:
    """Yields what a container holds, with the subscript of each."""
    if isinstance(value, (tuple, list)):
        yield from _items(value, batch_size, depth)
        return
    members = attributes(value)
    if isinstance(value, Mapping) and isinstance(members.get("data"), dict):
        value = members["data"]  # a tokenizer's output
    if isinstance(value, dict) and _has_keys_from_data(value):
        yield from _items(list(islice(dict.values(value), MOST_ITEMS)), batch_size, depth)
        return
    if isinstance(value, dict):
        for key, item in dict.items(value):
            if isinstance(key, str):
                yield f"[{str.__repr__(key)}]", item
            elif type(key) is int:
                yield f"[{key}]", item
        return
    if "_store" in members:  # a graph of PyTorch Geometric
        members = attributes(members["_store"]).get("_mapping", {})
    elif hasattr(type(value), "__dataclass_fields__"):
        members = members or {key: getattr(value, key, None) for key in value.__dataclass_fields__}  # it has slots
    elif callable(value):
        return
    for key, item in members.items():
        if not key.startswith("_"):
            yield f".{key}", item


def _has_keys_from_data(mapping: dict[Any, Any]) -> bool:
    """Returns whether the keys name samples rather than fields. A single key is more likely a field's name."""
    keys = list(islice(dict.keys(mapping), MOST_ITEMS))
    return len(keys) > 1 and all(type(key) in (str, int) and KEY_FROM_DATA.search(str(key)) for key in keys)


def _items(items: Any, batch_size: int | None, depth: int) -> Iterator[tuple[str, Any]]:
    if not _has_one_item_per_sample(items, batch_size, depth):
        for position, item in enumerate(items):
            yield f"[{position}]", item
    elif not isinstance(items[0], (str, bytes)):
        for item in items:
            is_a_row_of_numbers = type(item) is list and item and type(item[0]) is int
            yield "[*]", _as_array(item) if is_a_row_of_numbers else item


def _as_array(numbers: list[Any]) -> Any:
    return sys.modules["numpy"].array(numbers) if set(map(type, numbers)) == {int} else None


def _has_one_item_per_sample(items: Any, batch_size: int | None, depth: int) -> bool:
    first_items = items[:MOST_ITEMS]
    if hasattr(items, "_fields") or len(set(map(type, first_items))) != 1:
        return False
    if not isinstance(items[0], (torch.Tensor, sys.modules["numpy"].ndarray)):  # such as dictionaries, or pairs
        return len(items) > MOST_VIEWS or len(items) == batch_size or (depth > 0 and isinstance(items[0], dict))
    if len(items) <= MOST_VIEWS and (depth == 0 or len(items) > (batch_size or 0)):
        return False
    if isinstance(items[0], torch.Tensor):
        first_items = list(map(_plain_tensor, first_items))
    if any(item is None for item in first_items) or len({(item.dtype, item.ndim) for item in first_items}) != 1:
        return False
    are_batches = all(item.ndim and len(item) == batch_size for item in first_items)  # of views or targets
    return not are_batches or len(items) == batch_size
