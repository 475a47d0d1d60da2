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


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=to_json).encode()).hexdigest()[:14]


def parse(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes())
    except SyntaxError as error:
        raise UserError(f"{file}{f', line {error.lineno}' if error.lineno else ''}: {error.msg}") from None


@cache
def code_digest(*files: Path) -> str:
    """Of these files, and of all that they import from loaderbench or from beside a user's file, directly or not."""
    return digest(sorted(map(file_digest, with_imports(*files))))


@cache
def own_code_digest(file: Path, function: str | None = None) -> str:
    """Of a loader, transform or model, or of what one of its functions needs.

    The rest of loaderbench that it imports counts by the method's version instead.
    """
    imported = (path for path in with_imports(file) - {file} if not is_method(path))
    own = digest(essence(needed_by(function, parse(file)))) if function else file_digest(file)
    return digest(own, sorted(map(file_digest, imported)))


def is_method(file: Path) -> bool:
    return is_shipped(file) and not file.is_relative_to(ADAPTERS) and file not in preset_transforms().values()


@cache
def file_digest(file: Path) -> str:
    return digest(essence(parse(file).body))


def with_imports(*files: Path) -> set[Path]:
    found, pending = set(), [(file, file.parent) for file in files]
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += [(file, each[1]) for file in _imported_files(*each)]
    return {file for file, _ in found}


@cache
def _imports(file: Path) -> list[ast.AST]:
    return [node for node in ast.walk(parse(file)) if isinstance(node, ast.Import | ast.ImportFrom)]


@cache
def _imported_files(file: Path, root: Path) -> list[Path]:
    """`root` is the folder of the user's first file, which is where Python looks for their modules."""
    names, nodes = [], _imports(file)
    for node in nodes:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    paths = (file_of(name) for name in names if name.startswith(("loaderbench.", "loaderkit.")))
    beside = [] if is_shipped(file) else [root / name.replace(".", "/") for name in names]
    for node in (node for node in nodes if isinstance(node, ast.ImportFrom) and node.level):
        package = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
        beside += [package, *(package / alias.name for alias in node.names)]
    modules = [module for path in beside for module in (path.with_suffix(".py"), path / "__init__.py")]
    modules += [folder / "__init__.py" for path in beside for folder in path.parents if root in folder.parents]
    return [path for path in (*paths, *modules) if path.exists()]


def revision() -> str:
    """The checkout's commit, marked if it has changes, or the installed version."""
    with suppress(OSError, subprocess.CalledProcessError):
        if (WORKFLOW / ".git").exists():
            command = ["git", "-C", str(WORKFLOW), "describe", "--always", "--dirty", "--abbrev=12"]
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    with suppress(metadata.PackageNotFoundError):
        return metadata.version("loaderbench")
    return "unknown"


def version() -> str:
    if INSTALLED:
        return metadata.version("loaderbench")
    return f"{tomllib.loads((WORKFLOW / 'pyproject.toml').read_text('utf-8'))['project']['version']} ({revision()})"
