"""Two runs that take short turns on the machine, so that its drift slows both alike. docs/method.md explains why."""

import math
import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil

from loaderbench.schema.cell import Cell
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import Record, RunResult, Turns
from loaderbench.schema.serial import Json, from_json
from loaderbench.timing.pairs import log_ratios
from loaderbench.timing.seat import Seat, Sign
from loaderbench.timing.waiting import Waits, can_see_waits

TURN_S = 0.15
POLL_S = 0.02
WATCHED_S = 0.5  # at least, to see whether a loader waits
FAILED = Finding(Code.NO_REFERENCE, "its reference's run failed")
UNSEEN = Finding(Code.WAITS, "this kernel doesn't show whether it waits for something that would go on while frozen")


class Alone(Exception):
    """The cell has to go on without its reference."""

    def __init__(self, why: Finding) -> None:
        self.why = why


@dataclass
class Side:
    process: subprocess.Popen[str]  # the leader of a process group
    seat: Seat
    heartbeat: Path
    ranks: int = 1
    turns: list[tuple[float, float]] = field(default_factory=list)  # each one's start and end, on its own clock
    groups: set[int] = field(default_factory=set)
    frozen_at: float | None = None

    def has(self, sign: Sign) -> bool:
        return bool(self.seat.signs[sign])

    def send(self, number: int, groups: set[int] | None = None) -> None:
        for group in groups or self.groups:
            with suppress(ProcessLookupError):
                os.killpg(group, number)

    def thaw(self) -> None:
        if self.frozen_at is not None:
            self.seat.give(Sign.FROZEN_S, self.seat.signs[Sign.FROZEN_S] + time.monotonic() - self.frozen_at)
            self.frozen_at = None
            self.send(signal.SIGCONT)

    def now(self) -> float:
        return (self.frozen_at or time.monotonic()) - self.seat.signs[Sign.FROZEN_S]


@dataclass
class Pair:
    own: Side
    reference: Side
    seconds: float  # that each gets, at least
    timeout_seconds: float
    why_alone: Finding | None = None

    def play(self) -> None:
        """Whatever happens to the reference, the cell's own run gets to its end."""
        own, reference = self.own, self.reference
        try:
            if not can_see_waits():
                raise Alone(UNSEEN)
            self._wait_until(lambda: own.has(Sign.READY) and reference.has(Sign.READY))
            for side in (own, reference):
                side.groups = _groups_below(side.process.pid) | {side.process.pid}
            self._freeze(reference)
            self._alternate([self._warm_up(own, "it"), self._warm_up(reference, "its reference")])
        except Alone as alone:
            self.why_alone = alone.why
        except (psutil.Error, OSError):  # a process has ended under its hands
            self.why_alone = FAILED
        if self.why_alone:
            reference.send(signal.SIGKILL, reference.groups | {reference.process.pid})
        for side in (own, reference):  # one after the other, as a run's wrap-up is timed too
            side.seat.give(Sign.START)
            side.seat.give(Sign.STOP)
            side.thaw()
            with suppress(subprocess.TimeoutExpired):
                side.process.wait(None if side is own else self.timeout_seconds)

    def note(self, record: Record[Any], reference: Cell, of_reference: Json | None) -> None:
        """Puts the turns into the job's record, whose result is still JSON."""
        if self.why_alone or not of_reference or of_reference["status"] != "ok":
            record.why_alone = self.why_alone or FAILED
            return

        def from_start(side: Side, result: Json) -> list[tuple[float, float]]:
            return [(start - result["clock_start"], end - result["clock_start"]) for start, end in side.turns]

        own, theirs = from_start(self.own, record.result), from_start(self.reference, of_reference)
        record.turns = Turns(own, theirs, reference, from_json(RunResult, of_reference))
        if record.cell and (blocks := log_ratios(replace(record, result=from_json(RunResult, record.result)))):
            record.result["headline"] += f", {math.exp(fmean(blocks)):.2f}× {reference.label} in turns with it"

    def _warm_up(self, side: Side, who: str) -> Waits:
        """With the machine to itself, which also shows whether freezing it would be fair."""
        side.seat.give(Sign.START)
        side.thaw()
        self._wait_until(lambda: side.has(Sign.DELIVERING))
        waits, until = Waits(side.process.pid, side.ranks), time.monotonic() + WATCHED_S
        self._wait_until(lambda: side.has(Sign.WARM) and time.monotonic() > until, waits.look)
        if waits.are_common():
            raise Alone(Finding(Code.WAITS, f"{who} waits for something that would go on while it is frozen"))
        self._wait_until(waits.is_in_none)
        self._freeze(side)
        return waits

    def _alternate(self, waits: list[Waits]) -> None:
        sides = (self.own, self.reference)
        while len(self.own.turns) * TURN_S < self.seconds or not all(side.has(Sign.ENOUGH) for side in sides):
            for side, its_waits in zip(sides, waits, strict=True):
                began = side.now()
                side.thaw()
                time.sleep(TURN_S)
                self._wait_until(its_waits.is_in_none)  # a sleep would go on in the freeze, and cost it nothing
                self._freeze(side)
                side.turns.append((began, side.now()))
            self._check()

    def _freeze(self, side: Side) -> None:
        side.frozen_at = time.monotonic()
        side.send(signal.SIGSTOP)
        # A process that has left its group, or lost its parent, belongs to the side that ran last.
        known = {*self.own.groups, *self.reference.groups, os.getpgrp()}
        if strays := _groups_below(os.getpid()) - known:
            side.send(signal.SIGSTOP, strays)
            side.groups |= strays

    def _wait_until(self, done: Callable[[], bool], meanwhile: Callable[[], object] = lambda: None) -> None:
        while not done():
            time.sleep(POLL_S)
            meanwhile()
            for side in (self.own, self.reference):
                if side.frozen_at or (side.has(Sign.READY) and not side.has(Sign.START)):  # it isn't hung
                    side.heartbeat.touch()
            self._check()

    def _check(self) -> None:
        hung = time.time() - self.reference.heartbeat.stat().st_mtime > self.timeout_seconds
        if hung or any(side.process.returncode is not None for side in (self.own, self.reference)):
            raise Alone(FAILED)


def _groups_below(pid: int) -> set[int]:
    groups = set()
    with suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(ProcessLookupError):
                groups.add(os.getpgid(process.pid))
    return groups
