"""Putting an export on the disk. A file that the user has made or edited is never deleted or overwritten.

Each export lists the files that it wrote, with their hashes, in `LIST`. A file that is not in that list, or whose hash
differs, is the user's. If replacing the last export would harm such a file, the new export goes into a subfolder.
"""

import hashlib
import itertools
import json
import re
import signal
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

SCRIPT = "load_data.py"
SHRUNK_SCRIPT = "load_data_shrunk.py"
FOLDER = "loading"
LIST = f"{FOLDER}/exported.json"  # each file that the export wrote, with its hash
# Matches a script that depends on the folder: a copy of load_data.py has its path, or in the first release imports it.
USES_FOLDER = re.compile(rf"""(?m)\bHERE / ["']{FOLDER}["']|^\s*(from|import) {FOLDER}\b""".encode())
STOPPING_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}

Files = dict[str, bytes]  # by their paths within the export


@dataclass(frozen=True)
class Written:
    folder: Path
    kept: list[str]  # for each folder that was tried before `folder`, why it was not overwritten


def write(files: Files, folder: Path) -> Written:
    """Writes into `folder`, or else into the first of its `export-2`, `export-3` and so on that may be replaced."""
    kept = []
    for number in itertools.count(1):
        target = folder if number == 1 else folder / f"export-{number}"
        reason = _reason_to_keep(target, files)
        if reason is None:
            break
        kept.append(reason)
    _replace(target, files)
    return Written(target, kept)


def _reason_to_keep(folder: Path, files: Files) -> str | None:
    """Returns what of the user's would be lost, or would no longer work, if `files` were written there."""
    listed = _listed(folder)
    if not listed and (folder / SCRIPT).exists() and (folder / FOLDER).exists():
        return f"{folder / SCRIPT} has no list of its export's files, so you may have edited them"
    for name in sorted({*listed, *files, SCRIPT, SHRUNK_SCRIPT, *_belonging_to_an_export(folder)}):
        path = folder / name
        obstacle = _in_the_way(folder, name)
        if obstacle:
            return f"{obstacle} is your own"
        if not path.exists():
            continue
        content = path.read_bytes()
        if name in listed and _hash(content) != listed[name]:
            return f"you have edited {path}"
        if name not in listed and content != files.get(name):
            return f"{path} is your own"
    return None


def _in_the_way(folder: Path, name: str) -> Path | None:
    """Returns the path that prevents writing the file `name`, if there is one.

    That is a symbolic link in its path, a folder with the file's name, or a file with the name of a parent folder.
    """
    path = folder / name
    if path.is_symlink() or path.is_dir():
        return path
    for parent in Path(name).parents[:-1]:
        path = folder / parent
        if path.is_symlink() or (path.exists() and not path.is_dir()):
            return path
    return None


def _belonging_to_an_export(folder: Path) -> list[str]:
    """Returns all files in `loading/`, and the scripts beside it that use it, such as a copy of load_data.py."""
    inside = [path for path in (folder / FOLDER).rglob("*") if path.is_file() and "__pycache__" not in path.parts[-2:]]
    beside = [path for path in folder.glob("*.py") if path.is_file() and USES_FOLDER.search(path.read_bytes())]
    return [str(path.relative_to(folder)) for path in (*inside, *beside) if path != folder / LIST]


def _listed(folder: Path) -> dict[str, str]:
    """Returns the hash of each file that the last export wrote there."""
    with suppress(OSError, ValueError, TypeError):
        listed = dict(json.loads((folder / LIST).read_bytes()))
        return {name: digest for name, digest in listed.items() if _stays_inside(Path(name))}
    return {}


def _stays_inside(name: Path) -> bool:
    return not name.is_absolute() and ".." not in name.parts


def _replace(folder: Path, files: Files) -> None:
    """Replaces the last export.

    The files are written to a temporary folder first, so that a full disk or Ctrl-C leaves the last export whole.
    """
    listed = _listed(folder)
    # An unlisted file that exists already is the user's own, with the same content. It is neither written nor listed.
    written = {name: content for name, content in files.items() if name in listed or not (folder / name).exists()}
    hashes = {name: _hash(content) for name, content in written.items()}
    written[LIST] = f"{json.dumps(hashes, indent=2)}\n".encode()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as staging:
        for name, content in written.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Path(staging, name).parent.mkdir(parents=True, exist_ok=True)
            Path(staging, name).write_bytes(content)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOPPING_SIGNALS)
        try:
            for name in listed.keys() - written.keys():
                (folder / name).unlink(missing_ok=True)
            for name in written:
                Path(staging, name).replace(folder / name)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
