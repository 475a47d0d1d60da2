"""All kinds of event: the named tuples of each module here whose name ends in `_events`."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any, Iterator


def _find_kinds() -> Iterator[Any]:
    for file in sorted(os.listdir(os.path.dirname(__file__))):
        if file.endswith("events.py"):
            module = import_module("." + file[: -len(".py")], __package__)
            for value in vars(module).values():
                if isinstance(value, type) and issubclass(value, tuple) and value.__module__ == module.__name__:
                    yield value


KINDS = tuple(_find_kinds())  # a kind's position here is its code in the event log
