"""Which code is the user's, and which line of it did something."""

from __future__ import annotations

import dis
import functools
import os
import re
import sys
from itertools import islice
from types import FrameType, ModuleType
from typing import Any, Iterator

from .journal import FOLDER

STANDARD_LIBRARY = os.path.dirname(os.__file__)

_own_modules: dict[str, ModuleType] = {}
_modules_seen = 0


@functools.lru_cache(maxsize=None)
def is_users(file: str) -> bool:
    installed = re.search(r"/(site|dist)-packages/|^<frozen|/bin/[^/.]+$", file)
    return not installed and not file.startswith((STANDARD_LIBRARY + "/", FOLDER + "/"))


def callers() -> tuple[list[str], list[str]]:
    """The places in the user's code that led here, innermost first, and the packages between them and here."""
    own: list[str] = []
    packages: list[str] = []
    outside_torch = "?:0"
    frame: FrameType | None = sys._getframe(1)
    while frame:
        file = frame.f_code.co_filename
        if is_users(file):
            own.append(f"{file}:{frame.f_lineno}")
        elif not own and not file.startswith((FOLDER, STANDARD_LIBRARY + "/typing")):
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if package != "torch" and package not in packages:
                outside_torch = outside_torch if packages else f"{file}:{frame.f_lineno}"
                packages.append(package)
        frame = frame.f_back
    return own or [outside_torch], packages


def of_function(function: Any) -> str:
    """Empty unless it is the user's."""
    code = getattr(function.func if isinstance(function, functools.partial) else function, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code and is_users(code.co_filename) else ""


def of_assignment(code: Any, name: str) -> str:
    """The line of the user's code that sets this variable or attribute."""
    if not code or not is_users(code.co_filename):
        return ""
    starts, line = dict(dis.findlinestarts(code)), None
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset, line)
        if instruction.opname.startswith("STORE_") and instruction.argval == name:
            return f"{code.co_filename}:{line}"
    return ""


def own_modules() -> list[ModuleType]:
    """It looks only at those that are new, as a forked worker must copy each page that it touches."""
    global _modules_seen
    new, _modules_seen = len(sys.modules) - _modules_seen, len(sys.modules)
    for name, module in list(islice(reversed(sys.modules.items()), max(new, 0))):
        file = object.__getattribute__(module, "__dict__").get("__file__") if isinstance(module, ModuleType) else None
        if name == "__main__" or (isinstance(file, str) and "/" in file and is_users(file)):
            _own_modules[name] = module
    return list(_own_modules.values())


def attributes(thing: Any) -> dict[str, Any]:
    """Without running a property or a `__getattr__`."""
    try:
        return object.__getattribute__(thing, "__dict__")
    except AttributeError:
        return {}


def layers(thing: Any, *names: str) -> Iterator[Any]:
    """It, and what it wraps under one of these names, as a Subset wraps its `dataset`."""
    for _ in range(8):
        yield thing
        thing = next((inner for inner in map(attributes(thing).get, names) if inner is not None), None)
        if thing is None:
            return
