"""Turns of a loader under some setting, with an emulated step, in the script's own processes."""

import math
from dataclasses import asdict, dataclass, replace
from statistics import fmean, pstdev
from typing import NamedTuple

from loaderbench.profile.agent.mail import TURN
from loaderbench.profile.costs import usual_fetches
from loaderbench.profile.pace import Pace, Step
from loaderbench.profile.recording import Loader
from loaderbench.profile.script import Script
from loaderbench.schema.serial import Json

SHORTEST_TURN_S, LONGEST_TURN_S = 0.5, 2.5
TURN_ERROR = 0.1  # that the unevenness of the batches may leave in one turn
SHORT_EPOCH_S, LONG_EPOCH_S = 3, 30  # a turn is whole epochs below the first; above the second, starts may not count
SMALL_START = 0.03  # of an epoch
MOST_STEPS = 200
MANY_THREADS = 1.3  # the step's CPU time over that of its main thread
FEWEST_TIMEOUT_S = 30


@dataclass(frozen=True)
class Setting:
    workers: int
    persistent: bool
    prefetch: int
    pinned: bool
    one_thread: bool = False


class Turn(NamedTuple):
    epoch_s: float
    waiting: float


class Failed(Exception):
    """The Dataset raised an error under that setting."""


class Lost(Exception):
    """A process of the script has died or hung."""


class Emulation:
    numbers = 0  # of settings so far, of any loader

    def __init__(self, script: Script, loader: Loader, pace: Pace) -> None:
        self.script, self.loader, self.pace = script, loader, pace
        own = loader.settings
        self.own = Setting(own.workers, own.persistent, own.prefetch, own.pinned)
        self.known: dict[Setting, int] = {}
        self.kept = {self.own}
        self._warm: set[Setting] = set()
        self.is_whole = pace.knows_length and pace.epoch_s <= SHORT_EPOCH_S
        is_long = pace.epoch_s > LONG_EPOCH_S
        self.ignores_start = not pace.knows_length or (is_long and pace.start_s < SMALL_START * pace.epoch_s)
        steps = [step for step in pace.steps if step.spent][-MOST_STEPS:]
        spent = [step.spent for step in steps if step.spent]
        cpu, seconds = sum(each[0] for each in spent), sum(step.work or 0 for step in steps)
        has_threads = sum(each[1] for each in spent) > MANY_THREADS * cpu > 0.3 * seconds
        self.is_parallel = has_threads and not loader.epochs[-1].idle
        fitting = pace.work_s * len(steps) / seconds if seconds else 1
        self.steps = [[fitting * part for part in _parts(step)] for step in steps] or [[0.0, pace.work_s]]
        self.step_s, self.scale = fmean(map(sum, self.steps)), 1.0
        costs = [fetch.seconds for fetch in usual_fetches(loader)]
        batches = (pstdev(costs) / fmean(costs) / TURN_ERROR) ** 2
        self.turn_s = min(max(batches * (pace.wait_s + pace.work_s), SHORTEST_TURN_S), LONGEST_TURN_S)

    def calibrate(self) -> None:
        """So that under the script's own setting the emulated step takes what the real one took."""
        busy, idle = (fmean(part) for part in zip(*self.steps, strict=True))
        for _ in range(2 if self.is_parallel else 1):
            answer = self._ask(self.own, SHORTEST_TURN_S)[0]
            taken = [each for one in answer["passes"] for each in one["taken"]]
            if self.is_parallel:
                took = fmean(work - nominal for _, work, nominal in taken) + busy
                self.scale *= max(self.pace.work_s - idle, 0) / max(took, 1e-6)
        if copy_s := answer["copy_s"] / len(taken):  # the script's steps had that in them
            self.steps = [[on, max(off - copy_s, 0)] for on, off in self.steps]
            self.step_s = fmean(map(sum, self.steps))
        self._warm.add(self.own)

    def turn(self, setting: Setting) -> Turn:
        """The slowest rank's."""
        if setting not in self._warm and setting.workers and (setting.persistent or self.ignores_start):
            self._ask(setting, 0)
        self._warm.add(setting)
        turns = []
        for answer in self._ask(setting, self.turn_s):
            epochs = [self._epoch(each, max(setting.workers, 1)) for each in answer["passes"]]
            turns.append(Turn(fmean(each.epoch_s for each in epochs), fmean(each.waiting for each in epochs)))
        return max(turns)

    def keep_only(self, *settings: Setting) -> None:
        """The workers of all others end."""
        self.kept = set(settings)
        self._warm &= self.kept

    def read_through(self, setting: Setting, seconds: float) -> int:
        """One epoch with no step. Returns the number under which it is recorded."""
        self._ask(setting, 0, {"whole": True, "most": None, "steps": [[0, 0]], "timeout_s": seconds})
        return self.known[setting]

    def _epoch(self, one: Json, width: int) -> Turn:
        """Seconds for an epoch. A part of one is drawn out by whole rounds of a batch from each worker."""
        waits = [wait for wait, _, _ in one["taken"]]
        totals = [wait + work - nominal + self.step_s for wait, work, nominal in one["taken"]]

        def of_epoch(seconds: list[float]) -> float:
            if not one["is_cut_short"] or len(seconds) <= width:
                return one["end_s"] + sum(seconds)
            steady = fmean(seconds[width:])
            if self.ignores_start:
                return self.pace.batches * steady
            return one["end_s"] + sum(seconds) + (self.pace.batches - len(seconds)) * steady

        return Turn(of_epoch(totals), of_epoch(waits) / of_epoch(totals))

    def _ask(self, setting: Setting, seconds: float, changes: Json | None = None) -> list[Json]:
        if setting not in self.known:
            Emulation.numbers += 1
            self.known[setting] = Emulation.numbers
        self.kept.add(setting)
        own, pace = self.loader.settings, self.pace
        ends_itself = own.iterable or self.is_whole
        is_left_early = any(epoch.is_left and not epoch.is_whole for epoch in self.loader.epochs)
        timeout_s = FEWEST_TIMEOUT_S + 5 * pace.start_s + 20 * max(own.workers, 1) * (pace.wait_s + pace.work_s)
        request = {
            "do": TURN,
            "number": self.known[setting],
            "keep": [self.known[each] for each in self.kept if each in self.known],
            "setting": asdict(replace(setting, persistent=setting.persistent or self.ignores_start)),
            # Spawning imports the script again, which one that has no workers may not be ready for.
            "start_method": own.start_method if own.workers else "fork",
            "whole": self.is_whole,
            "most": round(pace.batches) if pace.knows_length and (is_left_early or not ends_itself) else None,
            "seen": len(self.loader.epochs[-1].batches),
            "steps": self.steps,
            "is_parallel": self.is_parallel,
            "scale": self.scale,
            "seconds": seconds,
            "timeout_s": timeout_s,
        } | (changes or {})
        requests = {
            epochs[0].pid: request | {"instances": [epoch.start.instance for epoch in epochs]}
            for epochs in self.loader.ranks.values()
        }
        if not (answers := self.script.ask(requests, 3 * timeout_s)):
            raise Lost
        for answer in answers:
            if "error" in answer or not all(each["taken"] for each in answer["passes"]):
                raise Failed(answer.get("error", "no batch"))
        return answers


def _parts(step: Step) -> tuple[float, float]:
    """Its seconds on the CPU and off it. Queueing for a core is neither: the emulated step will queue by itself."""
    assert step.spent
    work, (cpu, _, queued) = step.work or 0.0, step.spent
    return min(cpu, work), max(work - cpu - (0 if math.isnan(queued) else queued), 0.0)
