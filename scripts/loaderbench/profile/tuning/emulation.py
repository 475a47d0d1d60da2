"""Running a loader under a given setting, with an emulated step, in the script's own paused processes.

A *turn* is one short run of one setting, on all ranks at once. `agent/tuning/trials.py` is the other side.
"""

import itertools
import math
from statistics import fmean, median, pstdev
from typing import NamedTuple

from loaderbench.profile.agent.protocol import RUN_TRIAL
from loaderbench.profile.agent.tuning.trial_messages import (
    COMPARE,
    SURVEY,
    Comparison,
    Setting,
    Survey,
    TrialEpoch,
    TrialRequest,
    TrialStep,
)
from loaderbench.profile.analysis.batch_costs import typical_fetches
from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.analysis.loop_timing import LoopTiming, Step
from loaderbench.profile.supervision.script import Script
from loaderbench.profile.tuning.loaderkit_trials import lend_loaderkit
from loaderbench.profile.tuning.suggestions import is_rebuilt
from loaderbench.schema.serial import Json

SHORTEST_TURN_S = 0.5
LONGEST_TURN_S = 2.5
TURN_ERROR = 0.1  # the relative error that uneven batches may leave in one turn
SHORT_EPOCH_S = 3  # if an epoch takes no longer, a turn runs whole epochs
LONG_EPOCH_S = 30  # in a longer epoch, a start that takes under SMALL_START of it is ignored
SMALL_START = 0.03  # the wait for an epoch's first batch, as a share of the epoch
MOST_FILLING_SHARE = 0.34  # of a turn, that is left out of the steady speed while the workers fill their queue
MOST_STEPS = 200  # at most this many of the script's last steps are replayed
# A step is emulated with several threads if the process's CPU time is over this many times that of the loop's thread,
# and if that product is over MUCH_CPU of the step's time.
MANY_THREADS = 1.3
MUCH_CPU = 0.3  # a share of the step's time
MOST_STEP_ERROR = 0.15  # the share of the script's step that the emulated one may lack, before it is padded
SHORTEST_TIMEOUT_S = 30
LINGERING_S = 1  # for which loaderkit's workers wait for the next epoch
CACHED_PART_S = 3  # a cache is timed on the part of an epoch that the script reads in this time,
FEWEST_CACHED_ROUNDS = 8  # or on this many batches for each worker
# Two settings are compared on this many samples, in at least so many batches, as far as the time allows.
COMPARED_SAMPLES = 128
COMPARED_BATCHES = 4
FEWEST_COMPARED_BATCHES = 2
COMPARING_S = 1.5

_trial_numbers = itertools.count(1)  # one for each setting of each loader


class Turn(NamedTuple):
    """What one turn says of a whole epoch."""

    epoch_s: float
    waiting_fraction: float
    start_s: float  # the wait for its first batch


class RankResult(NamedTuple):
    epochs: list[TrialEpoch]
    copy_s: float  # spent on copying batches to the GPU
    release_s: float  # spent on freeing batches

    @property
    def steps(self) -> list[TrialStep]:
        return list(itertools.chain.from_iterable(epoch.steps for epoch in self.epochs))


class TrialFailed(Exception):
    """The Dataset raised an error under that setting."""


class ProcessLost(Exception):
    """A process of the script has died or hung."""


class Emulation:
    def __init__(self, script: Script, loader: Loader, timing: LoopTiming) -> None:
        self.script = script
        self.loader = loader
        self.timing = timing
        settings = loader.settings
        self.original = Setting(settings.workers, settings.persistent, settings.prefetch, settings.pinned)
        self.trial_numbers: dict[Setting, int] = {}
        self._kept = {self.original}  # the settings whose loaders stay alive between turns
        self._warm: set[Setting] = set()  # those that have had a turn

        self.is_endless = any(epoch.is_endless for epoch in loader.epochs)
        self.reads_on_thread = any(epoch.is_read_on_thread for epoch in loader.epochs)
        self.is_under_accelerate = "accelerate" in settings.libraries
        self.runs_whole_epochs = timing.knows_length and timing.epoch_s <= SHORT_EPOCH_S and not self.is_endless
        has_small_start = timing.epoch_s > LONG_EPOCH_S and timing.start_s < SMALL_START * timing.epoch_s
        self.ignores_start = has_small_start or self.is_endless or not timing.knows_length
        self.turn_s = _turn_length(loader, timing)

        steps_with_cpu_times = [step for step in timing.steps if step.cpu][-MOST_STEPS:]
        self.is_parallel = _use_many_threads(steps_with_cpu_times) and not loader.epochs[-1].gpu_idle
        self.steps = _steps_to_replay(steps_with_cpu_times, timing.work_s)
        self.cpu_scale = 1.0
        self.padding_s = 0.0  # is added to each step's time off the CPU
        self._release_s = 0.0  # of each of the script's steps, for freeing the batch before
        self._delays_s: list[float] = []  # by how much each step overran its time, under the script's own setting

    @property
    def step_s(self) -> float:
        """The mean time of an emulated step, if it doesn't queue for a core."""
        return fmean(map(sum, self.steps)) + self.padding_s

    def calibrate(self) -> None:
        """Adjusts the emulated step so that, under the script's own setting, it takes what the real step took."""
        result = self._run(self._request(self.original, SHORTEST_TURN_S))[0]
        count = len(result.steps)
        # The script's steps had these two in them. They depend on the setting, and each turn does them itself.
        copy_s = result.copy_s / count
        release_s = result.release_s / count
        self.steps = [[max(on_cpu_s - release_s, 0), max(off_cpu_s - copy_s, 0)] for on_cpu_s, off_cpu_s in self.steps]
        busy_s, idle_s = (fmean(part) for part in zip(*self.steps, strict=True))
        for _ in range(2 if self.is_parallel else 0):
            result = self._run(self._request(self.original, SHORTEST_TURN_S))[0]
            actual_busy_s = fmean(step.work_s - step.nominal_s for step in result.steps) + busy_s - copy_s
            wanted_busy_s = max(self.timing.work_s - release_s - copy_s - idle_s, 0)
            self.cpu_scale *= wanted_busy_s / max(actual_busy_s, 1e-6)
        self._warm.add(self.original)
        self._release_s = release_s
        self.turn(self.original)
        self.pad_the_step()

    def pad_the_step(self) -> None:
        """Lengthens the emulated step if, in the turns of the script's own setting so far, it was clearly too short.

        A real step may queue for a core far more, as when its threads wait for each other after every small operator.
        No trial can tell whether a change ends that delay, so it is taken to stay.
        """
        emulated_s = fmean(map(sum, self.steps)) + fmean(self._delays_s)
        missing_s = self.timing.work_s - self._release_s - emulated_s
        self.padding_s = missing_s if missing_s > MOST_STEP_ERROR * self.timing.work_s else 0.0

    def turn(self, setting: Setting) -> Turn:
        """Runs one turn, and returns the slowest rank's result."""
        keeps_workers = setting.workers and (setting.persistent or self.ignores_start)
        if (keeps_workers or setting.cache) and setting not in self._warm:
            self._run(self._request(setting, seconds=0))  # only to start the workers, or to fill the cache
        self._warm.add(setting)
        results = self._run(self._request(setting, self.turn_s))
        if setting == self.original:
            self._delays_s += [step.work_s - step.nominal_s for step in results[0].steps]
        by_rank = []
        for result in results:
            estimates = [self._estimate_epoch(epoch, setting) for epoch in result.epochs]
            epoch_s = fmean(estimate.epoch_s for estimate in estimates)
            waiting_fraction = fmean(estimate.waiting_fraction for estimate in estimates)
            by_rank.append(Turn(epoch_s, waiting_fraction, fmean(estimate.start_s for estimate in estimates)))
        return max(by_rank)

    def survey(self) -> Survey:
        """Asks what the env and the Dataset allow. From then on, the script's processes can import loaderkit."""
        question = {"do": SURVEY, "loaderkit_folder": str(lend_loaderkit(self.script.folder))}
        answers = self._ask(question, self._request(self.original, seconds=0))
        return Survey(*answers[0]["survey"])

    def compare(self, setting: Setting) -> Comparison:
        """Holds the setting's batches against the original's, and returns the worst result of any rank."""
        wanted = max(COMPARED_BATCHES, math.ceil(COMPARED_SAMPLES / (self.loader.settings.batch_size or 1)))
        batches = max(min(wanted, int(COMPARING_S / self.timing.period_s)), FEWEST_COMPARED_BATCHES)
        question = {"do": COMPARE, "original": self.original, "batches": batches}
        # Under a number of its own, its epochs are not taken for the setting's turns.
        request = self._request(setting, seconds=0)._replace(number=next(_trial_numbers))
        try:
            answers = self._ask(question, request)
        except TrialFailed as error:
            return Comparison(why_not_compared=f"comparing them fails with {error}")
        results = [Comparison(*answer["comparison"]) for answer in answers]
        return min(results, key=lambda result: (not result.difference, not result.why_not_compared, result.is_exact))

    def keep_only(self, *settings: Setting) -> None:
        """Lets the workers of all other settings end."""
        self._kept = set(settings)
        self._warm &= self._kept

    def read_one_epoch(self, setting: Setting, timeout_s: float) -> int:
        """Reads one epoch with no steps, and returns the trial number under which it is recorded."""
        request = self._request(setting, seconds=0)
        self._run(request._replace(whole_epochs=True, most_batches=None, steps=[[0, 0]], timeout_s=timeout_s))
        return request.number

    def _estimate_epoch(self, epoch: TrialEpoch, setting: Setting) -> Turn:
        """Extrapolates a part of an epoch from its batches after the first rounds; a round has one from each worker.

        Until the workers have filled their queue, they are busy when the loop asks, and are slow to hand a batch over.
        """
        round_size = max(setting.workers, 1)
        rounds = len(epoch.steps) // round_size
        filling_rounds = min(1 + setting.prefetch, int(MOST_FILLING_SHARE * rounds)) if setting.workers else 0
        first_steady = round_size * max(filling_rounds, 1)
        is_a_part = epoch.is_cut_short or self.ignores_start or setting.cache is not None
        # A start that is too small to measure is taken to stay as it is. It weighs more in a faster epoch.
        ignored_start_s = self.timing.start_s if self.timing.knows_length and not self.is_endless else 0.0

        def over_whole_epoch(seconds: list[float]) -> float:
            if not is_a_part or len(seconds) <= round_size:
                return epoch.end_s + sum(seconds)
            steady_s = fmean(seconds[first_steady:])
            if self.ignores_start:
                return ignored_start_s + self.timing.batches * steady_s
            return epoch.end_s + sum(seconds) + (self.timing.batches - len(seconds)) * steady_s

        mean_step_s = self.step_s  # each step counts as the mean one, so it doesn't matter which were replayed
        waiting_s = over_whole_epoch([step.wait_s for step in epoch.steps])
        epoch_s = over_whole_epoch([step.wait_s + step.work_s - step.nominal_s + mean_step_s for step in epoch.steps])
        return Turn(epoch_s, waiting_s / epoch_s, epoch.steps[0].wait_s + epoch.end_s)

    def _timeout_s(self) -> float:
        round_s = max(self.original.workers, 1) * self.timing.period_s
        return SHORTEST_TIMEOUT_S + 5 * self.timing.start_s + 20 * round_s

    def _request(self, setting: Setting, seconds: float) -> TrialRequest:
        if setting not in self.trial_numbers:
            self.trial_numbers[setting] = next(_trial_numbers)
        self._kept.add(setting)
        settings = self.loader.settings
        ends_by_itself = settings.iterable or self.runs_whole_epochs
        script_leaves_early = any(epoch.has_successor and not epoch.is_whole for epoch in self.loader.epochs)
        most_batches = None
        ends_with_the_cached_part = setting.cache is not None
        if self.timing.knows_length and (script_leaves_early or not ends_by_itself) and not ends_with_the_cached_part:
            most_batches = round(self.timing.batches)
        if self.is_endless and not settings.iterable:
            most_batches = None
        cached_batches = max(CACHED_PART_S / self.timing.period_s, FEWEST_CACHED_ROUNDS * max(setting.workers, 1))
        return TrialRequest(
            number=self.trial_numbers[setting],
            keep=[number for known, number in self.trial_numbers.items() if known in self._kept],
            instances=[],  # `_run` fills in each rank's own
            setting=setting._replace(persistent=setting.persistent or self.ignores_start),
            # Spawning imports the script again, which a script that has no workers may not be ready for.
            start_method=settings.start_method if settings.workers else "fork",
            restarts_workers=self._restarts_workers(setting),
            reads_on_thread=self.reads_on_thread,
            whole_epochs=self.runs_whole_epochs or ends_with_the_cached_part,
            cached_batches=round(min(cached_batches, self.timing.batches)),
            most_batches=most_batches,
            batches_seen=len(self.loader.epochs[-1].batches),
            steps=[[on_cpu_s, off_cpu_s + self.padding_s] for on_cpu_s, off_cpu_s in self.steps],
            is_parallel=self.is_parallel,
            cpu_scale=self.cpu_scale,
            seconds=seconds,
            timeout_s=self._timeout_s(),
        )

    def _restarts_workers(self, setting: Setting) -> bool:
        """Returns whether loaderkit's workers would not last from one epoch to the next, unless they are persistent."""
        if not setting.loaderkit:
            return self.loader.reuses_workers is False
        if self.is_under_accelerate or is_rebuilt(self.loader):  # Accelerate rebuilds the loader as a plain one
            return True
        pauses = []
        for earlier, later in itertools.pairwise(self.loader.epochs):
            pauses.append(later.start.began - earlier.end.got if earlier.end else math.inf)
        return not pauses or median(pauses) > LINGERING_S

    def _run(self, request: TrialRequest) -> list[RankResult]:
        return [_parse_answer(answer) for answer in self._ask({"do": RUN_TRIAL}, request)]

    def _ask(self, question: Json, request: TrialRequest) -> list[Json]:
        """Sends the question to every rank, and waits for their answers."""
        messages: dict[int, Json] = {}
        for epochs in self.loader.ranks.values():
            instances = [epoch.start.instance for epoch in epochs]
            messages[epochs[0].pid] = question | {"request": request._replace(instances=instances)}
        answers = self.script.ask(messages, 3 * self._timeout_s())
        if not answers:
            raise ProcessLost
        for answer in answers:
            if "error" in answer:
                raise TrialFailed(answer["error"])
        return answers


def _parse_answer(answer: Json) -> RankResult:
    epochs = []
    for steps, end_s, is_cut_short in answer["epochs"]:
        if not steps:
            raise TrialFailed("no batch")
        epochs.append(TrialEpoch([TrialStep(*step) for step in steps], end_s, is_cut_short))
    return RankResult(epochs, answer["copy_s"], answer["release_s"])


def _turn_length(loader: Loader, timing: LoopTiming) -> float:
    """Returns the seconds in which enough batches come for their unevenness to average out."""
    costs = [fetch.seconds for fetch in typical_fetches(loader)]
    batches = (pstdev(costs) / fmean(costs) / TURN_ERROR) ** 2
    return min(max(batches * timing.period_s, SHORTEST_TURN_S), LONGEST_TURN_S)


def _use_many_threads(steps: list[Step]) -> bool:
    thread_s = sum(step.cpu.thread_s for step in steps if step.cpu)
    process_s = sum(step.cpu.process_s for step in steps if step.cpu)
    work_s = sum(step.work_s or 0 for step in steps)
    return process_s > MANY_THREADS * thread_s > MUCH_CPU * work_s


def _steps_to_replay(measured: list[Step], mean_work_s: float) -> list[list[float]]:
    """Returns each step's seconds on the CPU and off it, scaled so that their mean is that of all the script's steps.

    `measured` are steps whose CPU times were read. Queueing for a core counts as neither, as the emulated step will
    queue by itself.
    """
    total_s = sum(step.work_s or 0 for step in measured)
    scale = mean_work_s * len(measured) / total_s if total_s else 1
    steps = []
    for step in measured:
        assert step.cpu
        work_s = step.work_s or 0.0
        queued_s = 0 if math.isnan(step.cpu.queued_s) else step.cpu.queued_s
        on_cpu_s = min(step.cpu.thread_s, work_s)
        off_cpu_s = max(work_s - step.cpu.thread_s - queued_s, 0.0)
        steps.append([scale * on_cpu_s, scale * off_cpu_s])
    return steps or [[0.0, mean_work_s]]
