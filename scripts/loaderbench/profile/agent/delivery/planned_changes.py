"""Reading from the epoch loop's source what it will change in a Dataset. The script must be paused in that loop."""

from __future__ import annotations

import ast
import sys
from collections import Counter
from types import FrameType, FunctionType
from typing import Any, Iterator, NamedTuple

from ..script import code_reading, source_code, user_code
from ..script.epoch_loop import EpochLoop
from .dataset_state import DatasetState, variables_read

RANDOM_WORDS = frozenset(["shuffle", "permutation", "randperm", "sample", "choice", "choices", "randint"])
RESTARTING_WORDS = frozenset(["reset", "_iterator", "_shutdown_workers", "_get_iterator"])


class PlannedChange(NamedTuple):
    path: str  # as in `DatasetState`
    place: str
    varies: bool  # from one epoch to another


def certain_change(loop: EpochLoop, state: DatasetState) -> PlannedChange | None:
    """Returns a change that will make later epochs differ from the first, unless the loop may restart the workers.

    What the loop sets in two places may only be switched back and forth, as for validation.
    """
    if RESTARTING_WORDS.intersection(source_code.names_in(loop.node)):
        return None
    changes = list(_changes_in(loop, state))
    counts = Counter(change.path for change in changes)
    for change in changes:
        if change.varies and counts[change.path] == 1 and not state.is_set_by_workers(change.path):
            return change
    return None


def may_change_workers(loop: EpochLoop | None, state: DatasetState, worker_init_fn: Any) -> bool:
    """Returns whether the workers of the next epoch may start from something else than those of this one."""
    if not loop or not _frame_of(loop):
        return True
    variables = set(state.hashes)
    if type(worker_init_fn) is FunctionType:
        variables.update(variables_read(worker_init_fn))
    if variables & _assigned_in(loop):
        return True
    for code in (loop.node, *loop.functions):
        if any(isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) for node in ast.walk(code)):
            return True
    return any(_changes_in(loop, state))


def is_rebuilt(loop: EpochLoop, loader: Any) -> bool:
    """Returns whether the loop assigns to a name that now holds the loader, as when it builds another."""
    frame = _frame_of(loop)
    for node in ast.walk(loop.node):
        is_a_target = isinstance(getattr(node, "ctx", None), ast.Store)
        if frame and is_a_target and _value_of(node, frame) is loader:
            return True
    return False


def _frame_of(loop: EpochLoop) -> FrameType | None:
    frame: FrameType | None = sys._getframe(1) if user_code.is_user_file(loop.file) else None
    while frame and not loop.contains([user_code.Line(frame.f_code.co_filename, frame.f_lineno)]):
        frame = frame.f_back
    return frame


def _assigned_in(loop: EpochLoop) -> set[str]:
    names = [node for node in ast.walk(loop.node) if isinstance(node, ast.Name)]
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _changes_in(loop: EpochLoop, state: DatasetState) -> Iterator[PlannedChange]:
    frame = _frame_of(loop)
    if not frame:
        return
    loop_variables = _assigned_in(loop)
    conditions = [node for node in ast.walk(loop.node) if isinstance(node, ast.If)]
    for statement in ast.walk(loop.node):
        if not isinstance(statement, (ast.Assign, ast.AugAssign, ast.Expr)):
            continue
        inputs = [statement.value, *(node.test for node in conditions if source_code.spans(node, statement.lineno))]
        uses_loop_variable = any(loop_variables.intersection(_variables_in(node)) for node in inputs)
        for owner, name, is_random in _members_set(statement, frame):
            path = state.members.get((id(owner), name))
            if path:
                varies = uses_loop_variable or is_random or isinstance(statement, ast.AugAssign)
                yield PlannedChange(path, user_code.place(loop.file, statement.lineno), varies)


def _variables_in(node: ast.AST) -> list[str]:
    return [part.id for part in ast.walk(node) if isinstance(part, ast.Name)]


def _members_set(statement: Any, frame: FrameType) -> Iterator[tuple[Any, str, bool]]:
    """Yields each object and attribute that the statement sets, itself or by a method, and whether at random."""
    is_random = not RANDOM_WORDS.isdisjoint(source_code.names_in(statement.value))
    if isinstance(statement, ast.Expr):
        method = statement.value.func if isinstance(statement.value, ast.Call) else None
        if isinstance(method, ast.Attribute):
            owner = _value_of(method.value, frame)
            kind: Any = type(owner)
            for function in code_reading.methods_reached(kind, frozenset([method.attr])):
                draws = not RANDOM_WORDS.isdisjoint(code_reading.names_in(function.__code__))
                for name in code_reading.names_assigned(function.__code__):
                    yield owner, name, is_random or draws
        return
    for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
        if isinstance(target, ast.Attribute):
            yield _value_of(target.value, frame), target.attr, is_random


def _value_of(node: ast.AST, frame: FrameType) -> Any:
    """Returns the value of a variable or of a chain of plain attributes, and otherwise None."""
    if isinstance(node, ast.Name):
        return frame.f_locals.get(node.id, frame.f_globals.get(node.id))
    if isinstance(node, ast.Attribute):
        return user_code.attributes(_value_of(node.value, frame)).get(node.attr)
    return None
