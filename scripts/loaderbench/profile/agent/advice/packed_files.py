"""Finding the tar shards or Parquet files that a Dataset names in its attributes, without running its code."""

from __future__ import annotations

import os
import re
from collections import deque
from itertools import islice
from pathlib import PosixPath
from types import FunctionType, ModuleType
from typing import Any

from ..event_log import never_raises
from ..script import user_code

PACKED = re.compile(r"\.(tar|tar\.gz|tgz|parquet)($|[?\s'\"])")
PLAIN_S3_URL = re.compile(r"s3://[\w.-]+/[^?@\s]*")
ELSEWHERE = ""  # stands for any other URL and for a `pipe:` command, as they may hold credentials
LONGEST_NAME = 4096
MOST_OBJECTS = 500  # that are looked at
MOST_ITEMS = 16  # of a list or a dict that are looked into
MOST_MEMBERS = 64  # of an object


@never_raises
def named_by(dataset: Any) -> list[str]:
    """Returns the first list of such files, or the first file or pattern, in a breadth-first search of the Dataset."""
    queue = deque([dataset])
    for _ in range(MOST_OBJECTS):
        if not queue:
            break
        value = queue.popleft()
        if _is_packed(value):
            return [_safe_name(str(value))]
        items = _items_of(value)
        if items and _is_packed(items[0]):
            return [_safe_name(str(item)) for item in items if _is_packed(item)]
        if not items:
            queue.extend(_members_of(value))
        queue.extend(items[:MOST_ITEMS])
    return []


def _is_packed(value: Any) -> bool:
    return type(value) in (str, PosixPath) and bool(PACKED.search(str(value), 0, LONGEST_NAME))


def _items_of(value: Any) -> Any:
    """Returns a list's or a tuple's items, which for a subclass are read past its own methods."""
    if type(value) in (list, tuple):
        return value
    if issubclass(type(value), list) and type(value).__module__.startswith("datasets."):
        return list.copy(value)
    return ()


def _members_of(value: Any) -> list[Any]:
    if type(value) is dict:
        return list(islice(value.values(), MOST_ITEMS))
    if issubclass(type(value), (type, ModuleType, FunctionType)):
        return []
    return list(islice(user_code.attributes(value).values(), MOST_MEMBERS))


def _safe_name(name: str) -> str:
    """Returns an absolute path, or an S3 URL with no credentials, or else ELSEWHERE."""
    name = re.sub(r"^file:(//)?", "", name)
    if PLAIN_S3_URL.fullmatch(name):
        return name
    if re.match(r"[\w+-]+:", name) or "://" in name:
        return ELSEWHERE
    return os.path.abspath(name)
