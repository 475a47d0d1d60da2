"""A user's `file.py:name`, checked without running it, as its packages aren't installed where studies are planned."""

import ast
import re
from pathlib import Path

from loaderbench.errors import UserError, unknown
from loaderbench.study.identity import parse
from loaderbench.study.paths import expanded, missing_path

OWN = re.compile(r"(?P<file>.+\.py) ?: ?(?P<name>\w+)")  # matches a user's `file.py:name`


def anchored(value: str, folder: Path) -> str:
    """Returns `file.py:name` with the file's path from `folder` made absolute, and any other value as it is."""
    match = OWN.fullmatch(value)
    if not match:
        return value
    file = (folder / expanded(match["file"])).resolve()
    return f"{file}:{match['name']}"


def defined_names(file: Path) -> set[str]:
    """Returns every name that the file defines, assigns or imports."""
    if not file.is_file():
        raise UserError(missing_path("file", file))
    names = set()
    for node in ast.walk(parse(file)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def require_name(file: Path, name: str, noun: str) -> None:
    """Raises unless the file has this name, or may get it from an `import *`."""
    names = defined_names(file)
    if name not in names and "*" not in names:
        raise UserError(f"{file}: {unknown(noun, name, sorted(names))}")


def constant(file: Path, name: str) -> object:
    """Returns the value of a module's constant, which must be a literal, or None if it has no such constant."""
    assigned = [
        node for node in parse(file).body if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name
    ]
    return ast.literal_eval(assigned[-1].value) if assigned else None
