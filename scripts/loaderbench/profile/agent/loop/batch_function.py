"""Watching a function that returns a script's batches, such as nanoGPT's `get_batch`, as if it were a loader.

The function doesn't exist yet when the agent starts. So the code that defines it is traced until its first call, and
its name is given to a wrapper as soon as it is bound.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
from time import monotonic, monotonic_ns
from types import CodeType, FrameType, FunctionType
from typing import Any, Callable, Generator

import torch

from .. import event_log
from ..compiling import never_compiled
from ..event_log import never_raises
from ..events.loader_events import CLOSELY_WATCHED, BatchFunctionFound, EpochStart
from ..protocol import BATCH_FUNCTION, read_words
from ..script import user_code
from ..values import snapshots
from ..workers import fetch_hooks
from . import learning_hooks, loader_settings
from .running_epoch import RunningEpoch

MOST_USES = 16  # further kinds of call count as one
LONGEST_SPLIT = 16  # letters of an argument that is shown, such as 'train'

_wrappers: set[Any] = set()
_uses: dict[Any, Use] = {}


class Definitions:
    """Finds the definitions of a name such as `get_batch`, `Loader.next_batch` or `data:get_batch`."""

    def __init__(self, target: str) -> None:
        module, _, path = target.rpartition(":")
        self.module = module[: -len(".py")] if module.endswith(".py") else module
        self.owner, _, self.name = path.rpartition(".")

    def trace_call(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        return self.trace_line if self.defines_it(frame) else None

    def trace_line(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        self.wrap_in(frame.f_locals)
        return self.trace_line

    def defines_it(self, frame: FrameType) -> bool:
        code = frame.f_code
        if not self.is_in_scope(code.co_filename, frame.f_globals) or self.owner not in ("", code.co_name):
            return False
        return any(type(constant) is CodeType and constant.co_name == self.name for constant in code.co_consts)

    def is_in_scope(self, file: str, variables: dict[str, Any]) -> bool:
        if not self.module:
            return user_code.is_user_file(file)
        return variables.get("__name__") == self.module or file.endswith(f"/{self.module}.py")

    @never_raises
    def wrap_in(self, variables: dict[str, Any]) -> None:
        value: Any = variables.get(self.name)
        is_decorated = isinstance(value, (staticmethod, classmethod))
        function = value.__func__ if is_decorated else value
        if isinstance(function, FunctionType) and function not in _wrappers:
            wrapper = _watched(function, self)
            _wrappers.add(wrapper)
            variables[self.name] = type(value)(wrapper) if is_decorated else wrapper
            event_log.write(BatchFunctionFound(user_code.place_of_function(inspect.unwrap(function))))

    def stop_tracing(self) -> None:
        if sys.gettrace() == self.trace_call:
            sys.settrace(None)


@never_raises
def install() -> None:
    """Starts to look for the function, if `--batch-function` was given. It may have been defined already."""
    for target in read_words(event_log.path(BATCH_FUNCTION)):
        definitions = Definitions(target)
        for module in user_code.user_modules():
            if definitions.is_in_scope(str(vars(module).get("__file__")), vars(module)) and not definitions.owner:
                definitions.wrap_in(vars(module))
        frame: FrameType | None = sys._getframe()
        while frame:
            if definitions.defines_it(frame):
                frame.f_trace = definitions.trace_line
            frame = frame.f_back
        sys.settrace(definitions.trace_call)


def _watched(function: Any, definitions: Definitions) -> Any:
    @never_compiled
    def take(arguments: tuple[Any, ...], options: dict[str, Any], make_batch: Callable[[], Any]) -> Any:
        definitions.stop_tracing()
        use = None if fetch_hooks.is_fetching() else _use_of(function, (*arguments, *options.values()))
        return use.take(make_batch) if use else make_batch()

    @functools.wraps(function)
    def watched_function(*arguments: Any, **options: Any) -> Any:
        return take(arguments, options, functools.partial(function, *arguments, **options))

    @functools.wraps(function)
    def watched_generator(*arguments: Any, **options: Any) -> Generator[Any, Any, Any]:
        batches = function(*arguments, **options)
        sent = None
        while True:
            try:
                sent = yield take((batches, *arguments), options, functools.partial(batches.send, sent))
            except StopIteration as end:
                return end.value

    return watched_generator if inspect.isgeneratorfunction(function) else watched_function


class Use:
    """One kind of call, such as `get_batch("train")` with gradients on. It is reported as a loader of its own."""

    def __init__(self, function: Any, name: str) -> None:
        self.function = inspect.unwrap(function)
        self.name = name
        self.instance = monotonic_ns()
        self.epoch_count = 0
        self.start_epoch()

    def start_epoch(self) -> None:
        self.epoch_count += 1
        self.backward_count = learning_hooks.backward_count
        self.epoch = RunningEpoch()
        self.epoch.snapshots = snapshots.of_loader(self.instance, contents=None, batch_size=None)
        code = self.function.__code__
        site = user_code.place(code.co_filename, code.co_firstlineno)
        loop_stack, libraries = user_code.callers()
        now = monotonic()
        event = EpochStart(
            number=self.epoch.number,
            continues=None,
            began=now,
            ready=now,
            site=site,
            stack=[site],
            loop=loop_stack[0],
            builder="",
            libraries=libraries,
            instance=self.instance,
            pids=[os.getpid()],
            is_joined=learning_hooks.is_joined,
            trial=0,
            free_shared_bytes=None,
            **loader_settings.describe_function(self.name, site),
        )
        event_log.write(event)
        fetch_hooks.prepare_epoch(watch_closely=self.epoch_count <= CLOSELY_WATCHED, has_thread_workers=False)
        self.fetcher = FunctionFetcher(self.function)

    def take(self, make_batch: Callable[[], Any]) -> Any:
        self.fetcher.make_batch = make_batch
        try:
            return self.epoch.take(self.fetcher.fetch, None)
        finally:
            del self.fetcher.make_batch  # it holds the call's arguments


class FunctionFetcher:
    """Makes batches as torch's fetchers do, so that the same hooks can watch it."""

    auto_collation = False
    make_batch: Callable[[], Any]

    def __init__(self, function: Any) -> None:
        self.dataset = function
        self.collate_fn = _unchanged
        fetch_hooks.attach_watcher(self)

    @fetch_hooks.wrap_fetch
    def fetch(self, _index: None) -> Any:
        return self.collate_fn(self.make_batch())


def _unchanged(batch: Any) -> Any:
    return batch


@never_raises
def _use_of(function: Any, arguments: tuple[Any, ...]) -> Use:
    """Returns the use that a call belongs to. Each evaluation, which runs without gradients, is a new epoch."""
    splits = [value for value in arguments if _may_name_a_split(value)]
    is_method = "." in function.__qualname__.rpartition("<locals>.")[2]
    has_a_source = arguments and (is_method or inspect.isgeneratorfunction(function))
    has_gradients = torch.is_grad_enabled()
    key: Any = (function, has_gradients, id(arguments[0]) if has_a_source else None, *splits)
    if key not in _uses and len(_uses) >= MOST_USES:
        key = (function, has_gradients)
    if key not in _uses:
        name = function.__qualname__.rpartition("<locals>.")[2]
        _uses[key] = Use(function, name=f"{name}({', '.join(map(repr, splits))})")
    use = _uses[key]
    if use.epoch.has_ended or (not has_gradients and use.backward_count != learning_hooks.backward_count):
        use.start_epoch()
    return use


def _may_name_a_split(value: Any) -> bool:
    """Returns whether an argument is a flag or a short word. Other texts may be secrets."""
    return type(value) is bool or (type(value) is str and value.isalpha() and len(value) <= LONGEST_SPLIT)
