"""Finding the loaders that the script has built and not yet read, and guessing what they are for."""

from __future__ import annotations

import ast
import linecache
from typing import Any

from .. import event_log
from ..events.loader_events import NOTEBOOK_CELL, Unread
from ..events.survey_events import NotebookCell
from ..loop import built_loaders, loader_settings
from ..loop.built_loaders import BuiltLoader
from ..script import source_code, user_code
from ..script.source_code import TRAINING_NAME, VALIDATION_NAME
from ..script.user_code import Line


def record(read_instances: list[int]) -> None:
    """Writes an event for each loader that is not among these, and of which no later copy was made."""
    loaders = built_loaders.alive()
    known = [built for built in loaders if built.site.instance in read_instances]
    for built in reversed(loaders):
        if any(_are_copies(built, other) for other in known):
            continue
        known.append(built)
        is_for_validation = _is_named_for_validation(built.build_lines)
        was_peeked_at = built.latest_epoch is not None and built.latest_epoch.batches > 0
        if was_peeked_at and not is_for_validation:
            continue
        if is_for_validation is None:
            is_for_validation = loader_settings.describe(built.reference())["sampler"] == "SequentialSampler"
        record_one(built, is_for_validation)


def record_one(built: BuiltLoader, is_for_validation: bool) -> None:
    settings = loader_settings.describe(built.reference())
    event = Unread(
        instance=built.site.instance,
        site=built.site.stack[0],
        is_for_validation=is_for_validation,
        dataset=settings["dataset"],
        batch_size=settings["batch_size"],
        workers=settings["workers"],
        persistent=settings["persistent"],
    )
    event_log.write(event)


def record_cells() -> None:
    """Writes the code of a notebook's cells, in which the checks look for the loaders' names and transforms."""
    for file in list(linecache.cache):
        name = user_code.place(file, 0).rpartition(":")[0]
        if name.startswith(NOTEBOOK_CELL):
            event_log.write(NotebookCell(name, "".join(linecache.getlines(file))))


def _are_copies(one: BuiltLoader, other: BuiltLoader) -> bool:
    """Returns whether one line built both for the same Dataset, as when Lightning or Accelerate rebuilds a loader."""

    def has_dataset_of(built: BuiltLoader, original: BuiltLoader) -> bool:
        dataset = original.reference().dataset  # type: ignore[union-attr]
        return any(layer is dataset for layer in loader_settings.datasets_of(built.reference()))

    return one.site.stack == other.site.stack and (has_dataset_of(one, other) or has_dataset_of(other, one))


def _is_named_for_validation(lines: list[Line]) -> bool | None:
    """Returns what the nearest variable, keyword or function with a telling name says, or None if there is none."""
    for line in lines:
        for node in reversed(source_code.nodes_around(line)):
            names = _names_given_by(node)
            is_validation = any(map(VALIDATION_NAME.search, names))
            is_training = any(map(TRAINING_NAME.search, names))
            if is_validation or is_training:
                return is_validation and not is_training
    return None


def _names_given_by(node: Any) -> list[str]:
    if isinstance(node, ast.Assign):
        return list(source_code.names_in(node.targets[0]))
    if isinstance(node, ast.AnnAssign):
        return list(source_code.names_in(node.target))
    if isinstance(node, ast.FunctionDef) and "load" in node.name.lower():  # such as Lightning's `val_dataloader`
        return [node.name]
    return []
