"""Turning an exception in a user's own code into one line, with its file and line number."""

import ast
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from loaderbench.errors import UserError
from loaderbench.locations import is_shipped


@dataclass(frozen=True)
class OwnCode:
    file: str
    name: str

    @contextmanager
    def blamed(self, what: str) -> Iterator[None]:
        """Names the last line of the user's code that ran, or else the one that defines the name."""
        try:
            yield
        except UserError:
            raise
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            folder, frames = Path(self.file).parent, traceback.extract_tb(error.__traceback__)
            own = [each for each in frames if folder in (path := Path(each.filename)).parents and not _is_library(path)]
            where = f"{own[-1].filename}, line {own[-1].lineno}" if own else self.definition()
            cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
            if isinstance(error, ModuleNotFoundError):
                cause += ". Name its package under `packages` in a study, or with --with"
            raise UserError(f"{where}: {self.name} {what}: {cause}") from None

    def definition(self) -> str:
        lines = [
            node.lineno
            for node in ast.walk(ast.parse(Path(self.file).read_bytes()))
            if (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == self.name)
            or (isinstance(node, ast.FunctionDef | ast.ClassDef | ast.alias) and node.name == self.name)
        ]
        return f"{self.file}, line {max(lines, default=1)}"


def _is_library(path: Path) -> bool:
    """Envs and this package may lie below the user's folder too."""
    return "site-packages" in path.parts or is_shipped(path) or path.is_relative_to(sys.prefix)
