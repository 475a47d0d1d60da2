"""Checking and converting a folder once, and again whenever a file in it changes."""

import fcntl
import hashlib
import json
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from types import ModuleType

from loaderbench.portable.dataset import MANIFEST, Dataset, Options, Source, UserError
from loaderbench.portable.importer import Importer


class Store:
    """What is made from the source as it is now. Ranks that start together wait for the one that makes it."""

    def __init__(self, reader: ModuleType, source: Source, parent: Path) -> None:
        root = Path(source.path)
        if parent.resolve().is_relative_to(root):
            raise UserError(
                f"{parent} would be written inside {root}, which is only read; set STORES to another folder"
            )
        reader.classes(source)  # which says what is wrong with its layout
        stamps = hashlib.sha256(repr(source).encode())
        for module in sorted(Path(__file__).parent.glob("*.py")):
            stamps.update(module.read_bytes())
        for name in reader.files(source):
            with suppress(OSError):  # a broken link, which is named later
                status = (root / name).stat()
                stamps.update(ascii((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
        versions = parent / hashlib.sha256(ascii((source.path, source.split)).encode()).hexdigest()[:12]
        self.folder = versions / stamps.hexdigest()[:12]
        self.folder.mkdir(parents=True, exist_ok=True)
        (parent / ".gitignore").write_text("*\n")
        self._in_use = (self.folder / "in use").open("a+")
        fcntl.flock(self._in_use, fcntl.LOCK_SH)
        for outdated in (folder for folder in versions.iterdir() if folder != self.folder):
            with suppress(OSError), (outdated / "in use").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(outdated)

        def check(folder: Path) -> None:
            with (folder / MANIFEST).open("w") as manifest:
                importer = Importer(source, folder, manifest)
                dataset = importer.finish(reader.build(source, importer))
            (folder / "facts.json").write_text(json.dumps(asdict(dataset), default=str))

        folder = self._once("dataset", check, f"Checking the images in {root}")
        self.dataset = Dataset(**json.loads((folder / "facts.json").read_text()) | {"folder": folder, "source": root})

    def converted(self, library: ModuleType, options: Options) -> str:
        """Empty for a library that reads the files where they lie."""
        if not hasattr(library, "write"):
            return ""
        saying = f"Converting {self.dataset.count:,} images into {self.folder}"
        return str(self._once("store", lambda folder: library.write(self.dataset, folder, options), saying))

    def _once(self, name: str, make: Callable[[Path], None], saying: str) -> Path:
        folder, done = self.folder / name, self.folder / f"{name}.done"
        with (self.folder / f"{name}.lock").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            if not (done.exists() and folder.exists()):
                print(saying, file=sys.stderr)
                done.unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)  # half of one, from a run that was killed
                folder.mkdir()
                make(folder)
                done.touch()
        return folder
