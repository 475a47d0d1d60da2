"""Finding the loop over the epochs in the script's source."""

from __future__ import annotations

import ast
from typing import Any, NamedTuple

from . import source_code
from .user_code import Line


class EpochLoop(NamedTuple):
    """The innermost loop that starts a loader again and again."""

    file: str
    node: Any
    functions: list[ast.AST]  # those that it calls on the way to the loader

    def contains(self, lines: list[Line]) -> bool:
        return any(line.file == self.file and source_code.spans(self.node, line.number) for line in lines)


def find_epoch_loop(lines: list[Line]) -> EpochLoop | None:
    """Returns the epoch loop on the stack that started a loader, if there is one."""
    functions: list[ast.AST] = []
    for line in lines:
        loops = source_code.loops_around(line)
        if loops:
            return EpochLoop(line.file, loops[0], functions)
        functions += [node for node in source_code.nodes_around(line) if isinstance(node, source_code.FUNCTIONS)]
    return None
