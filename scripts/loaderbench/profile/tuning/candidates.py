"""Choosing which change to try next."""

import math
from collections.abc import Iterator
from functools import cached_property
from statistics import fmean, pstdev
from typing import Any, NamedTuple

from loaderbench.host.hardware import available_memory, usable_cores
from loaderbench.profile.agent.tuning.trial_messages import Setting, Survey
from loaderbench.profile.analysis import batch_costs
from loaderbench.profile.analysis.loaders import TRAINING, workers_of
from loaderbench.profile.cure.controls import Controls
from loaderbench.profile.tuning.emulation import SMALL_START, Emulation, TrialFailed, Turn
from loaderbench.profile.tuning.loaderkit_trials import NoCache, cache_size
from loaderbench.profile.tuning.suggestions import LOADERKIT
from loaderbench.profile.types import Limit, LoaderProfile

MOST_BLOCKED_WORKERS = 32  # this many workers may be tried, even on few cores, if they mostly wait for storage
WORKER_MARGIN = 1.2  # over the number of workers that would just keep up
DEFAULT_PREFETCH = 2
LARGE_PREFETCH = 8
SMALLEST_WORKER_BYTES = 100_000_000
LARGE_START = 0.2  # the share of an epoch from which its start is the first thing to mend
UNEVEN_BATCHES = 0.3  # the deviation of batches' times over their mean, from which their order may hold the loop up
STALLING_BATCHES = 1.5  # the same, from which a few batches take most of the time, and a longer queue is tried early


class Change(NamedTuple):
    """A new value for one field of a Setting."""

    field: str
    value: Any


class Candidates:
    """The changes that the user could make to one loader. Why one can't be tried goes into the profile's notes."""

    def __init__(self, emulation: Emulation, controls: Controls, profile: LoaderProfile) -> None:
        self.emulation = emulation
        self.controls = controls
        self.profile = profile
        self.loader = emulation.loader
        self.timing = emulation.timing
        self.original = emulation.original
        self.costs = [fetch.seconds for fetch in batch_costs.typical_fetches(self.loader)]
        self.most_workers = self._workers_that_fit_in_memory()
        if controls.most_workers is not None:
            self.most_workers = min(self.most_workers, controls.most_workers)
        self.may_use_loaderkit = True

    def apply(self, change: Change, setting: Setting) -> Setting:
        changed = setting._replace(**{change.field: change.value})
        if changed.cache and "loaderkit" in self.controls.by_field:
            changed = changed._replace(loaderkit=True)
        if not changed.workers:
            return changed._replace(persistent=False, prefetch=DEFAULT_PREFETCH, in_order=True)
        return changed

    def after(self, best: Setting, turn: Turn) -> Iterator[Change]:
        """Yields the changes that might improve on a setting, the likeliest first. `turn` is how that setting did."""
        return (change for change in self._all_changes(best, turn) if change.field in self.controls.by_field)

    def _all_changes(self, best: Setting, turn: Turn) -> Iterator[Change]:
        persists = best.persistent or self.loader.reuses_workers  # loaderkit may keep its workers unasked
        could_persist = best.workers and not persists and not self.emulation.ignores_start
        batch_s = fmean(self.costs)
        if self.original.workers and not best.one_thread and batch_costs.has_busy_threads(self.loader):
            yield Change("one_thread", True)
        start_share = turn.start_s / turn.epoch_s
        # Persistent workers too must make a first batch before the epoch can begin.
        if could_persist and (turn.start_s - batch_s) / turn.epoch_s > LARGE_START:
            yield Change("persistent", True)
        could_prefetch = best.workers and best.prefetch < LARGE_PREFETCH
        if could_prefetch and self._unevenness >= STALLING_BATCHES:
            yield Change("prefetch", LARGE_PREFETCH)
        counts = list(self._worker_counts(best, batch_s))
        # Workers beyond the cores rarely gain, unless they wait for storage. Doing less work then comes first.
        likely_counts = [count for count in counts if count <= self._cores or self._is_blocked]
        for count in likely_counts:
            yield Change("workers", count)
        yield from self._loaderkit_changes(best)
        if could_persist and start_share > SMALL_START:
            yield Change("persistent", True)
        for count in counts:
            yield Change("workers", count)
        if could_persist:
            yield Change("persistent", True)
        if could_prefetch:
            yield Change("prefetch", LARGE_PREFETCH)
        if self.profile.timed_on_gpu and not best.pinned:
            yield Change("pinned", True)
        if best.workers > 1 and self._may_go_out_of_order():
            yield Change("in_order", False)
        is_handing_over_slower_than_making = batch_s < self.timing.wait_s
        could_drop_workers = best.workers and best.workers == self.original.workers and not self.controls.needs_workers
        if could_drop_workers and is_handing_over_slower_than_making:
            yield Change("workers", 0)

    def _loaderkit_changes(self, best: Setting) -> Iterator[Change]:
        if "cache" not in self.controls.by_field or not self.may_use_loaderkit:
            return
        if self.emulation.is_under_accelerate and not best.workers:  # only loaderkit's workers outlive `prepare`
            return
        if self.survey is None or self.survey.why_no_loaderkit:
            return
        yield Change("loaderkit", True)
        if self._cache_size:
            yield Change("cache", self._cache_size)

    @cached_property
    def survey(self) -> Survey | None:
        try:
            survey = self.emulation.survey()
        except TrialFailed as error:
            self.note_not_tried(LOADERKIT, f"looking at the Dataset fails with {error}")
            return None
        if survey.why_no_loaderkit:
            self.note_not_tried(LOADERKIT, survey.why_no_loaderkit)
        return survey

    @cached_property
    def _cache_size(self) -> str | None:
        if self.survey is None or not self.survey.decoded_bytes or self.loader.settings.has_cache:
            return None
        try:
            return cache_size(self.loader, self.timing, self.survey.decoded_bytes, self.controls.is_shared)
        except NoCache as reason:
            self.note_not_tried("loaderkit's cache", str(reason))
            return None

    def note_not_tried(self, change: str, reason: str) -> None:
        self.profile.notes.append(f"Not tried: {change}, as {reason}.")

    def _may_go_out_of_order(self) -> bool:
        """Returns whether `in_order=False` could gain, and would reach no loader whose order matters."""
        if self.loader.role != TRAINING or self.controls.is_shared or self.loader.settings.iterable:
            return False
        if "in_order" not in self.controls.by_field or self._unevenness < UNEVEN_BATCHES:
            return False
        return self.survey is not None and self.survey.has_in_order

    @property
    def _unevenness(self) -> float:
        return pstdev(self.costs) / fmean(self.costs)

    @property
    def _cores(self) -> int:
        return max(min(self.loader.settings.cores, usable_cores() // len(self.loader.ranks)), 1)

    @property
    def _is_blocked(self) -> bool:
        return self.profile.workers is not None and self.profile.workers.limit == Limit.STORAGE

    def _worker_counts(self, best: Setting, batch_s: float) -> Iterator[int]:
        """Yields the numbers of workers to try.

        These are enough to keep up with the loop, twice the current number, and one for each core if the script has
        more workers than cores.
        """
        usage = self.profile.workers
        cores = self._cores
        is_blocked = self._is_blocked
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
