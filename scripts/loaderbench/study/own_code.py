"""A user's `file.py:name`, checked without running it, as its packages aren't installed where studies are planned."""

import ast
import re
from pathlib import Path

from loaderbench.errors import UserError, unknown
from loaderbench.study.identity import parse
from loaderbench.study.paths import expanded, missing_path

OWN = re.compile(r"(?P<file>.+\.py) ?: ?(?P<name>\w+)")


def anchored(value: str, folder: Path) -> str:
    """With an absolute path, if it is a user's."""
    own = OWN.fullmatch(value)
    return f"{(folder / expanded(own['file'])).resolve()}:{own['name']}" if own else value


def defined_names(file: Path) -> set[str]:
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


def require_name(file: Path, name: str, what: str) -> None:
    if not {name, "*"} & (names := defined_names(file)):
        raise UserError(f"{file}: {unknown(what, name, sorted(names))}")


def constant(file: Path, name: str) -> object:
    """The value of a module's constant, which must be a literal. None if it has none."""
    assigned = [
        node for node in parse(file).body if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name
    ]
    return ast.literal_eval(assigned[-1].value) if assigned else None
