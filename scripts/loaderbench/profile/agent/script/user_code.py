"""Telling the user's code from libraries, finding lines in it, and looking into its objects without running it."""

from __future__ import annotations

import dis
import functools
import inspect
import os
import re
import sys
from contextlib import suppress
from itertools import islice
from types import FrameType, FunctionType, ModuleType
from typing import Any, Iterator, NamedTuple

from ..event_log import FOLDER
from ..events.loader_events import NOTEBOOK_CELL

STANDARD_LIBRARY = os.path.dirname(os.__file__)
INSTALLED_FILE = r"/(site|dist)-packages/|^<frozen|/bin/[^/.]+$"
MOST_WRAPPERS = 8
LOADERKIT_LOADER = "loaderkit.dataloader."  # starts the names of the modules of `loaderkit.DataLoader`

_user_modules: dict[str, ModuleType] = {}
_modules_seen = 0


class Line(NamedTuple):
    file: str
    number: int


@functools.lru_cache(maxsize=None)
def is_user_file(file: str) -> bool:
    return not re.search(INSTALLED_FILE, file) and not file.startswith((STANDARD_LIBRARY + "/", FOLDER + "/"))


def is_in_loaderkits_loader(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(LOADERKIT_LOADER)


def place(file: str, line: int | None) -> str:
    """Returns `file:line`, or `cell 3:line` for the third cell that a notebook has run."""
    return f"{_name_of_file(file)}:{line}"


@functools.lru_cache(maxsize=None)
def _name_of_file(file: str) -> str:
    shell = notebook_shell()
    cell = getattr(shell.compile, "_filename_map", {}).get(file) if shell else None
    return file if cell is None else f"{NOTEBOOK_CELL}{cell}"


def notebook_shell() -> Any:
    """Returns IPython's shell, or None if the script doesn't run in one."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython() if get_ipython else None


def lines_of_stack() -> list[Line]:
    """Returns the callers' lines, innermost first, as far out as the user's code goes. Torch's are left out."""
    lines = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        file = frame.f_code.co_filename
        if not file.startswith(FOLDER) and not str(frame.f_globals.get("__name__")).startswith("torch."):
            lines.append(Line(file, frame.f_lineno))
        frame = frame.f_back
    of_the_user = [position for position, line in enumerate(lines) if is_user_file(line.file)]
    return lines[: of_the_user[-1] + 1] if of_the_user else lines


def callers(skipped_class: type = object) -> tuple[list[str], list[str]]:
    """Returns the places in the user's code that led here, innermost first, and the packages between them and here.

    If no code of the user's is on the stack, the innermost place outside torch stands in for it. The `__init__` and
    `__iter__` of `skipped_class`, which is a loader's, are no such places: the user wants the line that calls them.
    """
    skipped = _codes_of_methods(skipped_class, "__init__", "__iter__")
    user_places: list[str] = []
    packages: list[str] = []
    fallback = "?:0"
    frame: FrameType | None = sys._getframe(1)
    while frame:
        file = frame.f_code.co_filename
        if is_in_loaderkits_loader(frame):
            pass  # it counts as torch, wherever it is installed
        elif is_user_file(file):
            if user_places or id(frame.f_code) not in skipped:
                user_places.append(place(file, frame.f_lineno))
        elif not user_places and not file.startswith((FOLDER, STANDARD_LIBRARY + "/typing")):
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if package != "torch" and package not in packages:
                if not packages:
                    fallback = place(file, frame.f_lineno)
                packages.append(package)
        frame = frame.f_back
    return user_places or [fallback], packages


def _codes_of_methods(kind: type, *names: str) -> set[int]:
    """Returns the ids of the code of these methods, in the class and in all its bases."""
    ids = set()
    for base in kind.__mro__:
        for method in filter(None, map(vars(base).get, names)):
            ids.add(id(getattr(inspect.unwrap(method), "__code__", None)))
    return ids


def place_of_function(function: Any) -> str:
    """Returns where the user's code defines the function, or an empty text if it is not the user's."""
    if isinstance(function, functools.partial):
        function = function.func
    code = getattr(function, "__code__", None)
    if code and is_user_file(code.co_filename):
        return place(code.co_filename, code.co_firstlineno)
    return ""


def place_of_assignment(code: Any, name: str) -> str:
    """Returns the line of the user's code that sets this variable or attribute, or an empty text."""
    if not code or not is_user_file(code.co_filename):
        return ""
    line_starts = dict(dis.findlinestarts(code))
    line = None
    for instruction in dis.get_instructions(code):
        line = line_starts.get(instruction.offset, line)
        if instruction.opname.startswith("STORE_") and instruction.argval == name:
            return place(code.co_filename, line)
    return ""


def user_modules() -> list[ModuleType]:
    """Returns the user's modules. It examines only new ones, as a forked worker must copy each page that it touches."""
    global _modules_seen
    new_count = max(len(sys.modules) - _modules_seen, 0)
    _modules_seen = len(sys.modules)
    for name, module in list(islice(reversed(sys.modules.items()), new_count)):
        file = attributes(module).get("__file__") if isinstance(module, ModuleType) else None
        if name == "__main__" or (isinstance(file, str) and "/" in file and is_user_file(file)):
            _user_modules[name] = module
    return list(_user_modules.values())


def attributes(instance: Any) -> dict[str, Any]:
    """Returns an object's `__dict__`, without running a property or a `__getattr__`."""
    try:
        return object.__getattribute__(instance, "__dict__")
    except Exception:  # a proxy's `__dict__` may raise anything
        return {}


def closure_of(function: FunctionType) -> dict[str, Any]:
    """Returns the enclosing variables that the function uses, by their names."""
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # the variable has no value yet
            variables[name] = cell.cell_contents
    return variables


def unwrap(wrapper: Any, *names: str) -> Iterator[Any]:
    """Yields the object, and then each that it wraps under one of these names, as a Subset wraps its `dataset`."""
    for _ in range(MOST_WRAPPERS):
        yield wrapper
        candidates = map(attributes(wrapper).get, names)
        wrapper = next((inner for inner in candidates if inner is not None), None)
        if wrapper is None:
            return
