"""Turning an exception in a user's own code into a one-line error, with its file and line number."""

import ast
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from loaderbench.errors import UserError, one_line
from loaderbench.locations import is_shipped


@dataclass(frozen=True)
class UserCode:
    """A function, class or variable in a user's file."""

    file: str
    name: str

    @contextmanager
    def explained_errors(self, problem: str) -> Iterator[None]:
        """Turns an exception in the block into a UserError. `problem` follows the name, as in "can't be built"."""
        try:
            yield
        except UserError:
            raise
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            cause = f"{type(error).__name__}: {one_line(str(error))}"
            if isinstance(error, ModuleNotFoundError):
                cause += ". Name its package under `packages` in a study, or with --with"
            raise UserError(f"{self._place_of(error)}: {self.name} {problem}: {cause}") from None

    def definition(self) -> str:
        """Returns the file and the last line of it that defines the name."""
        tree = ast.parse(Path(self.file).read_bytes())
        lines = [1]
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == self.name:
                lines.append(node.lineno)
            if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.alias) and node.name == self.name:
                lines.append(node.lineno)
        return f"{self.file}, line {max(lines)}"

    def _place_of(self, error: BaseException) -> str:
        """Returns the last line of the user's code that ran, or else the line that defines the name."""
        folder = Path(self.file).parent
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            path = Path(frame.filename)
            if folder in path.parents and not _is_library(path):
                return f"{frame.filename}, line {frame.lineno}"
        return self.definition()


def _is_library(path: Path) -> bool:
    """Returns whether a file belongs to an env or to this package, which may lie below the user's folder too."""
    return "site-packages" in path.parts or is_shipped(path) or path.is_relative_to(sys.prefix)
