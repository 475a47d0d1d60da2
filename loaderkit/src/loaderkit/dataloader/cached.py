"""`cached`, by which a Dataset of the user's own keeps its fixed work in the loader's cache."""

import functools
import hashlib
import io
import os
import pickle
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch

from loaderkit.dataloader.cache import Cache
from loaderkit.dataloader.tensor_bytes import bytes_of, is_dense, tensor_from
from loaderkit.errors import UserError
from loaderkit.feeding.randomness import GlobalState, is_beside_the_script

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

CALLS_REPEATED = 8  # so many of a process's first calls are made twice, to notice a generator of the function's own
SIMPLE_TYPES = (str, int, float, bool, types.NoneType)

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
    if isinstance(function, staticmethod):
        return staticmethod(cached(function.__func__))
    results = _Results(function)

    @functools.wraps(function)
    def with_cache(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        key = results.key_for(args, kwargs)  # also without a cache, so that the same arguments are refused
        cache = _current.get()
        if cache is None:
            return function(*args, **kwargs)
        stored = cache.get(key)
        if stored is not None:
            return pickle.loads(stored)
        return results.compute_and_store(functools.partial(function, *args, **kwargs), cache, key)

    return with_cache


class _Results:
    """Makes the keys of one cached function, and checks and stores its results."""

    def __init__(self, function: Any) -> None:
        self._name = getattr(function, "__qualname__", repr(function))
        if type(function) is not types.FunctionType or function.__closure__ or "<" in self._name:
            raise UserError(
                f"`cached` takes an undecorated function or static method at the top level of a file, "
                f"which {self._name} is not"
            )
        self._identity = _identity_of(function)
        self._calls_repeated = 0
        self._smallest_bytes: int | None = None  # of the results so far; once that doesn't fit, none is pickled

    def key_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        arguments = _plain((args, sorted(kwargs.items())), self._name)
        return self._identity + repr(arguments).encode()

    def compute_and_store(self, call: Callable[[], Any], cache: Cache, key: bytes) -> Any:
        before = GlobalState.current()
        result = call()
        if not is_beside_the_script() and not before.is_current():  # beside it, the script may have drawn
            raise self._refusal_of_randomness()
        if not cache.has_room(self._smallest_bytes or 0):
            return result
        try:
            content = _pickled(result)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise UserError(f"{self._name} is cached, but its result can't be pickled: {error}") from error
        if self._calls_repeated < CALLS_REPEATED:
            if _differ(result, call()):
                raise self._refusal_of_randomness()
            self._calls_repeated += 1
        self._smallest_bytes = min(len(content), self._smallest_bytes or len(content))
        cache.put(key, content)
        return result

    def _refusal_of_randomness(self) -> UserError:
        return UserError(
            f"{self._name} is cached, but it draws random numbers or gives another result each time. "
            "Every epoch would get the first one's. Move its random steps out of it"
        )


def _identity_of(function: types.FunctionType) -> bytes:
    """Returns what tells the function from every other, and is the same in each process.

    It has the file and not the module, as a spawned worker has the script as __mp_main__. It has the code too, as a
    notebook can define another function in the same place.
    """
    code = function.__code__
    constants = [*code.co_consts, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    simple = [constant for constant in constants if type(constant) in (*SIMPLE_TYPES, tuple)]
    facts = (code.co_filename, code.co_firstlineno, function.__qualname__, code.co_code, code.co_names, simple)
    return hashlib.blake2b(repr(facts).encode(), digest_size=16).digest()


def _plain(value: Any, function: str) -> Any:
    """Returns an argument in a form whose `repr` tells it from every other."""
    if type(value) in SIMPLE_TYPES:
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


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Pickles a tensor as its values and attributes, so that equal tensors give equal bytes."""
        if not isinstance(value, torch.Tensor) or not is_dense(value):
            return NotImplemented
        content = bytes_of(value)
        return _unpickled_tensor, (content, value.dtype, tuple(value.shape), type(value), vars(value))


def _unpickled_tensor(
    content: bytearray, dtype: torch.dtype, shape: tuple[int, ...], kind: type, attributes: dict[str, Any]
) -> torch.Tensor:
    tensor = tensor_from(content, dtype, shape).as_subclass(kind)
    vars(tensor).update(attributes)  # such as the format of torchvision's BoundingBoxes
    return tensor


def _pickled(result: Any, with_memo: bool = True) -> bytes:
    file = io.BytesIO()
    pickler = _Pickler(file, protocol=5)
    pickler.fast = not with_memo
    pickler.dump(result)
    return file.getvalue()


def _differ(first: Any, second: Any) -> bool:
    """Returns whether two results differ. Pickle's memo would also tell equal ones apart, by which parts they share."""
    try:
        return _pickled(first, with_memo=False) != _pickled(second, with_memo=False)
    except (ValueError, RecursionError):  # a result that refers to itself needs the memo
        return _pickled(first) != _pickled(second)
