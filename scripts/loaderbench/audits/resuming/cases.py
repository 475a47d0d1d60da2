"""Planning the audit of resuming: where a loader is stopped, and how it is resumed.

First one run reads on without stopping, and saves the loader's state at each stop. Then a new process resumes from each
state, and judging.py compares what the two delivered. Each of these runs is a *leg*, which stages/resume.py carries
out. This module runs in the supervising process, and doesn't import torch.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, zip_longest

from loaderbench.audits.resuming import judging
from loaderbench.audits.resuming.judging import Epoch, LaterStop
from loaderbench.errors import UserError
from loaderbench.results.records import read_record
from loaderbench.schema.cell import format_workers
from loaderbench.schema.jobs import ResumeJob
from loaderbench.schema.records import AuditResult
from loaderbench.schema.resuming import Batches, Case, Delivered, Leg, LegResult, ResumeResult, Stop, Verdict
from loaderbench.schema.serial import Json, from_json

FEWEST_STEPS = 4
TWICE = "twice in a row"  # the name of a second stop, one batch after resuming


def audit_resuming(job: ResumeJob, launch: Callable[[ResumeJob], Json]) -> ResumeResult:
    """Stops and resumes a loader in several places. `launch` runs one leg's processes, and returns their result."""
    audit = read_record(job.audit, AuditResult).result
    if audit.status != "ok":
        return ResumeResult(reason="not checked, as the cell didn't pass its audit")
    # If the audit hasn't counted the batches, this is an estimate, and short batches may make the real number larger.
    steps = audit.batches or math.ceil((audit.delivered or 0) / job.cell.ranks / job.cell.batch_size)
    if steps < FEWEST_STEPS:
        reason = f"not checked, as that takes an epoch of {FEWEST_STEPS} batches on each rank"
        return ResumeResult(reason=reason, headline=reason)

    early = Stop("early", epoch=0, step=1)
    middle = Stop("in the middle", epoch=0, step=_middle_step(steps))
    last = Stop("on an epoch's last batch", epoch=0, step=steps, last=True)
    second_epoch = Stop("in the second epoch", epoch=1, step=min(3 * steps // 4, steps - 2))
    stops = [early, middle, last, second_epoch]
    trial = Trial(job, launch, expected=audit.expected or 0)
    if not audit.has_state:
        return trial.resume_by_skipping(second_epoch)

    trial.run_unstopped(epochs=[0, 1, 2], stops=stops)
    harm = trial.harm_of_saving(audit)
    if harm:
        return _summarise([harm], growth="not known")
    cases_by_stop = {stop: trial.resume(stop) for stop in stops}
    growth = trial.growth(cases_by_stop[early][0], later={stop: cases_by_stop[stop][0] for stop in stops[1:]})
    cases = [*chain.from_iterable(cases_by_stop.values()), *trial.resume_elsewhere(second_epoch)]
    return _summarise(cases, growth)


def _middle_step(steps: int) -> int:
    """Returns a step near the middle of an epoch, odd if possible, so that one of two workers is a batch ahead."""
    if steps <= FEWEST_STEPS:
        return 2
    middle = (steps - 1) // 2
    return middle if middle % 2 == 1 else middle + 1


def _summarise(cases: list[Case], growth: str) -> ResumeResult:
    worst = judging.worst(cases)
    headline = str(worst.verdict)
    if worst.verdict != Verdict.EXACT:
        headline += f", stopped {worst.name}"
    if worst.verdict == Verdict.LOSSY:
        headline += f": {worst.lost:,} lost, {worst.repeated:,} repeated"
    waits = [case.first_batch_s for case in cases if case.first_batch_s is not None]
    longest_wait = max(waits, default=None)
    return ResumeResult(
        verdict=worst.verdict, worst=worst, cases=cases, seconds=longest_wait, growth=growth, headline=headline
    )


@dataclass
class Trial:
    """The run that wasn't stopped, and the ways of going on from its stops."""

    job: ResumeJob
    launch: Callable[[ResumeJob], Json]
    expected: int  # samples in an epoch
    unstopped: list[Delivered] = field(default_factory=list)  # by rank

    def run_unstopped(self, epochs: list[int], stops: list[Stop]) -> None:
        """Reads these epochs and saves the state at each stop, as a training does until it is killed."""
        self.unstopped = self._run_leg(self.job, Leg(epochs, stops))
        for rank in self.unstopped:
            if rank.error or len(rank.saved) < len(stops):
                raise UserError(f"the run that wasn't stopped {rank.error or 'had fewer batches than its audit'}")

    def harm_of_saving(self, audit: AuditResult) -> Case | None:
        """Returns a failed case if merely saving the state loses or repeats samples, and otherwise None.

        Comparing the runs would miss that, as the run that wasn't stopped saves states too.
        """
        allowed = audit.unused_documents or 0
        if audit.missing or audit.duplicates:  # its ranks even out by less than a global batch
            allowed += self.job.cell.ranks * self.job.cell.batch_size - 1
        for number in range(2):
            miscount = judging.miscount([rank.epochs[number] for rank in self.unstopped], self.expected)
            if miscount.total > allowed:
                return Case(
                    name="only to take its state",
                    verdict=Verdict.LOSSY,
                    lost=miscount.lost,
                    repeated=miscount.repeated,
                    epoch=number,
                )
        return None

    def resume(self, stop: Stop) -> list[Case]:
        """Goes on from a stop.

        In the second epoch it stops again one batch later, when some workers have delivered nothing yet.
        """
        names = [stop.name, TWICE] if stop.epoch > 0 else [stop.name]
        return self._resume_in_a_row(stop, names, self.job, judging.judge)

    def resume_elsewhere(self, stop: Stop) -> list[Case]:
        """Resumes from a stop with other numbers of workers and ranks. The first change is resumed twice in a row."""
        cases = []
        for number, (change, job) in enumerate(_changed_jobs(self.job)):
            names = [f"to go on with {change}"]
            if number == 0:
                names.append(f"{TWICE}, going on with {change}")
            judge = partial(judging.judge_elsewhere, batch_size=job.cell.batch_size)
            for case in self._resume_in_a_row(stop, names, job, judge):
                refused = case.raised and case.first_batch_s is None  # a refusal loses nothing
                cases.append(replace(case, verdict=Verdict.UNSUPPORTED, lost=0, repeated=0) if refused else case)
        return cases

    def resume_by_skipping(self, stop: Stop) -> ResumeResult:
        """Resumes a loader that has no state as users do: restarts the epoch, and discards the batches already seen."""
        self.run_unstopped(epochs=[0, 1], stops=[stop])
        after = self._run_leg(self.job, Leg([stop.epoch], skip=stop.step))
        case = judging.judge("by skipping", self._wanted(stop)[:1], self._before(stop), _by_epoch(after), self.expected)
        self._add_details(case, stop, after)
        headline = f"unsupported; skipping {stop.step:,} batches is {case.verdict}"
        if case.first_batch_s:
            headline += f", and takes {case.first_batch_s:.1f} s"
        return ResumeResult(
            verdict=Verdict.UNSUPPORTED, cases=[case], seconds=case.first_batch_s, growth="grows", headline=headline
        )

    def growth(self, early: Case, later: dict[Stop, Case]) -> str:
        """Returns whether resuming takes longer from the later stops than from the early one."""
        timed = []
        for stop, case in later.items():
            if case.first_batch_s:
                reached_s = max(rank.saved[stop.name].reached_s for rank in self.unstopped)
                timed.append(LaterStop(case.first_batch_s, reached_s))
        if not early.first_batch_s or not timed:
            return "not known"
        return judging.growth(early.first_batch_s, timed)

    def _resume_in_a_row(self, stop: Stop, names: list[str], job: ResumeJob, judge: Callable[..., Case]) -> list[Case]:
        """Returns a case for each name. The first goes on from the stop, and each other from one batch further."""
        states = _states_for(job, self.unstopped, stop.name)
        before = self._before(stop)
        cases = []
        for number, name in enumerate(names):
            leg = Leg(epochs=[stop.epoch, stop.epoch + 1], stops=[Stop(TWICE, stop.epoch, step=1)], states=states)
            after = self._run_leg(job, leg)
            case = judge(name, self._wanted(stop), before, _by_epoch(after), self.expected)
            self._add_details(case, stop, after)
            case.step += number
            cases.append(case)
            if not all(TWICE in rank.saved for rank in after):
                break
            states = _states_for(job, after, TWICE)
            first_batches = [rank.epochs[0][:1] for rank in after]
            before = [done + first for done, first in zip_longest(before, first_batches, fillvalue=Batches())]
        return cases

    def _run_leg(self, job: ResumeJob, leg: Leg) -> list[Delivered]:
        result = self.launch(replace(job, leg=leg))
        if result["status"] != "ok":
            raise UserError(result["reason"])
        return from_json(LegResult, result).ranks

    def _wanted(self, stop: Stop) -> list[Epoch]:
        """Returns the stop's epoch and the next, as the run that wasn't stopped had them."""
        return _by_epoch(self.unstopped)[stop.epoch : stop.epoch + 2]

    def _before(self, stop: Stop) -> Epoch:
        """Returns what the stop's epoch had delivered by the stop."""
        return [rank.epochs[stop.epoch][: rank.saved[stop.name].step] for rank in self.unstopped]

    def _add_details(self, case: Case, stop: Stop, after: list[Delivered]) -> None:
        """Adds where the loader was stopped and how long it took to resume. If it raised, the case fails."""
        case.epoch = stop.epoch
        case.step = self.unstopped[0].saved[stop.name].step
        case.first_batch_s = max((rank.first_batch_s for rank in after if rank.first_batch_s), default=None)
        errors = [rank.error for rank in after if rank.error]
        if errors:
            case.verdict = Verdict.LOSSY
            case.remark = errors[0]
            case.raised = True


def _states_for(job: ResumeJob, ranks: list[Delivered], stop_name: str) -> list[str]:
    """Returns the state that each of the job's ranks goes on from.

    Many trainings save only the first rank's state, so where the library allows that, all ranks get that one.
    """
    if "rank" in job.with_other or len(ranks) != job.cell.ranks:
        return [ranks[0].saved[stop_name].state] * job.cell.ranks
    return [rank.saved[stop_name].state for rank in ranks]


def _by_epoch(ranks: list[Delivered]) -> list[Epoch]:
    return list(zip(*(rank.epochs for rank in ranks), strict=True))


def _changed_jobs(job: ResumeJob) -> Iterator[tuple[str, ResumeJob]]:
    """Yields a description and the job with another number of workers, and of ranks, if its library allows that.

    The changed job needs no more GPUs or nodes than the original. The global batch stays the same, as the libraries
    advise.
    """
    cell = job.cell
    if "workers" in job.with_other:
        workers = cell.workers - 1 if cell.workers > 1 else 2
        yield format_workers(workers), replace(job, cell=replace(cell, workers=workers))
    if "ranks" in job.with_other:
        ranks = 2 if cell.ranks == 1 else min(cell.ranks // 2, cell.ranks_per_node)
        batch_size = max(cell.batch_size * cell.ranks // ranks, 1)
        changed_cell = replace(cell, ranks=ranks, nodes=1, batch_size=batch_size)
        device = "cpu" if ranks > cell.ranks else job.device  # the job has no GPU for a second rank
        name = "1 rank" if ranks == 1 else f"{ranks} ranks"
        yield name, replace(job, cell=changed_cell, device=device)
