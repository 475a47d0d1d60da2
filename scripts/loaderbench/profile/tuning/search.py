"""Searching for better loader settings.

A hill climb tries one change at a time, and keeps those that seem to help. The first and the last improvement are then
timed again, to report their gains. A *turn* is one short run of one setting, and a *round* is one turn of each.
"""

import math
import time
from collections.abc import Iterator
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

from loaderbench.host.hardware import available_memory, usable_cores
from loaderbench.profile.agent.trial_messages import Setting
from loaderbench.profile.analysis import batch_costs
from loaderbench.profile.analysis.loaders import workers_of
from loaderbench.profile.analysis.recording import Recording
from loaderbench.profile.tuning import harmful_settings, suggestions
from loaderbench.profile.tuning.emulation import SMALL_START, Emulation, TrialFailed, Turn
from loaderbench.profile.tuning.results import Avoid, Fix
from loaderbench.profile.types import Limit, LoaderProfile
from loaderbench.report.statistics import CLOSE, Estimate, interval
from loaderbench.timing.ratios import estimate_ratio

NEGLIGIBLE_WAITING = 0.03  # the share of the loop's time below which nothing more is tried
CLIMBING_SHARE = 0.6  # of the time; the rest is for measuring
CLEAR_GAIN = 1.3  # a ratio for which one pair of turns is enough
NARROW_INTERVAL = 1.04  # timing may end once each gain's upper bound is within this factor of its estimate
FEWEST_ROUNDS = 3
MOST_ROUNDS = 12
MOST_BLOCKED_WORKERS = 32  # this many workers may be tried, even on few cores, if they mostly wait for storage
WORKER_MARGIN = 1.2  # over the number of workers that would just keep up
DEFAULT_PREFETCH = 2
LARGE_PREFETCH = 8
SMALLEST_WORKER_BYTES = 100_000_000
MOST_EMULATION_ERROR = 1.5  # the factor by which the emulated loop's speed may differ from the script's


class Change(NamedTuple):
    """A new value for one field of a Setting."""

    field: str
    value: Any

    def apply(self, setting: Setting) -> Setting:
        changed = setting._replace(**{self.field: self.value})
        if not changed.workers:
            return changed._replace(persistent=False, prefetch=DEFAULT_PREFETCH)
        return changed


class HarmfulSetting(Exception):
    """A setting breaks the Dataset, or changes its data."""


class Search:
    """The search for one loader. It writes what it finds into that loader's profile."""

    def __init__(self, emulation: Emulation, recording: Recording, profile: LoaderProfile, seconds: float) -> None:
        self.emulation = emulation
        self.recording = recording
        self.profile = profile
        self.loader = emulation.loader
        self.timing = emulation.timing
        self.original = emulation.original
        self.began = time.monotonic()
        self.seconds = seconds
        self.most_workers = self._workers_that_fit_in_memory()
        self.waiting_fractions = {self.original: self.timing.waiting_fraction}

    def run(self) -> None:
        try:
            self.emulation.calibrate()
            improvements = self._climb()
            if improvements:
                first_and_best = list(dict.fromkeys([improvements[0], improvements[-1]]))
                self._report(first_and_best, self._measure(first_and_best))
            self.profile.not_tried = ""
        except TrialFailed as error:
            self.profile.not_tried = f"the Dataset could not be read again ({error})"

    def _share_of_time_used(self) -> float:
        return (time.monotonic() - self.began) / self.seconds

    def _climb(self) -> list[Setting]:
        """Returns a series of settings. Each is the one before it, with one change that seemed to help."""
        improvements = []
        best = self.original
        tried: set[Change] = set()
        while self.waiting_fractions[best] > NEGLIGIBLE_WAITING:
            change = next((change for change in self._candidates(best) if change not in tried), None)
            if change is None:
                break
            if tried and self._share_of_time_used() > CLIMBING_SHARE:
                self.profile.notes.append("Not every change was tried in the time; a longer --budget tries more.")
                break
            tried.add(change)
            setting = change.apply(best)
            self.emulation.keep_only(best)
            description = suggestions.describe_change(self.loader, best, setting)
            try:
                if self._is_faster(setting, best):
                    improvements.append(setting)
                    best = setting
                else:
                    self.profile.no_gain.append(description)
            except HarmfulSetting as harm:
                self.profile.avoid.append(Avoid(description, str(harm)))
                if setting.workers > best.workers:  # where several workers do harm, a single one may still be fine
                    self.most_workers = max(best.workers, 1 if setting.workers > 1 else 0)
        return improvements

    def _candidates(self, best: Setting) -> Iterator[Change]:
        """Yields the changes that might improve on a setting, the likeliest first."""
        persists = best.persistent or self.loader.reuses_workers  # loaderkit may keep its workers unasked
        could_persist = best.workers and not persists and not self.emulation.ignores_start
        batch_s = fmean(fetch.seconds for fetch in batch_costs.typical_fetches(self.loader))
        if self.original.workers and not best.one_thread and batch_costs.has_busy_threads(self.loader):
            yield Change("one_thread", True)
        if could_persist and self.timing.start_s > SMALL_START * self.timing.epoch_s:
            yield Change("persistent", True)
        for count in self._worker_counts(best, batch_s):
            yield Change("workers", count)
        if could_persist:
            yield Change("persistent", True)
        if best.workers and best.prefetch < LARGE_PREFETCH:
            yield Change("prefetch", LARGE_PREFETCH)
        if self.profile.timed_on_gpu and not best.pinned:
            yield Change("pinned", True)
        is_handing_over_slower_than_making = batch_s < self.timing.wait_s
        if best.workers and best.workers == self.original.workers and is_handing_over_slower_than_making:
            yield Change("workers", 0)

    def _worker_counts(self, best: Setting, batch_s: float) -> Iterator[int]:
        """Yields the numbers of workers to try.

        These are enough to keep up with the loop, twice the current number, and one for each core if the script has
        more workers than cores.
        """
        usage = self.profile.workers
        cores = max(min(self.loader.settings.cores, usable_cores() // len(self.loader.ranks)), 1)
        is_blocked = usage is not None and usage.limit == Limit.STORAGE
        most = max(MOST_BLOCKED_WORKERS, cores) if is_blocked else 2 * cores
        most = min(most, self.most_workers)
        if self.timing.knows_length:
            most = min(most, math.ceil(self.timing.batches))

        queueing = usage.queueing if usage and usage.queueing else 0
        needed = math.ceil(WORKER_MARGIN * batch_s * (1 - queueing) / max(self.timing.work_s, 1e-6))
        enough = min(needed, most) if is_blocked else min(needed, most, cores)
        if enough > best.workers:
            yield enough
        doubled = min(max(2 * best.workers, 1), most)
        if doubled > best.workers:
            yield doubled
        if best.workers == self.original.workers and best.workers > cores and not is_blocked:
            yield cores

    def _workers_that_fit_in_memory(self) -> int:
        """Returns how many workers each rank can have, within half of the free memory."""
        private_bytes = 0
        batch_bytes = 0
        for worker in workers_of(self.loader.epochs):
            for reading in worker.memory:
                batch_bytes = max(batch_bytes, reading.batch_bytes)
                if reading.shared is not None:
                    private_bytes = max(private_bytes, reading.anonymous - reading.shared)
        worker_bytes = max(private_bytes + LARGE_PREFETCH * batch_bytes, SMALLEST_WORKER_BYTES)
        return max(available_memory() // (2 * len(self.loader.ranks) * worker_bytes), 1)

    def _is_faster(self, setting: Setting, best: Setting) -> bool:
        """Compares two settings in one or two pairs of turns. Raises HarmfulSetting if the new one does harm."""
        if harm := harmful_settings.predicted_harm(self.loader, setting):
            raise HarmfulSetting(harm)
        try:
            turn = self.emulation.turn(setting)
        except TrialFailed as error:
            raise HarmfulSetting(f"it fails with {error}") from None
        self.recording.read()
        trial_epochs = self.recording.epochs(trial=self.emulation.trial_numbers[setting])
        if harm := harmful_settings.observed_harm(self.loader, trial_epochs):
            raise HarmfulSetting(harm)

        gains = [self.emulation.turn(best).epoch_s / turn.epoch_s]
        clear_loss = 2 / (1 + CLEAR_GAIN)
        if clear_loss < gains[0] < CLEAR_GAIN:
            best_turn = self.emulation.turn(best)
            turn = self.emulation.turn(setting)
            gains.append(best_turn.epoch_s / turn.epoch_s)
        self.waiting_fractions[setting] = turn.waiting_fraction
        return geometric_mean(gains) > CLOSE

    def _measure(self, settings: list[Setting]) -> dict[Setting, list[Turn]]:
        """Times the settings afresh, interleaved with the script's own setting.

        The climb's turns are not reused: the settings were chosen for doing well in them, so they would overstate the
        gain.
        """
        turns: dict[Setting, list[Turn]] = {setting: [] for setting in (self.original, *settings)}
        order = list(turns)
        self.emulation.keep_only(*order)
        for rounds in range(1, MOST_ROUNDS + 1):
            for setting in order:
                turns[setting].append(self.emulation.turn(setting))
            order.reverse()
            gains = [_gain(turns[self.original], turns[setting]) for setting in settings]
            are_precise = all(gain.high < NARROW_INTERVAL * gain.value for gain in gains)
            if rounds >= FEWEST_ROUNDS and (are_precise or self._share_of_time_used() > 1):
                break
        return turns

    def _report(self, settings: list[Setting], turns: dict[Setting, list[Turn]]) -> None:
        """Adds each setting to the profile's fixes, if it clearly gains over the original and over the last fix."""
        timing = self.timing
        epoch_without_waiting_s = timing.batches * min(self.emulation.step_s, timing.work_s)
        highest_gain = timing.epoch_s / max(epoch_without_waiting_s, 1e-9)
        last_fix = self.original
        for setting in settings:
            gain = _gain(turns[self.original], turns[setting])
            fix = Fix(
                change=suggestions.describe_change(self.loader, self.original, setting),
                gain=min(gain.value, highest_gain),
                gain_low=min(gain.low, highest_gain),
                gain_high=min(gain.high, highest_gain),
                line=suggestions.line_to_change(self.loader),
                waiting_fraction=fmean(turn.waiting_fraction for turn in turns[setting]),
            )
            extra_gain = _gain(turns[last_fix], turns[setting])
            beats_original = fix.gain_low > 1 and fix.gain >= CLOSE
            beats_last_fix = extra_gain.value >= CLOSE and (extra_gain.low > 1 or extra_gain.value > CLEAR_GAIN)
            if beats_original and beats_last_fix:
                self.profile.fixes.insert(0, fix)
                self.profile.notes += suggestions.cautions(self.loader, self.original, setting)
                last_fix = setting
            else:
                self.profile.no_gain.append(suggestions.describe_change(self.loader, last_fix, setting))

        speed = timing.epoch_s / geometric_mean(turn.epoch_s for turn in turns[self.original])
        if self.profile.fixes and not 1 / MOST_EMULATION_ERROR < speed < MOST_EMULATION_ERROR:
            note = f"Unchanged, the emulated loop ran at {speed:.2f}× the script's speed, so the gains may be off."
            self.profile.notes.append(note)


def _gain(before: list[Turn], after: list[Turn]) -> Estimate:
    """Returns how many times as fast the second setting is, from paired turns."""
    log_ratios = [math.log(old.epoch_s / new.epoch_s) for old, new in zip(before, after, strict=True)]
    return interval(estimate_ratio([log_ratios]))
