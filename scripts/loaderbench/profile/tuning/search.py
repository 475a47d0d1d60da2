"""Searching for better loader settings.

A hill climb tries one change at a time, and keeps those that seem to help and leave the batches as they are. The best
setting and some on the way to it are then timed again, to report their gains. A *turn* is one short run of one setting,
and a *round* is one turn of each.
"""

import math
import time
from contextlib import suppress
from statistics import fmean, geometric_mean

from loaderbench.profile.agent.events.loader_events import EpochStart
from loaderbench.profile.agent.tuning.trial_messages import Comparison, Setting
from loaderbench.profile.analysis.recording import Recording
from loaderbench.profile.checks.outcomes import relative_place
from loaderbench.profile.cure.controls import find_controls
from loaderbench.profile.tuning import harmful_settings, suggestions
from loaderbench.profile.tuning.candidates import Candidates, Change
from loaderbench.profile.tuning.emulation import Emulation, TrialFailed, Turn
from loaderbench.profile.tuning.loaderkit_trials import installer
from loaderbench.profile.tuning.results import Avoid, Batches, Fix
from loaderbench.profile.types import LoaderProfile
from loaderbench.report.statistics import CLOSE, Estimate, interval
from loaderbench.timing.ratios import estimate_ratio

NEGLIGIBLE_WAITING = 0.03  # the share of the loop's time below which nothing more is tried
CLIMBING_SHARE = 0.6  # of the time; the rest is for measuring
ALWAYS_TRIED = ("loaderkit", "cache", "in_order")  # even when the time is up, as they often gain the most
CLEAR_GAIN = 1.3  # a ratio for which one pair of turns is enough
NARROW_INTERVAL = 1.04  # timing may end once each gain's upper bound is within this factor of its estimate
FEWEST_ROUNDS = 3
MOST_ROUNDS = 12
MOST_EMULATION_ERROR = 1.5  # the factor by which the emulated loop's speed may differ from the script's


class HarmfulSetting(Exception):
    """A setting breaks the Dataset, or changes its data."""


class NotComparable(Exception):
    """A setting runs other code on the data, and its batches can't be held against the original's."""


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
        self.controls = find_controls(self.loader, profile.timed_on_gpu)
        self.controls.is_shared |= _shares_its_line(self.loader.settings, recording)
        self.candidates = Candidates(emulation, self.controls, profile)
        self.turns = {self.original: Turn(self.timing.epoch_s, self.timing.waiting_fraction, self.timing.start_s)}
        self.comparisons: dict[Setting, Comparison] = {}

    def run(self) -> None:
        if self.controls.obstacle:
            self.profile.not_tried = self.controls.obstacle
            return
        try:
            self.emulation.calibrate()
            improvements = self._climb()
            if improvements:
                shown = self._settings_to_show(improvements)
                self._report(shown, self._measure(shown))
            self.profile.not_tried = ""
        except TrialFailed as error:
            self.profile.not_tried = f"the Dataset could not be read again ({error})"

    def _share_of_time_used(self) -> float:
        return (time.monotonic() - self.began) / self.seconds

    def _describe(self, before: Setting, after: Setting) -> str:
        return suggestions.describe_change(self.loader, self.controls, suggestions.changed_fields(before, after))

    def _climb(self) -> list[Setting]:
        """Returns a series of settings. Each is the one before it, with one change that seemed to help."""
        improvements = []
        best = self.original
        tried: set[Change] = set()
        has_skipped = False
        while self.turns[best].waiting_fraction > NEGLIGIBLE_WAITING:
            untried = (change for change in self.candidates.after(best, self.turns[best]) if change not in tried)
            change = next(untried, None)
            if change is None:
                break
            may_be_skipped = bool(tried) and change.field not in ALWAYS_TRIED
            tried.add(change)
            if may_be_skipped and self._share_of_time_used() > CLIMBING_SHARE:
                has_skipped = True
                continue
            setting = self.candidates.apply(change, best)
            self.emulation.keep_only(best)
            if self._is_improvement(setting, best):
                improvements.append(setting)
                best = setting
        if has_skipped:
            self.profile.notes.append("Not every change was tried in the time; a longer --budget tries more.")
        return improvements

    def _settings_to_show(self, improvements: list[Setting]) -> list[Setting]:
        """Returns the settings to time again, the smallest change first. Each must then beat the one before it."""
        best = improvements[-1]
        # A cache takes memory, and another order costs repeatability, so the best without them is shown too.
        with_no_cost = [setting for setting in improvements if setting.in_order and not setting.cache]
        if not best.loaderkit:
            return list(dict.fromkeys([improvements[0], *with_no_cost[-1:], best]))

        # loaderkit must be installed, so it has to beat the same settings on torch's loader.
        on_torchs = best._replace(loaderkit=False, cache=None)
        with_loaderkit = [setting for setting in with_no_cost if setting.loaderkit]
        settings = dict.fromkeys([on_torchs._replace(in_order=True), *with_loaderkit[-1:], on_torchs, best])
        return [setting for setting in settings if setting != self.original and self._has_same_batches(setting)]

    def _has_same_batches(self, setting: Setting) -> bool:
        if setting not in self.comparisons:
            with suppress(HarmfulSetting):
                self._require_same_batches(setting)
        return setting in self.comparisons

    def _is_improvement(self, setting: Setting, best: Setting) -> bool:
        """Tries a setting. If it is no improvement on the best so far, the profile gets the reason."""
        description = self._describe(best, setting)
        try:
            if self._is_faster(setting, best):
                self._require_same_batches(setting)
                return True
            self.profile.no_gain.append(description)
            return False
        except NotComparable as reason:
            self.candidates.note_not_tried(description, f"its batches can't be compared with yours: {reason}")
        except HarmfulSetting as harm:
            self.profile.avoid.append(Avoid(description, str(harm)))
            if setting.workers > best.workers:  # where several workers do harm, a single one may still be fine
                self.candidates.most_workers = max(best.workers, 1 if setting.workers > 1 else 0)
        if setting.loaderkit and not best.loaderkit:
            self.candidates.may_use_loaderkit = False
        return False

    def _require_same_batches(self, setting: Setting) -> None:
        """Raises an error unless the setting gives the original's batches.

        If that can't be told, torch's own settings pass, with a note: they run the same code on the data.
        """
        comparison = self.emulation.compare(setting)
        if comparison.difference:
            raise HarmfulSetting(f"its batches are not those of your loader: {comparison.difference}")
        if comparison.why_not_compared and (setting.loaderkit or setting.cache):
            raise NotComparable(comparison.why_not_compared)
        self.comparisons[setting] = comparison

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
        self.turns[setting] = turn
        return geometric_mean(gains) > CLOSE

    def _measure(self, settings: list[Setting]) -> dict[Setting, list[Turn]]:
        """Times the settings afresh, interleaved with the script's own setting.

        The climb's turns are not reused: the settings were chosen for doing well in them, so they would overstate the
        gain.
        """
        turns: dict[Setting, list[Turn]] = {setting: [] for setting in (self.original, *settings)}
        order = list(turns)
        self.emulation.keep_only(*order)
        self.emulation.pad_the_step()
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
        emulated_epoch_s = geometric_mean(turn.epoch_s for turn in turns[self.original])
        speed = timing.epoch_s / emulated_epoch_s
        if speed >= MOST_EMULATION_ERROR:
            turns = _with_longer_epochs(turns, timing.epoch_s - emulated_epoch_s)
        last_fix = self.original
        for position, setting in enumerate(settings):
            gain = _gain(turns[self.original], turns[setting])
            survey = self.candidates.survey if setting.loaderkit else None
            fix = Fix(
                change=self._describe(self.original, setting),
                gain=min(gain.value, highest_gain),
                gain_low=min(gain.low, highest_gain),
                gain_high=min(gain.high, highest_gain),
                line=relative_place(self.controls.line),
                waiting_fraction=fmean(turn.waiting_fraction for turn in turns[setting]),
                batches=_verdict(self.comparisons[setting]),
                settings=suggestions.changed_fields(self.original, setting),
                install_with=installer(survey) if survey else None,
            )
            rivals = [last_fix]
            if setting.loaderkit:
                rivals += [earlier for earlier in settings[:position] if not earlier.loaderkit]
            beats_original = fix.gain_low > 1 and fix.gain >= CLOSE
            if beats_original and all(_is_clear(_gain(turns[rival], turns[setting])) for rival in rivals):
                self.profile.fixes.insert(0, fix)
                self.profile.notes += suggestions.cautions(self.loader, self.controls, self.original, setting)
                if reason := self.comparisons[setting].why_not_compared:
                    self.profile.notes.append(f"The change's batches were not compared with yours, as {reason}.")
                last_fix = setting
            else:
                self.profile.no_gain.append(self._describe(last_fix, setting))

        if self.profile.fixes and not 1 / MOST_EMULATION_ERROR < speed < MOST_EMULATION_ERROR:
            effect = "The gains take the missing time to stay" if speed > 1 else "The gains may be off"
            note = f"Unchanged, the emulated loop ran at {speed:.2f}× the script's speed. {effect}; --verify can tell."
            self.profile.notes.append(note)
        elif self.profile.fixes and (self.emulation.is_parallel or self.emulation.padding_s):
            self.profile.notes.append(
                "Your step competes with the workers for cores. If the change ends that, it gains more than is said "
                "here; --verify can tell."
            )


def _with_longer_epochs(turns: dict[Setting, list[Turn]], seconds: float) -> dict[Setting, list[Turn]]:
    """Adds a time that the script took, and the trials did not, to every epoch. No change was seen to save it."""
    longer = {}
    for setting, its_turns in turns.items():
        longer[setting] = [turn._replace(epoch_s=turn.epoch_s + seconds) for turn in its_turns]
    return longer


def _shares_its_line(start: EpochStart, recording: Recording) -> bool:
    """Returns whether the line that built a loader was seen to build one for another use."""
    from_that_line = [other for other in recording.all(EpochStart) if other.site == start.site and not other.trial]
    return any(other.stack != start.stack or other.dataset != start.dataset for other in from_that_line)


def _is_clear(gain: Estimate) -> bool:
    return gain.value >= CLOSE and (gain.low > 1 or gain.value > CLEAR_GAIN)


def _verdict(comparison: Comparison) -> Batches:
    if comparison.why_not_compared:
        return Batches.NOT_COMPARED
    return Batches.SAME if comparison.is_exact else Batches.CLOSE


def _gain(before: list[Turn], after: list[Turn]) -> Estimate:
    """Returns how many times as fast the second setting is, from paired turns."""
    log_ratios = [math.log(old.epoch_s / new.epoch_s) for old, new in zip(before, after, strict=True)]
    return interval(estimate_ratio([log_ratios]))
