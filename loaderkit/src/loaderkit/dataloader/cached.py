"""`cached`, by which a Dataset of the user's own keeps its fixed work in the loader's cache."""

import functools
import hashlib
import io
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch

from loaderkit.dataloader.cache import Cache
from loaderkit.errors import UserError
from loaderkit.feeding.randomness import GlobalState

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

CALLS_REPEATED = 8  # so many of a process's first calls are made twice, to notice a generator of the function's own

_current: ContextVar[Cache | None] = ContextVar("cache", default=None)


@contextmanager
def caching_in(cache: Cache | None) -> Iterator[None]:
    """Makes the cached functions that the block calls use this cache."""
    token = _current.set(cache)
    try:
        yield
    finally:
        _current.reset(token)


def cached(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Keeps the function's results in the `cache` of the loaderkit.DataLoader whose Dataset calls it.

    The arguments must decide the result. They may be texts, paths, bytes, numbers, None, and tuples or lists of those.
    The result may be anything that can be pickled, and each caller gets a copy of its own. A function that draws random
    numbers is refused. Outside a loader, or without a cache, the function is just called.
    """
    name = getattr(function, "__qualname__", repr(function))
    if not hasattr(function, "__code__") or function.__closure__ or hasattr(function, "__self__") or "<" in name:
        raise UserError(f"`cached` takes a function or static method at the top level of a file, which {name} is not")
    # A spawned worker has the script as __mp_main__, so the function is known by its file and line.
    identity = (function.__code__.co_filename, function.__code__.co_firstlineno, name)
    repeated = 0

    @functools.wraps(function)
    def with_cache(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        nonlocal repeated
        key = repr((identity, _plain(args, name), _plain(sorted(kwargs.items()), name))).encode()
        cache = _current.get()
        if cache is None:
            return function(*args, **kwargs)
        stored = cache.get(key)
        if stored is not None:
            return pickle.loads(stored)

        before = GlobalState.current()
        result = function(*args, **kwargs)
        if not before.is_current():
            raise _refusal_of_randomness(name)
        if cache.has_room(0):
            content = _pickled(result)
            if repeated < CALLS_REPEATED:
                repeated += 1
                if _pickled(function(*args, **kwargs)) != content:
                    raise _refusal_of_randomness(name)
            cache.put(key, content)
        return result

    return with_cache


def _plain(value: Any, function: str) -> Any:
    """Returns an argument in a form whose `repr` tells it from every other."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, bytes):
        return hashlib.blake2b(value).digest()
    if isinstance(value, os.PathLike):
        return {"path": os.fspath(value)}
    if isinstance(value, np.generic):
        return {value.dtype.str: value.tobytes()}
    if type(value) in (tuple, list):
        return type(value)(_plain(item, function) for item in value)
    raise UserError(
        f"{function} is cached, and got a {type(value).__name__}. Its arguments must be texts, paths, bytes or "
        "numbers, so that they decide its result. Make a method static, and pass it what it needs from `self`"
    )


def _refusal_of_randomness(function: str) -> UserError:
    return UserError(
        f"{function} is cached, but it draws random numbers or gives another result each time. "
        "Every epoch would get the first one's. Move its random steps out of it"
    )


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Pickles a tensor as its values. torch would write all of a view's storage, and that storage's address."""
        if not isinstance(value, torch.Tensor) or vars(value) or value.layout is not torch.strided:
            return NotImplemented
        values = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        content = values.as_subclass(torch.Tensor).as_strided([values.numel()], [1]).view(torch.uint8).numpy()
        return _tensor_from, (content, value.dtype, tuple(value.shape), type(value))


def _tensor_from(content: np.ndarray, dtype: torch.dtype, shape: tuple[int, ...], kind: type) -> torch.Tensor:
    tensor = torch.from_numpy(content).view(dtype).view(shape) if content.size else torch.empty(shape, dtype=dtype)
    return tensor.as_subclass(kind)


def _pickled(result: Any) -> bytes:
    file = io.BytesIO()
    pickler = _Pickler(file, protocol=5)
    pickler.fast = True  # no memo, so equal results give equal bytes
    pickler.dump(result)
    return file.getvalue()
