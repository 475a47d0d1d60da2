"""Digests that go into jobs' names, so that a job runs again exactly when something it depends on changes."""

import ast
import hashlib
import json
import subprocess
import tomllib
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from loaderbench.errors import UserError
from loaderbench.locations import ADAPTERS, INSTALLED, WORKFLOW, file_of, is_shipped, preset_transforms
from loaderbench.schema.serial import to_json
from loaderbench.study.syntax import needed_by
from loaderkit.dataset.fingerprint import essence

DIGEST_DIGITS = 14


def digest(*parts: object) -> str:
    """Returns a short digest of values that JSON can hold, or of dataclasses of such."""
    text = json.dumps(parts, sort_keys=True, default=to_json)
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_DIGITS]


def parse(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes())
    except SyntaxError as error:
        where = f"{file}, line {error.lineno}" if error.lineno else str(file)
        raise UserError(f"{where}: {error.msg}") from None


@cache
def code_digest(*files: Path) -> str:
    """Returns a digest of these files, and of all that they import from our packages or from beside a user's file."""
    return digest(sorted(map(file_digest, with_imports(*files))))


@cache
def own_code_digest(file: Path, function: str | None = None) -> str:
    """Returns a digest of the file of a loader, transform or model, and of the files that it imports.

    With `function`, only the statements of `file` that this function needs are included. Imported files for which
    `is_method` is true are left out, because the versions in study/method.py cover them.
    """
    imported = (path for path in with_imports(file) - {file} if not is_method(path))
    of_file = digest(essence(needed_by(function, parse(file)))) if function else file_digest(file)
    return digest(of_file, sorted(map(file_digest, imported)))


def is_method(file: Path) -> bool:
    """Whether this is our own code but not an adapter or a preset, so that the versions in study/method.py cover it."""
    return is_shipped(file) and not file.is_relative_to(ADAPTERS) and file not in preset_transforms().values()


@cache
def file_digest(file: Path) -> str:
    """Returns a digest of a Python file that its comments, docstrings and formatting don't change."""
    return digest(essence(parse(file).body))


def with_imports(*files: Path) -> set[Path]:
    """Returns these files and those that they import, directly or not, but for installed packages."""
    visited = set()
    pending = [(file, file.parent) for file in files]
    while pending:
        file, root = pending.pop()
        if (file, root) not in visited:
            visited.add((file, root))
            pending += [(imported, root) for imported in _imported_files(file, root)]
    return {file for file, _ in visited}


@cache
def _imports(file: Path) -> list[ast.Import | ast.ImportFrom]:
    return [node for node in ast.walk(parse(file)) if isinstance(node, ast.Import | ast.ImportFrom)]


@cache
def _imported_files(file: Path, root: Path) -> list[Path]:
    """Returns the files that this one imports. `root` is where Python looks for a user's modules."""
    absolute_names = []
    modules = []  # paths without .py, each of a module or of a package
    for node in _imports(file):
        if isinstance(node, ast.Import):
            absolute_names += [alias.name for alias in node.names]
        elif node.level:
            package = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            modules += [package, *(package / alias.name for alias in node.names)]
        elif node.module:
            absolute_names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    if not is_shipped(file):
        modules += [root / name.replace(".", "/") for name in absolute_names]

    candidates = [file_of(name) for name in absolute_names if name.startswith(("loaderbench.", "loaderkit."))]
    for module in modules:
        candidates += [module.with_suffix(".py"), module / "__init__.py"]
        candidates += [folder / "__init__.py" for folder in module.parents if root in folder.parents]
    return [path for path in candidates if path.exists()]


def revision() -> str:
    """Returns the checkout's commit, marked if it has changes, or the installed version."""
    with suppress(OSError, subprocess.CalledProcessError):
        if (WORKFLOW / ".git").exists():
            command = ["git", "-C", str(WORKFLOW), "describe", "--always", "--dirty", "--abbrev=12"]
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    with suppress(metadata.PackageNotFoundError):
        return metadata.version("loaderbench")
    return "unknown"


def version() -> str:
    """Returns loaderbench's version, and in a checkout its commit too."""
    if INSTALLED:
        return metadata.version("loaderbench")
    project = tomllib.loads((WORKFLOW / "pyproject.toml").read_text("utf-8"))["project"]
    return f"{project['version']} ({revision()})"
