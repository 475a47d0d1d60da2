"""What would help: a climb over the loader's settings, and then fresh turns that measure what it found."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean, geometric_mean

from loaderbench.host.hardware import available_memory, usable_cores
from loaderbench.profile import changes, costs, safety
from loaderbench.profile.emulation import SMALL_START, Emulation, Failed, Setting, Turn
from loaderbench.profile.recording import Recording
from loaderbench.profile.types import Avoid, Fix, Limit, LoaderProfile
from loaderbench.report.statistics import CLOSE, Estimate, interval
from loaderbench.timing.pairs import ratio_term

FED = 0.03  # of its time spent waiting, below which nothing more is tried
CLEAR = 1.3  # a ratio that one pair of turns is enough for
SHARP = 1.04  # an interval that needs no more turns
FEWEST_ROUNDS, MOST_ROUNDS = 3, 12
MOST_WORKERS = 32  # that only wait
FAITHFUL = 1.5  # how far the emulated loop's speed may be from the script's


class Harmful(Exception):
    """A setting breaks the Dataset, or changes its data."""


class Search:
    def __init__(self, emulation: Emulation, recording: Recording, profile: LoaderProfile, seconds: float) -> None:
        self.emulation, self.recording, self.profile = emulation, recording, profile
        self.loader, self.own = emulation.loader, emulation.own
        self.began, self.seconds = time.monotonic(), seconds
        self.most_workers = self._workers_that_fit()
        self.waiting = {self.own: emulation.pace.waiting}

    def run(self) -> None:
        """Fills in the profile's fixes."""
        try:
            self.emulation.calibrate()
            if path := self._climb():
                self._measure(list(dict.fromkeys([path[0], path[-1]])))
            self.profile.not_tried = ""
        except Failed as error:
            self.profile.not_tried = f"the Dataset could not be read again ({error})"

    def _share_gone(self) -> float:
        return (time.monotonic() - self.began) / self.seconds

    def _climb(self) -> list[Setting]:
        """Each setting is the one before it with one change that seemed to help."""
        path, tried = [self.own], set[tuple[str, object]]()
        while self.waiting[best := path[-1]] > FED:
            if not (move := next((move for move in self._moves(best) if move not in tried), None)):
                break
            if tried and self._share_gone() > 0.6:
                self.profile.notes.append("Not every change was tried in the time; a longer --budget tries more.")
                break
            tried.add(move)
            setting = replace(best, **dict([move]))  # type: ignore[arg-type]
            setting = setting if setting.workers else replace(setting, persistent=False, prefetch=2)
            self.emulation.keep_only(best)
            change = changes.describe(self.loader, best, setting)
            try:
                if self._helps(setting, best):
                    path.append(setting)
                else:
                    self.profile.no_gain.append(change)
            except Harmful as harm:
                self.profile.avoid.append(Avoid(change, str(harm)))
                if setting.workers > best.workers:  # one more may still do, where there is none
                    self.most_workers = max(best.workers, int(setting.workers > 1))
        return path[1:]

    def _moves(self, best: Setting) -> Iterator[tuple[str, object]]:
        """The likeliest first."""
        pace, workers = self.emulation.pace, self.profile.workers
        cores = max(min(self.loader.settings.cores, usable_cores() // len(self.loader.ranks)), 1)
        if self.own.workers and not best.one_thread and costs.has_busy_threads(self.loader):
            yield "one_thread", True
        starts_count = not self.emulation.ignores_start and pace.start_s > SMALL_START * pace.epoch_s
        if best.workers and not best.persistent and starts_count:
            yield "persistent", True
        batch_s = fmean(fetch.seconds for fetch in costs.usual_fetches(self.loader))
        needed = math.ceil(1.2 * batch_s * (1 - ((workers and workers.queueing) or 0)) / max(pace.work_s, 1e-6))
        is_blocked = workers and workers.limit == Limit.STORAGE
        most = min(max(MOST_WORKERS, cores) if is_blocked else 2 * cores, self.most_workers)
        most = min(most, math.ceil(pace.batches)) if pace.knows_length else most
        if best.workers < (enough := min(needed, most if is_blocked else min(cores, most))):
            yield "workers", enough
        if best.workers < (more := min(max(2 * best.workers, 1), most)):
            yield "workers", more
        if best.workers == self.own.workers > cores and not is_blocked:
            yield "workers", cores
        if best.workers and not best.persistent and not self.emulation.ignores_start:
            yield "persistent", True
        if best.workers and best.prefetch < 8:
            yield "prefetch", 8
        if self.profile.timed_on_gpu and not best.pinned:
            yield "pinned", True
        if best.workers == self.own.workers > 0 and batch_s < pace.wait_s:  # handing over costs more than making
            yield "workers", 0

    def _workers_that_fit(self) -> int:
        readings = [each for epoch in self.loader.epochs for share in epoch.shares for each in share.memory]
        own = [max(each.anonymous - each.shared, 0) for each in readings if each.shared is not None]
        size = max(own, default=0) + 8 * max((each.batch_bytes for each in readings), default=0)
        return max(available_memory() // (2 * len(self.loader.ranks) * max(size, 100_000_000)), 1)

    def _helps(self, setting: Setting, best: Setting) -> bool:
        if harm := safety.foreseen(self.loader, setting):
            raise Harmful(harm)
        try:
            turn = self.emulation.turn(setting)
        except Failed as error:
            raise Harmful(f"it fails with {error}") from None
        self.recording.read()
        if harm := safety.harm(self.loader, self.recording.epochs(self.emulation.known[setting])):
            raise Harmful(harm)
        ratios = [self.emulation.turn(best).epoch_s / turn.epoch_s]
        if 2 / (1 + CLEAR) < ratios[0] < CLEAR:
            ratios.append(self.emulation.turn(best).epoch_s / (turn := self.emulation.turn(setting)).epoch_s)
        self.waiting[setting] = turn.waiting
        return geometric_mean(ratios) > CLOSE

    def _measure(self, settings: list[Setting]) -> None:
        """In turns with the script's own setting. Those of the climb don't count, as luck has chosen among them."""
        turns: dict[Setting, list[Turn]] = {setting: [] for setting in (self.own, *settings)}
        self.emulation.keep_only(*turns)

        def gain(setting: Setting, over: Setting) -> Estimate:
            pairs = zip(turns[over], turns[setting], strict=True)
            return interval(ratio_term([[math.log(before.epoch_s / after.epoch_s) for before, after in pairs]]))

        for number in range(1, MOST_ROUNDS + 1):
            for setting in list(turns)[:: 1 if number % 2 else -1]:
                turns[setting].append(self.emulation.turn(setting))
            is_sharp = all((each := gain(setting, self.own)).high < SHARP * each.value for setting in settings)
            if number >= FEWEST_ROUNDS and (is_sharp or self._share_gone() > 1):
                break
        pace, shown = self.emulation.pace, self.own
        ceiling = pace.epoch_s / max(pace.batches * min(self.emulation.step_s, pace.work_s), 1e-9)
        for setting in settings:
            found, change = gain(setting, self.own), changes.describe(self.loader, self.own, setting)
            value, low, high = (min(each, ceiling) for each in found)
            further = gain(setting, shown)
            if low > 1 and min(value, further.value) >= CLOSE and (further.low > 1 or further.value > CLEAR):
                waiting = fmean(turn.waiting for turn in turns[setting])
                self.profile.fixes.insert(0, Fix(change, value, low, high, changes.line(self.loader), waiting))
                self.profile.notes += changes.cautions(self.loader, self.own, setting)
                shown = setting
            else:
                self.profile.no_gain.append(changes.describe(self.loader, shown, setting))
        ratio = pace.epoch_s / geometric_mean(turn.epoch_s for turn in turns[self.own])
        if self.profile.fixes and not 1 / FAITHFUL < ratio < FAITHFUL:
            note = f"Unchanged, the emulated loop ran at {ratio:.2f}× the script's speed, so the gains may be off."
            self.profile.notes.append(note)
