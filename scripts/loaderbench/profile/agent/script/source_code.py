"""Reading the source code around a line of a stack. A notebook's cells are found too."""

from __future__ import annotations

import ast
import functools
import linecache
import re
from typing import Any, Iterator

from .user_code import Line

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
VALIDATION_NAME = re.compile(r"(^|_)(val|valid|validation|eval|evaluation|test|dev)(_|$|loader|dl|data)", re.IGNORECASE)
TRAINING_NAME = re.compile(r"(^|_)train", re.IGNORECASE)
# The names of the random transforms of torchvision, Albumentations, MONAI and Kornia.
RANDOM_STEP = re.compile(
    r"^Rand(?!om(State|Sampler|Forest|ized|Over|Under|Link|Node|Data|$))[A-Za-z]+"
    r"|^(ColorJitter|(Auto|Trivial)Augment(Wide)?|AugMix|(Horizontal|Vertical)Flip|ShiftScaleRotate|CoarseDropout)$"
)


@functools.lru_cache(maxsize=None)
def parse(file: str) -> ast.AST:
    """Returns the file's syntax tree, which is empty if the file can't be read."""
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.parse("")


def nodes_around(line: Line) -> list[ast.AST]:
    """Returns the nodes that span the line, outermost first, beginning with the innermost function among them."""
    nodes = [node for node in ast.walk(parse(line.file)) if spans(node, line.number)]
    starts = [position for position, node in enumerate(nodes) if isinstance(node, FUNCTIONS)]
    return nodes[starts[-1] :] if starts else nodes


def loops_around(line: Line) -> list[ast.AST]:
    """Returns the loops of the line's own function that run it again and again, innermost first."""
    loops = [node for node in nodes_around(line) if isinstance(node, (ast.For, ast.While))]
    return [loop for loop in reversed(loops) if any(spans(statement, line.number) for statement in loop.body)]


def spans(node: Any, number: int) -> bool:
    return hasattr(node, "lineno") and node.lineno <= number <= node.end_lineno


def names_in(node: ast.AST) -> Iterator[str]:
    """Yields the names of the variables and attributes that the code uses."""
    for part in ast.walk(node):
        if isinstance(part, ast.Name):
            yield part.id
        elif isinstance(part, ast.Attribute):
            yield part.attr
