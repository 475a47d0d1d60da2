"""Working out what the script would do to a loader before its next epoch, above all whether it calls `set_epoch`.

Calls of `set_epoch` are recorded as the script makes them. The rest is read from its source code after the watch.
"""

from __future__ import annotations

import ast
import functools
from types import FunctionType
from typing import Any, Iterator, NamedTuple

from ..event_log import never_raises
from ..events.loader_events import NextEpochPlan
from ..loop import loader_settings
from ..loop.built_loaders import BuiltLoader
from ..script import source_code, user_code
from ..script.epoch_loop import EpochLoop, find_epoch_loop
from ..script.user_code import Line
from . import planned_changes
from .dataset_state import DatasetState

METHOD = "set_epoch"


class EpochCall(NamedTuple):
    epoch: Any
    lines: list[Line]  # the stack


_watched_classes: set[type] = set()
_last_calls: dict[int, EpochCall] = {}  # by the id of the sampler or Dataset


def watch(loader: Any) -> None:
    """Hooks `set_epoch` in the classes of the loader's samplers and Datasets."""
    for part in _parts_with_an_epoch(loader):
        owner: Any = next(base for base in type(part).__mro__ if METHOD in vars(base))
        if owner not in _watched_classes and isinstance(vars(owner)[METHOD], FunctionType):
            _watched_classes.add(owner)
            owner.set_epoch = _watched(owner.set_epoch)


def _parts_with_an_epoch(loader: Any) -> list[Any]:
    parts = [*loader_settings.samplers_of(loader), *loader_settings.datasets_of(loader)]
    return [part for part in parts if any(METHOD in vars(base) for base in type(part).__mro__)]


def _watched(set_epoch: Any) -> Any:
    @functools.wraps(set_epoch)
    def watched_set_epoch(part: Any, *arguments: Any, **options: Any) -> Any:
        _note_call(part, [*arguments, *options.values()])
        return set_epoch(part, *arguments, **options)

    return watched_set_epoch


@never_raises
def _note_call(part: Any, values: list[Any]) -> None:
    _last_calls[id(part)] = EpochCall(values[0] if len(values) == 1 else None, user_code.lines_of_stack())


def advance(built: BuiltLoader) -> NextEpochPlan:
    """Calls `set_epoch` as the script would before the loader's next epoch. It must run in a fork of the script."""
    loader: Any = built.reference()
    loop = find_epoch_loop(built.loop_lines)
    parts = _parts_with_an_epoch(loader)
    calls = {id(part): _last_calls[id(part)] for part in parts if id(part) in _last_calls}
    advanced = [part for part in parts if id(part) in calls and _counts_up(calls[id(part)], loop)]
    for part in advanced:
        part.set_epoch(calls[id(part)].epoch + 1)

    lacks_set_epoch = False
    if parts and loop and not advanced:
        seen = {line for call in _last_calls.values() for line in call.lines}
        lacks_set_epoch = seen.issuperset(_lines_that_may_set_an_epoch(built.loop_lines))
    doubt = None
    if loop and loop.contains(built.build_lines):
        doubt = "the script builds the loader anew for each epoch"
    elif loop and _may_set_a_seed(loop):
        doubt = "the script sets a seed between its epochs"
    elif loader.persistent_workers and any(part is loader.dataset for part in advanced):
        doubt = "persistent workers may not see the Dataset's `set_epoch`"
    may_change_workers = _may_change_workers(loop, loader) is not False
    return NextEpochPlan(built.site.instance, lacks_set_epoch, doubt=doubt, may_change_workers=may_change_workers)


@never_raises
def _may_change_workers(loop: EpochLoop | None, loader: Any) -> bool:
    return planned_changes.may_change_workers(loop, DatasetState(loader), loader.worker_init_fn)


def _counts_up(call: EpochCall, loop: EpochLoop | None) -> bool:
    """Returns whether this call of `set_epoch` will be made again, with the next number."""
    if type(call.epoch) is not int:
        return False
    if not any(user_code.is_user_file(line.file) for line in call.lines[:1]):  # a trainer's
        return True
    if not loop or not loop.contains(call.lines):
        return False
    for node in source_code.nodes_around(call.lines[0]):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == METHOD:
            values = [*node.args, *(keyword.value for keyword in node.keywords)]
            return not all(isinstance(value, ast.Constant) for value in values)
    return True


def _may_set_a_seed(loop: EpochLoop) -> bool:
    if not user_code.is_user_file(loop.file):
        return False
    for code in (loop.node, *loop.functions):
        for node in ast.walk(code):
            if isinstance(node, ast.Call) and any("seed" in name.lower() for name in source_code.names_in(node.func)):
                return True
    return False


def _lines_that_may_set_an_epoch(loop_lines: list[Line]) -> Iterator[Line]:
    """Yields the lines that name `set_epoch` or assign to an `epoch`, in the user's code and in that of the loop."""
    files = {line.file for line in loop_lines}
    files.update(str(vars(module).get("__file__")) for module in user_code.user_modules())
    for file in files:
        for node in ast.walk(source_code.parse(file)):
            if _may_set_an_epoch(node):
                yield Line(file, node.lineno)  # type: ignore[attr-defined]


def _may_set_an_epoch(node: ast.AST) -> bool:
    if isinstance(node, ast.Constant):  # as for `getattr`
        return node.value == METHOD
    if not isinstance(node, ast.Attribute):
        return False
    is_its_own = isinstance(node.value, ast.Name) and node.value.id == "self"
    return node.attr == METHOD or (node.attr == "epoch" and isinstance(node.ctx, ast.Store) and not is_its_own)
