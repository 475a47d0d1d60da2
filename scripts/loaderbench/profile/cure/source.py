"""A Python file of the user's, with its syntax tree and the positions of the tree's nodes in its text."""

import ast
import io
import re
import tokenize
import warnings
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

Node = TypeVar("Node", bound=ast.AST)

LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")  # as Python counts lines, which `splitlines` doesn't


class Edit(NamedTuple):
    """Replaces the characters of a file from `start` up to `end`."""

    start: int
    end: int
    text: str


class Source:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.content = self.path.read_bytes()
        self.encoding, _ = tokenize.detect_encoding(io.BytesIO(self.content).readline)
        self.text = self.content.decode(self.encoding)
        self.tree = parse(self.text)
        self.lines: list[str] = LINE.findall(self.text)
        self.newline = "\r\n" if "\r\n" in self.text else "\n"
        self._line_starts = [0, *accumulate(map(len, self.lines))]
        self._parents: dict[ast.AST, ast.AST] = {}
        self._imported: dict[str, str] = {}  # the full name behind each name that an import binds
        for node in ast.walk(self.tree):
            self._parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
            if isinstance(node, ast.ImportFrom):
                self._imported |= {name.asname or name.name: f"{node.module}.{name.name}" for name in node.names}
            elif isinstance(node, ast.Import):
                self._imported |= {name.asname: name.name for name in node.names if name.asname}

    def nodes(self, kind: type[Node]) -> list[Node]:
        return [node for node in ast.walk(self.tree) if isinstance(node, kind)]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yields the nodes around this one, innermost first."""
        while node in self._parents:
            node = self._parents[node]
            yield node

    def function_around(self, node: ast.AST) -> ast.FunctionDef | None:
        return next((outer for outer in self.ancestors(node) if isinstance(outer, ast.FunctionDef)), None)

    def calls_at(self, line: int) -> list[ast.Call]:
        """Returns the calls for which Python reports this line, which is one of those that name the function."""
        return [call for call in self.nodes(ast.Call) if call.lineno <= line <= (call.func.end_lineno or line)]

    def full_name(self, node: ast.expr) -> str:
        """Returns a dotted name with its imports written out, such as `torch.utils.data.DataLoader`."""
        if isinstance(node, ast.Subscript):  # as in DataLoader[Sample]
            return self.full_name(node.value)
        if isinstance(node, ast.Attribute):
            return f"{self.full_name(node.value)}.{node.attr}"
        if isinstance(node, ast.Name):
            return self._imported.get(node.id, node.id)
        return ""

    def only_value_of(self, name: str) -> ast.expr | None:
        """Returns what is assigned to a variable, if the file sets it in one place only."""
        stores = [node for node in self.nodes(ast.Name) if node.id == name and isinstance(node.ctx, ast.Store)]
        if len(stores) != 1:
            return None
        assignment = self._parents[stores[0]]
        return assignment.value if isinstance(assignment, ast.Assign | ast.AnnAssign) else None

    def uses_of(self, name: str) -> list[ast.Name]:
        return [node for node in self.nodes(ast.Name) if node.id == name and isinstance(node.ctx, ast.Load)]

    def line_start(self, line: int) -> int:
        return self._line_starts[line - 1]

    def start(self, node: Any) -> int:
        return self._position(node.lineno, node.col_offset)

    def end(self, node: Any) -> int:
        return self._position(node.end_lineno, node.end_col_offset)

    def text_of(self, node: ast.AST) -> str:
        return self.text[self.start(node) : self.end(node)]

    def replacing(self, node: ast.AST, text: str) -> Edit:
        return Edit(self.start(node), self.end(node), text)

    def edited(self, edits: list[Edit]) -> bytes:
        """Returns the file's bytes with the edits made. Raises SyntaxError or ValueError if they break it."""
        if self.text.encode(self.encoding) != self.content:
            raise ValueError("its encoding would change other lines")
        text = ""
        position = 0
        for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
            if edit.start < position:
                raise ValueError("two edits overlap")
            text += self.text[position : edit.start] + edit.text
            position = edit.end
        text += self.text[position:]
        with warnings.catch_warnings(action="ignore"):
            compile(text, str(self.path), "exec", dont_inherit=True)  # unlike parsing, this finds a repeated keyword
        return text.encode(self.encoding)

    def _position(self, line: int, utf8_bytes: int) -> int:
        return self.line_start(line) + len(self.lines[line - 1].encode()[:utf8_bytes].decode())


class Place(NamedTuple):
    source: Source
    line: int


def parse(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # such as those of the user's escape sequences
        return ast.parse(text)


def read_place(place: str) -> Place | None:
    """Returns the file and the line of a `file:line`, or None if it is no Python file, as a notebook's cell isn't."""
    file, _, line = place.rpartition(":")
    try:
        return Place(Source(Path(file)), int(line))
    except (OSError, SyntaxError, ValueError):
        return None


def last_name(call: ast.Call) -> str:
    """Returns the name of the function that is called, without what comes before a dot."""
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))
