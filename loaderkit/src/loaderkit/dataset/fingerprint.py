"""Telling whether Python code has changed in what it does, and not only in how it is written."""

import ast
import hashlib
from functools import cache
from pathlib import Path
from types import ModuleType

SOURCES = Path(__file__).parents[2]  # the folder that holds the package


def essence(node: object) -> object:
    """Returns a syntax tree as lists and dicts, without docstrings or formatting, the same in every Python version."""
    if isinstance(node, list):
        return [essence(item) for item in node if not _does_nothing(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        fields = {}
        for name, value in ast.iter_fields(node):
            part = essence(value)
            if part not in (None, []):  # later Pythons add fields, which are empty in code that earlier ones can read
                fields[name] = part
        return [type(node).__name__, fields]
    return node


def _does_nothing(node: object) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def fingerprint(*modules: ModuleType) -> str:
    """Returns a digest of these modules, and of all of loaderkit that they import."""
    digests: dict[Path, str] = {}
    pending = [Path(str(module.__file__)) for module in modules]
    while pending:
        file = pending.pop()
        if file not in digests:
            digests[file], imported = _read(file)
            pending += imported
    return hashlib.sha256(ascii(sorted(digests.values())).encode()).hexdigest()


@cache
def _read(file: Path) -> tuple[str, list[Path]]:
    """Returns the file's digest, and loaderkit's files that it imports."""
    module = ast.parse(file.read_bytes())
    names = []
    for node in ast.walk(module):
        if isinstance(node, ast.ImportFrom) and node.module and node.module.split(".")[0] == "loaderkit":
            names.append(node.module)
            names += [f"{node.module}.{alias.name}" for alias in node.names]  # which may be modules too
    statements = [node for node in module.body if not isinstance(node, ast.Import | ast.ImportFrom)]
    digest = hashlib.sha256(ascii(essence(statements)).encode()).hexdigest()
    imported = []
    for name in names:
        path = SOURCES / name.replace(".", "/")
        imported += [path.with_suffix(".py"), path / "__init__.py"]
    return digest, [path for path in imported if path.is_file()]
