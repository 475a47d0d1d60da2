"""Show what stores, envs and superseded records take on disk, and free what you pick."""

import os
import re
import shutil
import sys
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import psutil
from tabulate import tabulate

from loaderbench.errors import UserError, unknown
from loaderbench.host.disk import format_bytes
from loaderbench.host.writable import require_writable_folder, write_error
from loaderbench.locations import user_cache
from loaderbench.results.records import STATE
from loaderbench.workflow import leftovers
from loaderbench.workflow.claims import claimed, no_new_claims
from loaderbench.workflow.usage import lock_folder

KINDS = {
    "old-stores": "stores and prepared datasets that no study here used when it last ran",
    "stores": "all of them; they are made again when a run needs them",
    "envs": "every conda env, which all your working folders share; they too are made again",
    "records": "audits and runs that have been made again since, and that no study's tables show",
}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("kinds", nargs="*", metavar="WHAT", help=f"free these without asking: {', '.join(KINDS)}")
    parser.add_argument("--results-dir", type=Path, default=Path("results"), help="default: results")


def main(arguments: Namespace) -> int:
    picked = _checked(arguments.kinds) or _show_and_ask(arguments.results_dir)
    if picked:
        _free(picked, arguments.results_dir)
    return 0


def _show_and_ask(results_dir: Path) -> list[str]:
    """Shows what each kind takes, and returns the kinds that the user then picks."""
    freeable, kept = _find_unclaimed(results_dir, list(KINDS))
    rows = [[kind, format_bytes(_bytes(freeable[kind])), about] for kind, about in KINDS.items()]
    print(tabulate(rows, tablefmt="plain", colalign=("left", "right")))
    for line in kept:
        print(line)
    if not sys.stdin.isatty():
        print("\nTo free some, name them: loaderbench clean old-stores records")
        return []
    try:
        return _checked([input("\nWhich shall be freed? Type their names, or nothing: ")])
    except EOFError:
        return []


def _free(kinds: list[str], results_dir: Path) -> None:
    with ExitStack() as stack:
        # A read-only folder can't be locked, but its `data_dir` and the envs may lie elsewhere.
        if not write_error(STATE):
            stack.enter_context(lock_folder())
        for parent in sorted(_shared_folders(results_dir, kinds)):  # sorted, so that two cleans can't deadlock
            stack.enter_context(no_new_claims(parent))
        freeable, kept = _find_unclaimed(results_dir, kinds)
        _refuse_if_in_use(freeable.get("envs", []))
        for folder in sorted({path.parent for path in chain(*freeable.values())}):
            require_writable_folder(folder, "nothing was freed")
        for kind in kinds:
            paths = [path for path in freeable[kind] if os.path.lexists(path)]
            size = _bytes(paths)
            for path in paths:
                _remove(path)
            print(f"Freed {format_bytes(size)} of {kind}.")
        for line in kept:
            print(line)


def _shared_folders(results_dir: Path, kinds: list[str]) -> set[Path]:
    """Returns the folders in which running studies record that they are using stores or envs of these kinds."""
    folders = leftovers.data_dirs(results_dir) if {"old-stores", "stores"} & set(kinds) else set()
    if "envs" in kinds:
        folders.add(user_cache().resolve())
    return folders


def _find_unclaimed(results_dir: Path, kinds: list[str]) -> tuple[dict[str, list[Path]], list[str]]:
    """Returns what may be freed of each kind, and a line for each study that keeps something from being freed."""
    users = {}
    for parent in _shared_folders(results_dir, kinds):
        users.update(claimed(parent))
    free: dict[str, list[Path]] = {kind: [] for kind in kinds}
    kept = set()
    for kind, paths in _find(results_dir, kinds).items():
        for path in paths:
            user = users.get(path.resolve()) or users.get(path.parent.resolve())
            if user:
                kept.add(f"The {kind.removeprefix('old-')} that are in use are kept: {user}.")
            else:
                free[kind].append(path)
    return free, sorted(kept)


def _checked(typed: list[str]) -> list[str]:
    """Returns the kinds that these words name. Raises at a word that names none."""
    kinds = list(dict.fromkeys(re.findall(r"[^\s,]+", " ".join(typed).lower())))
    for kind in kinds:
        if kind not in KINDS:
            raise UserError(unknown("kind", kind, KINDS))
    return kinds


def _find(results_dir: Path, kinds: list[str]) -> dict[str, list[Path]]:
    finders = {
        "old-stores": lambda: leftovers.stores(results_dir, unused=True),
        "stores": lambda: leftovers.stores(results_dir, unused=False),
        # The files that mark envs as complete are deleted first, so that a half-deleted env never looks complete.
        "envs": lambda: sorted((user_cache() / "envs").glob("*"), key=Path.is_dir),
        "records": lambda: leftovers.superseded_records(results_dir),
    }
    return {kind: finders[kind]() for kind in kinds}


def _refuse_if_in_use(envs: list[Path]) -> None:
    if not envs:
        return
    for process in psutil.process_iter(["exe"]):
        if Path(process.info["exe"] or "/").is_relative_to(envs[0].parent.resolve()):
            raise UserError(f"process {process.pid} is running in one of the envs, so nothing was freed")


def _bytes(paths: list[Path]) -> int:
    """Returns what these files and folders take. A file with hard links counts once, and a symbolic link as itself."""
    sizes = {}

    def count(file: Path) -> None:
        status = file.lstat()
        sizes[status.st_dev, status.st_ino] = status.st_size

    for path in paths:
        count(path)
        for parent, _, names in os.walk(path):
            for name in names:
                count(Path(parent, name))
    return sum(sizes.values())


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        (path / "record.json").unlink(missing_ok=True)  # first, so that a half-deleted folder never looks complete
        shutil.rmtree(path)
    else:
        path.unlink()
