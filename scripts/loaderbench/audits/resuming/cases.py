"""Where a loader is stopped, and the fresh processes that go on from there. This runs beside them, with no torch."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, zip_longest

from loaderbench.audits.resuming import judging
from loaderbench.audits.resuming.judging import Epoch
from loaderbench.errors import UserError
from loaderbench.results.records import read_record
from loaderbench.schema.cell import format_workers
from loaderbench.schema.jobs import ResumeJob
from loaderbench.schema.records import AuditResult
from loaderbench.schema.resuming import Batches, Case, Delivered, Leg, LegResult, ResumeResult, Stop, Verdict
from loaderbench.schema.serial import Json, from_json

FEWEST_STEPS = 4
TWICE = "twice in a row"


def audit_resuming(job: ResumeJob, launch: Callable[[ResumeJob], Json]) -> ResumeResult:
    """`launch` starts the job's processes, and returns their result."""
    audit = read_record(job.audit, AuditResult).result
    if audit.status != "ok":
        return ResumeResult(reason="not checked, as the cell didn't pass its audit")
    steps = math.ceil((audit.delivered or 0) / job.cell.ranks / job.cell.batch_size)  # short batches may add some
    steps = audit.batches or steps
    if steps < FEWEST_STEPS:
        reason = f"not checked, as that takes an epoch of {FEWEST_STEPS} batches on each rank"
        return ResumeResult(reason=reason, headline=reason)

    # An odd step leaves two workers unevenly far.
    early, middle = Stop("early", 0, 1), Stop("in the middle", 0, (steps - 1) // 2 | 1 if steps > 4 else 2)
    last = Stop("on an epoch's last batch", 0, steps, last=True)
    second = Stop("in the second epoch", 1, min(3 * steps // 4, steps - 2))
    trial = Trial(job, launch, audit.expected or 0, [])
    if not audit.has_state:
        return trial.skipping(second)
    trial.read_on([0, 1, 2], [early, middle, last, second])
    if harm := trial.harm_of_saving(audit):
        return _result([harm], "not known")
    cases = {stop: list(trial.resume(stop)) for stop in (early, middle, last, second)}
    growth = trial.growth(cases[early][0], {stop: cases[stop][0] for stop in (middle, last, second)})
    return _result([*chain(*cases.values()), *trial.elsewhere(second)], growth)


def _result(cases: list[Case], growth: str) -> ResumeResult:
    worst, waits = judging.worst(cases), [case.first_batch_s for case in cases if case.first_batch_s is not None]
    headline = str(worst.verdict) + f", stopped {worst.name}" * (worst.verdict != Verdict.EXACT)
    headline += f": {worst.lost:,} lost, {worst.repeated:,} repeated" * (worst.verdict == Verdict.LOSSY)
    seconds = max(waits, default=None)
    return ResumeResult(
        verdict=worst.verdict, worst=worst, cases=cases, seconds=seconds, growth=growth, headline=headline
    )


@dataclass
class Trial:
    job: ResumeJob
    launch: Callable[[ResumeJob], Json]
    expected: int  # samples in an epoch
    unstopped: list[Delivered]

    def read_on(self, epochs: list[int], stops: list[Stop]) -> None:
        """As a training does, which saves states and goes on until it is killed."""
        self.unstopped = self._run(self.job, Leg(epochs, stops))
        for rank in self.unstopped:
            if rank.error or len(rank.saved) < len(stops):
                raise UserError(f"the run that wasn't stopped {rank.error or 'had fewer batches than its audit'}")

    def harm_of_saving(self, audit: AuditResult) -> Case | None:
        """A loader that loses samples whenever its state is taken would agree with itself."""
        allowed = self.job.cell.ranks * self.job.cell.batch_size - 1 if audit.missing or audit.duplicates else 0
        allowed += audit.unused_documents or 0
        for number in range(2):
            if sum(found := judging.surplus(self._epoch(number), self.expected)) > allowed:
                return Case(name="only to take its state", verdict=Verdict.LOSSY, **found._asdict(), epoch=number)
        return None

    def resume(self, stop: Stop) -> Iterator[Case]:
        """And from the second epoch again, one batch on, when some workers have delivered nothing yet."""
        names = [stop.name, TWICE] if stop.epoch else [stop.name]
        return self._in_a_row(stop, names, self.job, judging.judge)

    def elsewhere(self, stop: Stop) -> Iterator[Case]:
        for number, (name, job) in enumerate(_other_shapes(self.job)):
            names = [f"to go on with {name}", f"{TWICE}, going on with {name}"][: 1 if number else 2]
            judge = partial(judging.judge_elsewhere, batch_size=job.cell.batch_size)
            for case in self._in_a_row(stop, names, job, judge):
                refused = case.raised and case.first_batch_s is None  # which loses nothing
                yield replace(case, verdict=Verdict.UNSUPPORTED, lost=0, repeated=0) if refused else case

    def _in_a_row(self, stop: Stop, names: list[str], job: ResumeJob, judge: Callable[..., Case]) -> Iterator[Case]:
        """A case for each name. The first goes on from the stop, and each other from one batch further."""
        states, before = self._states(self.unstopped, stop.name, job), list(self._before(stop))
        for number, name in enumerate(names):
            after = self._run(job, Leg([stop.epoch, stop.epoch + 1], [Stop(TWICE, stop.epoch, 1)], states))
            case = self._described(
                judge(name, self._wanted(stop), before, _by_epoch(after), self.expected), stop, after
            )
            yield replace(case, step=case.step + number)
            if not all(TWICE in rank.saved for rank in after):
                return
            states, firsts = self._states(after, TWICE, job), [rank.epochs[0][:1] for rank in after]
            before = [done + first for done, first in zip_longest(before, firsts, fillvalue=Batches())]

    def skipping(self, stop: Stop) -> ResumeResult:
        """What people do with no state: start that epoch again, and drop the batches that they have had."""
        self.read_on([0, 1], [stop])
        after = self._run(self.job, Leg([stop.epoch], skip=stop.step))
        case = judging.judge("by skipping", self._wanted(stop)[:1], self._before(stop), _by_epoch(after), self.expected)
        case = self._described(case, stop, after)
        headline = f"unsupported; skipping {stop.step:,} batches is {case.verdict}"
        headline += f", and takes {case.first_batch_s:.1f} s" if case.first_batch_s else ""
        return ResumeResult(
            verdict=Verdict.UNSUPPORTED, cases=[case], seconds=case.first_batch_s, growth="grows", headline=headline
        )

    def growth(self, early: Case, later: dict[Stop, Case]) -> str:
        pairs = [
            (case.first_batch_s, max(rank.saved[stop.name].reached_s for rank in self.unstopped))
            for stop, case in later.items()
            if case.first_batch_s
        ]
        return judging.growth(early.first_batch_s, pairs) if early.first_batch_s and pairs else "not known"

    def _run(self, job: ResumeJob, leg: Leg) -> list[Delivered]:
        result = self.launch(replace(job, leg=leg))
        if result["status"] != "ok":
            raise UserError(result["reason"])
        return from_json(LegResult, result).ranks

    def _states(self, ranks: list[Delivered], name: str, job: ResumeJob) -> list[str]:
        """Many trainings save only the first rank's, so where the library allows that, all get that one."""
        shared = "rank" in job.with_other or len(ranks) != job.cell.ranks
        return [ranks[0 if shared else rank].saved[name].state for rank in range(job.cell.ranks)]

    def _epoch(self, number: int) -> Epoch:
        return [rank.epochs[number] for rank in self.unstopped]

    def _wanted(self, stop: Stop) -> list[Epoch]:
        return _by_epoch(self.unstopped)[stop.epoch : stop.epoch + 2]

    def _before(self, stop: Stop) -> Epoch:
        return [rank.epochs[stop.epoch][: rank.saved[stop.name].step] for rank in self.unstopped]

    def _described(self, case: Case, stop: Stop, after: list[Delivered]) -> Case:
        waits, error = [rank.first_batch_s for rank in after], next((rank.error for rank in after if rank.error), "")
        case.epoch, case.step = stop.epoch, self.unstopped[0].saved[stop.name].step
        case.first_batch_s = max(filter(None, waits), default=None)
        return replace(case, verdict=Verdict.LOSSY, remark=error, raised=True) if error else case


def _by_epoch(ranks: list[Delivered]) -> list[Epoch]:
    return list(zip(*(rank.epochs for rank in ranks), strict=True))


def _other_shapes(job: ResumeJob) -> Iterator[tuple[str, ResumeJob]]:
    """Those that its library claims, within what the job has been given. The global batch stays, as they advise."""
    cell = job.cell
    if "workers" in job.with_other:
        workers = cell.workers - 1 if cell.workers > 1 else 2
        yield format_workers(workers), replace(job, cell=replace(cell, workers=workers))
    if "ranks" in job.with_other:
        ranks = 2 if cell.ranks == 1 else min(cell.ranks // 2, cell.ranks_per_node)
        other = replace(cell, ranks=ranks, nodes=1, batch_size=max(cell.batch_size * cell.ranks // ranks, 1))
        device = "cpu" if ranks > cell.ranks else job.device  # there is no GPU for a second
        yield f"{ranks} rank{'s' * (ranks > 1)}", replace(job, cell=other, device=device)
