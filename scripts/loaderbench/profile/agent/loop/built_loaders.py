"""What is known of each loader object: where it was built, and how it is being read."""

from __future__ import annotations

import weakref
from time import monotonic_ns
from typing import Any, NamedTuple

from ..script import user_code
from ..script.user_code import Line

# On a loader, this attribute holds its Site as a plain tuple, as the script may copy or pickle the loader.
ATTRIBUTE = "_loaderbench"


class Site(NamedTuple):
    instance: int  # identifies the loader object
    stack: list[str]  # the user's lines that led to building it, innermost first
    builder: str  # the library that built it for them, if any


class BuiltLoader:
    def __init__(self, loader: Any, site: Site, lines: list[Line]) -> None:
        self.reference = weakref.ref(loader)  # keeping the loader would keep its workers alive
        self.site = site
        self.build_lines = lines  # the whole stack, with the libraries' lines
        self.loop_lines: list[Line] = []  # the same at the start of its latest epoch
        self.pass_began: float | None = None  # when a subclass's `__iter__` was called, until that has an epoch
        self.latest_epoch: Any = None
        self.workers_copy: Any = None  # see `stale_workers`
        self.has_had_workers = False


_by_id: dict[int, BuiltLoader] = {}
# By a Dataset's id: its class, and where its latest loader was built.
_origins: dict[int, tuple[type, Site, list[Line]]] = {}


def record(loader: Any) -> BuiltLoader:
    """Records where the loader is being built.

    Lightning and Accelerate rebuild the user's loader. The rebuilt loader gets the original's site, as that is the line
    that the user would change.
    """
    stack, libraries = user_code.callers(skipped_class=type(loader))
    site = Site(monotonic_ns(), stack, builder=libraries[0] if libraries else "")
    lines = user_code.lines_of_stack()
    if "lightning" in site.builder or site.builder == "accelerate":
        earlier_site, lines = _earlier_origin(loader.dataset) or (site, lines)
        site = earlier_site._replace(instance=site.instance)
    _origins[id(loader.dataset)] = (type(loader.dataset), site, lines)
    vars(loader)[ATTRIBUTE] = tuple(site)
    return _remember(loader, site, lines)


def of(loader: Any) -> BuiltLoader:
    """Returns the loader's record. A copy of a loader has none yet, nor has one that skipped torch's `__init__`."""
    if id(loader) in _by_id:
        return _by_id[id(loader)]
    if ATTRIBUTE in vars(loader):
        return _remember(loader, Site(*vars(loader)[ATTRIBUTE]), lines=[])
    return record(loader)


def alive() -> list[BuiltLoader]:
    """Returns the records of the loaders that still exist, the oldest first."""
    return [built for built in list(_by_id.values()) if built.reference() is not None]


def _remember(loader: Any, site: Site, lines: list[Line]) -> BuiltLoader:
    built = BuiltLoader(loader, site, lines)
    _by_id[id(loader)] = built
    weakref.finalize(loader, _by_id.pop, id(loader), None).atexit = False
    return built


def _earlier_origin(dataset: Any) -> tuple[Site, list[Line]] | None:
    """Returns where a loader was last built for this Dataset, or for one that it wraps."""
    for layer in user_code.unwrap(dataset, "dataset"):
        if id(layer) in _origins:
            dataset_class, site, lines = _origins[id(layer)]
            if dataset_class is type(layer):  # an id may have been used again
                return site, lines
    return None
