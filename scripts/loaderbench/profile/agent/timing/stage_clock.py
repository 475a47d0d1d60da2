"""The clock that divides one batch's time among its stages, and puts timed functions in place for that batch."""

from __future__ import annotations

from collections import defaultdict
from threading import get_ident
from time import perf_counter
from typing import Any, NamedTuple

from ..events.loader_events import REST

WATCHING = ""  # the agent's own time, which is no stage


class Patch(NamedTuple):
    """An attribute of a module or a class, and the timed function that replaces it."""

    owner: Any
    name: str
    original: Any
    timed: Any


patches: dict[tuple[int, str], Patch] = {}  # by the owner's id and the name; `stage_timing` fills it


class StageClock:
    """Each moment counts for one stage, the innermost. The clock also collects what the timed functions see."""

    thread: int | None = None  # the thread whose batch is being timed

    def start(self, fingerprints_inputs: bool) -> None:
        self.fingerprints_inputs = fingerprints_inputs
        self.seconds: dict[str, float] = defaultdict(float)  # by stage
        self.sampled_s: dict[str, float] = defaultdict(float)  # the part of REST that was in known libraries
        self.files: list[Any] = []  # the paths that were opened
        self.seeds: dict[str, list[int | None]] = defaultdict(list)  # of the generators that were made
        self.inputs: list[int | None] = []  # fingerprints of what went into each outermost Compose
        self.composes: list[tuple[Any, str]] = []  # each call of an outermost Compose, with the kind of its input
        self.on_threads: list[tuple[float, float]] = []  # each task's CPU time and queueing, on loaderkit's threads
        self.has_images = False
        self.is_in_compose = False
        self.switches = 0
        for owner, name, original, timed in patches.values():
            if owner.__dict__.get(name) is original:
                setattr(owner, name, timed)
        self.thread = get_ident()
        self.stage = REST
        self.since = perf_counter()

    def switch(self, stage: str) -> str:
        """Enters a stage, and returns the stage that it was in."""
        now = perf_counter()
        previous = self.stage
        self.seconds[previous] += now - self.since
        self.stage = stage
        self.since = now
        self.switches += 1
        return previous

    def stop(self) -> None:
        self.switch(WATCHING)
        self.thread = None
        for owner, name, original, timed in patches.values():
            if owner.__dict__.get(name) is timed:
                setattr(owner, name, original)


clock = StageClock()
