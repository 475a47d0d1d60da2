"""A copy of the user's project, in which `--verify` runs the script without overwriting what it wrote before.

The copy is made before the first run, so that the second starts from the same files and can't resume from the first's
checkpoint. Code and other small files are copied. Large data is linked, and a checkpoint never is.
"""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

LARGEST_COPIED_BYTES = 20_000_000
MOST_COPIED_BYTES = 500_000_000  # after which only code and checkpoints are copied
MOST_CHECKPOINT_BYTES = 2_000_000_000  # further ones are left out
MANY_FILES = 2000  # a folder with so many, and with no code or checkpoint among them, is linked as a whole
CHECKPOINT = re.compile(r"\.(pt|pth|safetensors)(\.|$)|ckpt|checkpoint|(model|weights|optim|state).*\.(bin|pkl|h5)$")
CODE_SUFFIXES = (".py", ".sh", ".yaml", ".yml", ".toml", ".cfg")
ENV_MARKS = ("pyvenv.cfg", "conda-meta")
LINKED_FOLDERS = (".git", "node_modules", "site-packages", ".cache")
PATH_UPWARDS = re.compile(r"(?:\.\./)+\w[\w.-]*")  # such as ../data


class WorkingCopy:
    def __init__(self, folder: Path, command: list[str]) -> None:
        """Copies the project into `folder`. The project is the git repository, or else the working folder."""
        here = Path.cwd()
        self.folder = folder.resolve()
        self.made_at = time.time()
        repositories = [parent for parent in (here, *here.parents) if (parent / ".git").exists()]
        self.roots = [next((parent for parent in repositories if parent != Path.home()), here)]
        self._links: list[Path] = []  # the user's paths that are linked
        self._copied_bytes = 0
        self._checkpoint_bytes = 0
        self._paths_upwards = set(PATH_UPWARDS.findall(" ".join(command)))
        for word in command:
            if word.endswith(".py") and os.path.isfile(word) and not self.holds(Path(word).resolve()):  # noqa: PTH113
                self.roots.append(Path(word).resolve().parent)
        for root in self.roots:
            self._mirror_folder(root, outer_folders=[])
        for relative in sorted(self._paths_upwards):
            path = Path(os.path.normpath(here / relative))
            if path.exists() and not self.holds(path) and not self.copy_of(path).exists():
                self.copy_of(path).parent.mkdir(parents=True, exist_ok=True)
                self._mirror(path, outer_folders=[])
        self.copy_of(here).mkdir(parents=True, exist_ok=True)

    def holds(self, path: Path) -> bool:
        return any(path.is_relative_to(root) for root in self.roots)

    def copy_of(self, path: Path) -> Path:
        """Returns where an absolute path of the user's is in the copy, in which relative paths lead as they did."""
        return self.folder / path.relative_to(path.anchor)

    def is_real_file(self, path: Path) -> bool:
        """Returns whether the copy has that file itself, so that writing to it can't reach the user's."""
        copy = self.copy_of(path)
        return copy.is_file() and copy.resolve() == copy

    def redirect(self, word: str) -> str:
        """Returns a word of the command, with an absolute path into the project leading into the copy."""
        name, equals, value = word.rpartition("=")
        path = Path(value)
        if not path.is_absolute() or not self.holds(path) or any(path.is_relative_to(link) for link in self._links):
            return word
        return f"{name}{equals}{self.copy_of(path)}"

    def unlink_outputs(self) -> None:
        """Removes the links to what the first run has written, as the second would write through them."""
        links = self._links
        self._links = []
        for path in links:
            self._relink(path)

    def _relink(self, path: Path) -> None:
        copy = self.copy_of(path)
        if _is_environment(path) or not any(map(self._has_changed, islice(_walk(path), MANY_FILES))):
            self._links.append(path)
            if not copy.is_symlink():
                copy.symlink_to(path)
            return
        copy.unlink(missing_ok=True)
        if path.is_dir():
            copy.mkdir()
            for child in path.iterdir():
                self._relink(child)

    def _has_changed(self, path: Path) -> bool:
        with suppress(OSError):
            return path.stat().st_mtime >= self.made_at
        return False

    def _mirror_folder(self, folder: Path, outer_folders: list[Path]) -> None:
        self.copy_of(folder).mkdir(parents=True, exist_ok=True)
        outer_folders = [*outer_folders, folder.resolve()]
        for child in sorted(folder.iterdir()):
            with suppress(PermissionError, FileNotFoundError):  # the script couldn't read it either
                self._mirror(child, outer_folders)

    def _mirror(self, path: Path, outer_folders: list[Path]) -> None:
        if path.is_file():
            self._mirror_file(path)
        elif not path.is_dir() or path.name == "__pycache__":
            return
        elif path.resolve() in outer_folders:  # a link that leads back up
            self.copy_of(path).symlink_to(self.copy_of(path.resolve()))
        elif self.folder.is_relative_to(path.resolve()):  # it holds this very copy
            return
        elif _is_environment(path) or (_is_large_data(path) and not Path.cwd().is_relative_to(path)):
            self._link(path)
        else:
            self._mirror_folder(path, outer_folders)

    def _mirror_file(self, path: Path) -> None:
        size = path.stat().st_size
        is_small = size <= LARGEST_COPIED_BYTES
        if is_small and path.suffix in CODE_SUFFIXES:
            shutil.copy2(path, self.copy_of(path))
            self._paths_upwards.update(PATH_UPWARDS.findall(path.read_text("utf-8", "replace")))
        elif is_small and self._copied_bytes + size <= MOST_COPIED_BYTES:
            shutil.copy2(path, self.copy_of(path))
            self._copied_bytes += size
        elif not CHECKPOINT.search(path.name):
            self._link(path)
        elif self._checkpoint_bytes + size <= MOST_CHECKPOINT_BYTES:
            shutil.copy2(path, self.copy_of(path))
            self._checkpoint_bytes += size

    def _link(self, path: Path) -> None:
        self.copy_of(path).symlink_to(path)
        self._links.append(path)


def _is_environment(path: Path) -> bool:
    return path.name in LINKED_FOLDERS or any((path / mark).exists() for mark in ENV_MARKS)


def _is_large_data(folder: Path) -> bool:
    paths = list(islice(_walk(folder), MANY_FILES))
    return len(paths) == MANY_FILES and not any(path.suffix == ".py" or CHECKPOINT.search(path.name) for path in paths)


def _walk(top: Path) -> Iterator[Path]:
    """Yields the path and all that is below it, the nearest first."""
    paths = [top]
    for path in paths:
        yield path
        with suppress(OSError), os.scandir(path) as entries:
            paths += [Path(entry) for entry in islice(entries, max(MANY_FILES - len(paths), 0))]
