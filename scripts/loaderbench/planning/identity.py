"""Digests that go into jobs' names, so that a job runs again exactly when something it depends on changes."""

import ast
import hashlib
import json
import os
import subprocess
import tomllib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from loaderbench.disk import format_bytes, write_atomically
from loaderbench.errors import UserError
from loaderbench.model.serial import to_json
from loaderbench.planning.layout import INSTALLED, PACKAGE, WORKFLOW, file_of, user_cache
from loaderbench.planning.syntax import essence, needed_by
from loaderbench.telling import say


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
    return file.is_relative_to(PACKAGE) and file.relative_to(PACKAGE).parts[0] not in ("loaders", "transforms")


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
    paths = (file_of(name) for name in names if name.startswith("loaderbench."))
    beside = [] if file.is_relative_to(PACKAGE) else [root / name.replace(".", "/") for name in names]
    for node in (node for node in nodes if isinstance(node, ast.ImportFrom) and node.level):
        package = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
        beside += [package, *(package / alias.name for alias in node.names)]
    modules = [module for path in beside for module in (path.with_suffix(".py"), path / "__init__.py")]
    modules += [folder / "__init__.py" for path in beside for folder in path.parents if root in folder.parents]
    return [path for path in (*paths, *modules) if path.exists()]


def content_digest(root: Path, list_files: Callable[[], Iterable[str]]) -> tuple[str, int, int]:
    """A digest of the files' names and contents, their count and their bytes.

    They are read only when their sizes or times have changed since the last look, so a touch changes nothing.
    """
    stamps, count, total_bytes = hashlib.sha256(), 0, 0
    for name in list_files():
        count += 1
        stamps.update(os.fsencode(name))
        with suppress(OSError):
            status = os.stat(f"{root}/{name}")  # noqa: PTH116  (pathlib would double the time)
            total_bytes += status.st_size
            stamps.update(f"\0{status.st_size},{status.st_mtime_ns},{status.st_ctime_ns}\0".encode())

    memo = user_cache() / "folders" / digest(str(root), stamps.hexdigest())
    if memo.exists():
        return memo.read_text(), count, total_bytes
    if total_bytes > 1e9:
        say(f"Reading {format_bytes(total_bytes)} in {root} to see what has changed")
    contents = hashlib.sha256()
    for name in list_files():
        contents.update(os.fsencode(name) + b"\0")
        # The scan names unreadable files.
        with suppress(OSError), open(f"{root}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
            while block := file.read(1 << 16):
                contents.update(block)
    with suppress(OSError):  # it only saves time
        write_atomically(memo, contents.hexdigest())
    return contents.hexdigest(), count, total_bytes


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
