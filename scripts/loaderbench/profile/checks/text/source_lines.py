"""Finding the line of the user's code that pads, cuts or masks a loader's tokens."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from loaderbench.profile.agent.events.text_events import Collator, Document
from loaderbench.profile.agent.script.user_code import is_user_file
from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.analysis.recording import Recording
from loaderbench.profile.analysis.tokens import events_of
from loaderbench.profile.checks.outcomes import dataset_line


class SourceLines:
    def __init__(self, loader: Loader, recording: Recording) -> None:
        start = loader.settings
        collators = [collator.place for collator in events_of(loader, recording, Collator)]
        self.default = dataset_line(start)
        self._places = [*collators, self.default, *start.stack, start.loop]
        self._recording = recording

    def find(self, *patterns: str) -> str:
        """Returns the line that best matches, or else the Dataset's line.

        The classes and functions that make the batches are searched first, and then their whole files. Within each of
        those two searches, an earlier pattern wins.
        """
        tokenising = {document.place for document in self._recording.all(Document) if document.place}
        for is_narrow in (True, False):
            places = self._places if is_narrow else [*self._places, *sorted(tokenising)]
            lines = [line for place in places for line in _lines_around(place, is_narrow)]
            for pattern in patterns:
                for place, code in lines:
                    if re.search(pattern, code, re.IGNORECASE):
                        return place
        return self.default

    def in_the_making(self, pattern: str) -> str | None:
        """Returns a matching line of the Dataset's class or the `collate_fn`, or else of what builds the loader."""
        for making_place in self._places:
            for place, code in _lines_around(making_place, is_narrow=True):
                if re.search(pattern, code, re.IGNORECASE):
                    return place
        return None


def _lines_around(place: str, is_narrow: bool) -> Iterator[tuple[str, str]]:
    """Yields the place and the code of each line of the file, or only of the class or function around the place."""
    file, _, number = place.rpartition(":")
    if not file or not is_user_file(file):
        return
    try:
        text = Path(file).read_text(errors="replace")
        statements = ast.parse(text).body
    except (OSError, SyntaxError, ValueError):  # as for a notebook's cell
        return
    lines = text.split("\n")
    for statement in statements:
        numbers = range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)
        is_code = not isinstance(statement, (ast.Import, ast.ImportFrom))
        is_a_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        if is_code and not is_a_docstring and (int(number) in numbers or not is_narrow):
            yield from ((f"{file}:{line}", lines[line - 1].partition("#")[0]) for line in numbers)
