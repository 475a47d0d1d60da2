"""Recording what one worker does in one epoch: how long each batch takes to make, and what goes into it.

In a *closely watched* epoch, which is one of a loader's first, the watcher also records the samples' indices and
fingerprints, and the use of random generators.
"""

from __future__ import annotations

import itertools
import math
import os
import random
from array import array
from time import monotonic
from typing import Any

import torch

from .. import event_log
from ..advice import image_work
from ..delivery import fingerprints, inherited_files, random_generators, read_positions
from ..event_log import never_raises
from ..events.loader_events import (
    COLLATING,
    FILE,
    INPUT,
    NO_FILE,
    REST,
    BatchBytes,
    Fetch,
    FetcherStart,
    RandomDraw,
    SharedFileRead,
)
from ..loop.loader_settings import rank_and_world
from ..timing import stage_timing
from ..timing.line_ends import LineEnds
from ..timing.stack_sampler import SampledBatch, begin_quickly
from ..timing.stage_clock import WATCHING, clock
from ..values import separate_draws
from . import transfer_timing
from .worker_memory import MemoryGauge

ALLOWED_OVERHEAD = 0.001  # the share of the time for timing stages, and the same again for taking fingerprints
SWITCH_COST_S = 2.5e-6  # of one change of stage
PATCHING_COST_S = 100e-6  # of putting the timed functions in place for one batch
# A first timed batch is costly in a short epoch. So only this share of the later epochs times its first one.
SHARE_OF_LATER_EPOCHS = 0.25
UNTIMED_BATCHES = 50
FIRST_BATCHES = 2  # of a fetcher, in which random generators are examined
# A closely watched epoch takes this many fingerprints whatever that costs, and more while it stays cheap.
FEWEST_FINGERPRINTS_OF_A_STREAM = 2048
FEWEST_FINGERPRINTS_WITH_INDICES = 128
FREE_FINGERPRINTING_S = 0.01  # fingerprinting may take this long on top of ALLOWED_OVERHEAD
QUICKEST_TIMED_SAMPLE_S = 50e-6  # if samples are quicker on average, timing each would cost too much

_fetcher_numbers = itertools.count(1)
_random = random.Random()  # the script's own generator must not move
os.register_at_fork(after_in_child=lambda: _random.seed(os.getpid()))


class ProcessState:
    """What outlasts an epoch in a persistent worker."""

    def __init__(self) -> None:
        self.asks_worker = False
        self.has_thread_workers = False  # they set the global that torch keeps for a worker process
        self.memory = MemoryGauge()


class FetchWatcher:
    """Watches one worker in one epoch. It records every batch, and times the stages of as many as it can afford."""

    def __init__(
        self, collate_fn: Any, is_batched: bool, worker: Any, process: ProcessState, watches_closely: bool
    ) -> None:
        self.collate_fn = collate_fn
        self.is_batched = is_batched
        self.number = next(_fetcher_numbers)
        self.worker = worker  # torch's WorkerInfo, or None in the loop's own process
        self.process = process
        self.created = monotonic()
        self.watches_closely = watches_closely
        if self.watches_closely:
            begin_quickly()
        self.batches = 0
        self.asks_worker = False
        self.generators: list[random_generators.FoundGenerator] = []
        self.line_ends = LineEnds(tries_tracing=self.watches_closely and (not self.worker or self.worker.id == 0))
        self.can_time_samples = False
        self.total_samples = 0
        self.total_s = 0.0

        # Which batches are timed, and which of those have fingerprints taken.
        is_left_out = not self.watches_closely and _random.random() > SHARE_OF_LATER_EPOCHS
        self.next_timed_batch = UNTIMED_BATCHES if is_left_out else 0
        self.weight = 1.0
        self.takes_fingerprints = self.watches_closely
        self.fingerprinted_samples = 0
        self.fingerprinting_s = 0.0
        self.has_file_per_sample = False

        # The batch that is being made.
        self.samples = 0
        self.is_timed = False
        self.is_collating = False
        self.fingerprints: Any = None
        self.file_positions: dict[int, int] | None = None
        self.sample_times: array[float] | None = None
        worker_number = self.worker.id if self.worker else 0
        event_log.write(FetcherStart(self.number, self.created, worker_number, cores=list(os.sched_getaffinity(0))))

    @property
    def times_samples(self) -> bool:
        return self.can_time_samples and self.total_s >= QUICKEST_TIMED_SAMPLE_S * self.total_samples

    @never_raises
    def start_timing(self, fetcher: Any) -> None:
        self._record_draws(self.batches - 1)
        self.fingerprints = None
        self.file_positions = None
        if self.watches_closely and self.batches == 1 and not self.worker:
            self.file_positions = read_positions.snapshot()
        if self.batches <= FIRST_BATCHES:  # a Dataset may import a library, or make a generator, at its first use
            stage_timing.find_functions()
            roots = {
                "dataset": fetcher.dataset,
                "collate_fn": self.collate_fn,
                "iterator": getattr(fetcher, "dataset_iter", None),
            }
            if self.watches_closely:
                self.generators = random_generators.find(roots) or []
        if self.batches == 1:
            separate_draws.remaining = separate_draws.MOST_CALLS if self.watches_closely else 0
        self.clocks_at_start = event_log.cpu_clocks()
        clock.start(fingerprints_inputs=self.takes_fingerprints and not self.has_file_per_sample)
        self.is_timed = True

    def stop_timing(self) -> None:
        if self.is_timed:
            self.is_timed = False
            clock.stop()

    def collate(self, samples: Any) -> Any:
        """Stands in for the loader's `collate_fn`, which is where the single samples can be seen."""
        outer_stage = clock.switch(WATCHING) if self.is_timed else WATCHING
        is_list = self.is_batched and type(samples) is list
        if is_list:
            self.samples = len(samples)
        else:
            self.samples = fingerprints.count_rows(samples) or 1
        if self.is_timed:
            if self.collate_fn is torch.utils.data.default_collate and is_list:  # which fails if /dev/shm is full
                self._record_batch_bytes(samples[:1], len(samples))
            if self.takes_fingerprints and is_list:
                self.fingerprints = fingerprints.of_samples(samples)
            elif self.takes_fingerprints:
                self.fingerprints = fingerprints.of_rows(samples, self.samples)
            clock.switch(COLLATING)
        self.is_collating = True
        try:
            return self.collate_fn(samples)
        finally:
            self.is_collating = False
            if self.is_timed:
                clock.switch(outer_stage)

    @never_raises
    def _record_batch_bytes(self, tensors: Any, copies: int) -> None:
        if self.worker and self.watches_closely and self.batches == 1:
            event_log.write(BatchBytes(self.number, copies * fingerprints.tensor_bytes(tensors)))

    @never_raises
    def end_batch(self, began: float, seconds: float, index: Any, batch: Any, sampled: SampledBatch) -> float:
        """Records the batch, and returns how many of its seconds were the script's own work."""
        has_indices = type(index) is list and index[:1] != [None]  # an IterableDataset gets a list of None
        if has_indices:
            self.samples = len(index)
        self.total_samples += self.samples
        self.total_s += seconds
        integers = _as_integers(index) if self.watches_closely or self.sample_times else None
        event = Fetch(
            fetcher=self.number,
            began=began,
            seconds=seconds,
            samples=self.samples,
            sent_s=transfer_timing.sent.take(),
            asks_worker=self.asks_worker or self.process.asks_worker,
            indices=integers.tolist() if integers and self.watches_closely else None,
            lines=dict(sampled.seconds),
            sample_times=self.sample_times.tobytes() if self.sample_times else b"",
            sample_indices=integers.tobytes() if integers and self.sample_times else b"",
        )
        self.sample_times = None
        if self.is_timed:
            self.stop_timing()
            event = self._with_stages(event, has_indices)
            self._record_batch_bytes(batch, 1)
        event_log.write(event)
        if self.worker:
            self.process.memory.count_batch(batch, self.worker.id, self.watches_closely)
        return event.seconds

    def _with_stages(self, event: Fetch, has_indices: bool) -> Fetch:
        """Adds what is recorded only of a timed batch."""
        clocks = zip(event_log.cpu_clocks(), self.clocks_at_start)
        thread_cpu_s, process_cpu_s, queued_s = (now - before for now, before in clocks)
        agent_s = clock.seconds.pop(WATCHING, 0.0)
        for stage, seconds in list(clock.sampled_s.items()):  # these are right only on average over many batches
            clock.seconds[stage] += seconds
            clock.seconds[REST] -= seconds
        if self.fingerprints:
            self._add_origins(has_indices)
        event = event._replace(
            seconds=sum(clock.seconds.values()),
            cpu_s=thread_cpu_s - agent_s + sum(cpu_s for cpu_s, _ in clock.on_threads),
            process_cpu_s=process_cpu_s - agent_s,
            queued_s=queued_s + sum(waited_s for _, waited_s in clock.on_threads),
            weight=self.weight,
            stages=dict(clock.seconds),
            fingerprints=self.fingerprints,
            folder=_common_folder(clock.files) if clock.has_images else "",
        )
        is_a_first_batch = self.watches_closely and self.batches <= FIRST_BATCHES
        if clock.has_images or clock.composes:
            event = event._replace(image_work=image_work.of_batch(clock.composes, clock.files, is_a_first_batch))
        self._record_draws(self.batches)
        if is_a_first_batch:
            self._record_new_generators(has_indices)
        if is_a_first_batch and self.worker:
            inherited_files.record_reads(self.number, self.worker.dataset)
        if self.file_positions:
            for name in read_positions.moved_since(self.file_positions) or ():
                event_log.write(SharedFileRead(self.number, name))
        timing_s = clock.switches * SWITCH_COST_S + PATCHING_COST_S
        self._choose_next_timed_batch(agent_s, timing_s, has_indices)
        return event

    def _record_draws(self, batch: int) -> None:
        """Records which of the known generators were used, and forgets them."""
        for generator in self.generators:
            drawn = random_generators.drawn_since(generator)
            if drawn:
                event = RandomDraw(self.number, batch, generator.name, generator.place(), drawn.streams)
                event_log.write(event._replace(start=drawn.start, is_seeded=drawn.start is None))
        self.generators = []

    def _record_new_generators(self, has_indices: bool) -> None:
        """Records the generators that were made within the batch.

        If all generators of one kind got the same seed, its hash is their stream id, which is compared across workers.
        """
        for name, seeds in clock.seeds.items():
            has_one_seed = has_indices and len(seeds) > 1 and len(set(seeds)) == 1 and seeds[0] is not None
            streams = [hash(seeds[0])] if has_one_seed else []
            is_seeded = len(seeds) >= self.samples and None not in seeds
            event_log.write(RandomDraw(self.number, self.batches, name, place="", streams=streams, is_seeded=is_seeded))

    def _choose_next_timed_batch(self, agent_s: float, timing_s: float, has_indices: bool) -> None:
        """Decides whether to go on taking fingerprints, and which batch is timed next.

        Batches are skipped to stay within ALLOWED_OVERHEAD, and at random, so that no pattern in the data is missed.
        For the last batch, `agent_s` is the agent's clocked time, and `timing_s` is the estimated cost of the timing
        itself.
        """
        allowed_s = ALLOWED_OVERHEAD * (monotonic() - self.created)
        if self.takes_fingerprints:
            self.fingerprinted_samples += self.samples
            self.fingerprinting_s += agent_s + timing_s
            _, world = rank_and_world()
            # Several ranks need many fingerprints. Whether an index is the same sample on two ranks can be checked only
            # for indices that both have fingerprinted.
            fewest = FEWEST_FINGERPRINTS_WITH_INDICES if has_indices and world == 1 else FEWEST_FINGERPRINTS_OF_A_STREAM
            is_cheap = self.fingerprinting_s < FREE_FINGERPRINTING_S + allowed_s
            self.takes_fingerprints = self.fingerprinted_samples < fewest or is_cheap
        if self.takes_fingerprints or (self.watches_closely and self.batches < FIRST_BATCHES):
            self.weight = 1.0
        else:
            self.weight = max(timing_s * self.batches / allowed_s, 1.0)
        skipped = 0
        if self.weight > 1:  # a geometric distribution, as each batch is timed with the chance 1 / weight
            skipped = int(math.log(1 - _random.random()) / math.log(1 - 1 / self.weight))
        self.next_timed_batch = self.batches + 1 + skipped

    def _add_origins(self, has_indices: bool) -> None:
        """Adds fingerprints of what the samples were made from, which augmentation doesn't change."""
        files = [fingerprints.digest(os.fsencode(name)) for name in clock.files]
        inputs = clock.inputs
        if len(inputs) > self.samples:  # there are several views of each sample
            inputs = [fingerprint for fingerprint, _ in itertools.groupby(inputs)]
        for name, column in ((FILE, files), (INPUT, inputs)):
            if has_indices and column and len(column) % self.samples == 0:  # such as an image and its mask
                column = column[:: len(column) // self.samples]
            if column and None not in column:
                self.fingerprints[name] = column
        self.has_file_per_sample = self.samples > 1 and len(self.fingerprints.get(FILE, ())) == self.samples


def _as_integers(index: Any) -> array[int] | None:
    """Returns a batch's indices, or None for an IterableDataset and for keys that are not integers."""
    try:
        return array("q", index if isinstance(index, list) else [index])
    except (TypeError, OverflowError):
        return None


def _common_folder(files: list[Any]) -> str:
    folders = {os.path.dirname(os.fsdecode(name)) for name in files}
    if not folders:
        return NO_FILE
    return os.path.commonpath([os.path.abspath(folder) for folder in folders])
