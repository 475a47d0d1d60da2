"""Interleaving a cell's run with its reference's, so that the machine's drift slows both alike.

The two take short turns, and each is frozen with SIGSTOP outside its turn. This is the supervisor's side, and
run_clock.py is the run's. docs/method.md gives the reasons.
"""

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
from loaderbench.timing.ratios import log_ratios
from loaderbench.timing.run_clock import SharedState, Slot
from loaderbench.timing.waiting import WaitSampler, can_see_waits

TURN_S = 0.15
POLL_S = 0.02
WATCHED_S = 0.5  # the least time for which a loader is watched, to see whether it waits
REFERENCE_FAILED = Finding(Code.NO_REFERENCE, "its reference's run failed")
WAITS_UNSEEN = Finding(
    Code.WAITS, "this kernel doesn't show whether it waits for something that would go on while frozen"
)


class CannotInterleave(Exception):
    """The cell has to go on without its reference."""

    def __init__(self, reason: Finding) -> None:
        self.reason = reason


@dataclass
class Side:
    """One of the two runs."""

    process: subprocess.Popen[str]  # the leader of a process group
    state: SharedState
    heartbeat: Path
    ranks: int = 1
    turns: list[tuple[float, float]] = field(default_factory=list)  # each turn's start and end, on the run's clock
    groups: set[int] = field(default_factory=set)  # the ids of its process groups
    frozen_at: float | None = None

    def has(self, flag: Slot) -> bool:
        return bool(self.state.values[flag])

    def thaw(self) -> None:
        """Lets the run go on if it is frozen, and takes the time of the freeze off its clock."""
        if self.frozen_at is not None:
            self.state.set(Slot.FROZEN_S, self.state.values[Slot.FROZEN_S] + time.monotonic() - self.frozen_at)
            self.frozen_at = None
            _signal_groups(self.groups, signal.SIGCONT)

    def now(self) -> float:
        """Returns the time on the run's own clock."""
        return (self.frozen_at or time.monotonic()) - self.state.values[Slot.FROZEN_S]


@dataclass
class Pair:
    """A cell's run and its reference's, which have both been started."""

    own: Side
    reference: Side
    seconds: float  # the least time that each gets in turns
    timeout_seconds: float
    why_alone: Finding | None = None  # set if the cell had to go on without its reference

    def interleave(self) -> None:
        """Has the two runs take turns until both end. Whatever happens to the reference, the cell's run finishes."""
        try:
            self._take_turns()
        except CannotInterleave as error:
            self.why_alone = error.reason
        except (psutil.Error, OSError):  # a process ended while it was being looked at
            self.why_alone = REFERENCE_FAILED
        if self.why_alone:
            _signal_groups(self.reference.groups | {self.reference.process.pid}, signal.SIGKILL)
        # They finish one after the other, as a run's wrap-up is timed too.
        _let_finish(self.own, timeout=None)
        _let_finish(self.reference, timeout=self.timeout_seconds)

    def add_to_record(self, record: Record[Any], reference: Cell, reference_result: Json | None) -> None:
        """Puts the turns into the job's record, whose result is still JSON, or else the reason why there were none."""
        if self.why_alone or not reference_result or reference_result["status"] != "ok":
            record.why_alone = self.why_alone or REFERENCE_FAILED
            return
        record.turns = Turns(
            own_s=_turns_since(record.result["clock_start"], self.own),
            reference_s=_turns_since(reference_result["clock_start"], self.reference),
            cell=reference,
            reference=from_json(RunResult, reference_result),
        )
        if not record.cell:
            return
        blocks = log_ratios(replace(record, result=from_json(RunResult, record.result)))
        if blocks:
            record.result["headline"] += f", {math.exp(fmean(blocks)):.2f}× {reference.label}, interleaved"

    @property
    def _sides(self) -> tuple[Side, Side]:
        return self.own, self.reference

    def _take_turns(self) -> None:
        if not can_see_waits():
            raise CannotInterleave(WAITS_UNSEEN)
        self._wait_until(lambda: all(side.has(Slot.READY) for side in self._sides))
        for side in self._sides:
            side.groups = _groups_below(side.process.pid) | {side.process.pid}
        self._freeze(self.reference)
        own_sampler = self._warm_up(self.own, "it")
        reference_sampler = self._warm_up(self.reference, "its reference")
        while not self._has_enough():
            self._give_turn(self.own, own_sampler)
            self._give_turn(self.reference, reference_sampler)
            self._require_both_running()

    def _has_enough(self) -> bool:
        return len(self.own.turns) * TURN_S >= self.seconds and all(side.has(Slot.ENOUGH) for side in self._sides)

    def _warm_up(self, side: Side, name: str) -> WaitSampler:
        """Lets a run warm up with the machine to itself, which also shows whether freezing it would be fair."""
        side.state.set(Slot.START)
        side.thaw()
        self._wait_until(lambda: side.has(Slot.DELIVERING))
        sampler = WaitSampler(side.process.pid, side.ranks)
        watch_until = time.monotonic() + WATCHED_S
        self._wait_until(lambda: side.has(Slot.WARM) and time.monotonic() > watch_until, meanwhile=sampler.sample)
        if sampler.waits_often():
            reason = Finding(Code.WAITS, f"{name} waits for something that would go on while it is frozen")
            raise CannotInterleave(reason)
        self._wait_until(sampler.is_computing)
        self._freeze(side)
        return sampler

    def _give_turn(self, side: Side, sampler: WaitSampler) -> None:
        began = side.now()
        side.thaw()
        time.sleep(TURN_S)
        # Don't freeze a run while it sleeps: the sleep would pass during the freeze, and cost the run no time.
        self._wait_until(sampler.is_computing)
        self._freeze(side)
        side.turns.append((began, side.now()))

    def _freeze(self, side: Side) -> None:
        side.frozen_at = time.monotonic()
        _signal_groups(side.groups, signal.SIGSTOP)
        # A process that has left its group, or lost its parent, belongs to the side that ran last.
        known = {*self.own.groups, *self.reference.groups, os.getpgrp()}
        strays = _groups_below(os.getpid()) - known
        _signal_groups(strays, signal.SIGSTOP)
        side.groups |= strays

    def _wait_until(self, done: Callable[[], bool], meanwhile: Callable[[], object] = lambda: None) -> None:
        while not done():
            time.sleep(POLL_S)
            meanwhile()
            for side in self._sides:
                awaits_start = side.has(Slot.READY) and not side.has(Slot.START)
                if side.frozen_at or awaits_start:  # it makes no progress, but it hasn't hung
                    side.heartbeat.touch()
            self._require_both_running()

    def _require_both_running(self) -> None:
        reference_hung = time.time() - self.reference.heartbeat.stat().st_mtime > self.timeout_seconds
        if reference_hung or any(side.process.returncode is not None for side in self._sides):
            raise CannotInterleave(REFERENCE_FAILED)


def _let_finish(side: Side, timeout: float | None) -> None:
    side.state.set(Slot.START)
    side.state.set(Slot.STOP)
    side.thaw()
    with suppress(subprocess.TimeoutExpired):
        side.process.wait(timeout)


def _turns_since(clock_start: float, side: Side) -> list[tuple[float, float]]:
    return [(start - clock_start, end - clock_start) for start, end in side.turns]


def _signal_groups(groups: set[int], number: int) -> None:
    for group in groups:
        with suppress(ProcessLookupError):
            os.killpg(group, number)


def _groups_below(pid: int) -> set[int]:
    """Returns the process groups of a process's descendants."""
    groups = set()
    with suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(ProcessLookupError):
                groups.add(os.getpgid(process.pid))
    return groups
