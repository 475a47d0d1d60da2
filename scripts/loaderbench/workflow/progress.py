"""How far a study has got, from the starts and ends of its jobs."""

import time
from collections import Counter, defaultdict
from contextlib import suppress

from loaderbench.advise.budget import deadline_of
from loaderbench.errors import UserError
from loaderbench.report.outcomes import failure_of
from loaderbench.results.records import read_record
from loaderbench.schema.jobs import CellJob, Job, ReportJob, RoundJob
from loaderbench.schema.plan import Plan
from loaderbench.schema.records import Result
from loaderbench.workflow.due import likely_seconds
from loaderbench.workflow.telling import Progress, roughly, say

STAGES = {"download": "fetching", "weights": "fetching", "audit": "auditing", "resume": "auditing"}
STAGES |= {"measure": "timing", "ceiling": "timing", "race": "choosing"}
PRIOR_S = 20  # the first guess counts for as much as this much work


class Tracker:
    def __init__(self, plan: Plan, to_do: list[Job]) -> None:
        self.plan, self.began = plan, time.time()
        self.last_end = self.began
        self._limited = next((job for job in plan.jobs.values() if job.limits.deadline), None)
        self.cells_of, self.needed_by = defaultdict[str, list[int]](list), defaultdict[str, list[Job]](list)
        only_prepares = not any(isinstance(job, CellJob | ReportJob | RoundJob) for job in to_do)
        rows = [row for row in plan.rows if row.runs and plan.jobs[row.runs[0]].wanted and not only_prepares]
        for number, row in enumerate(rows):
            for name in (row.audit, *row.runs):
                self.cells_of[name].append(number)
        self.cells, self.open_jobs, self.tried = len(rows), Counter[int](), set[int]()
        self.to_do: dict[str, Job] = {}
        # By whether they are timed, as only the others run side by side.
        self.left, self.guessed, self.taken = ({True: start, False: start} for start in (0.0, PRIOR_S, PRIOR_S))
        for job in to_do:
            self._add(job)
        if (self.cells or (only_prepares and plan.every_run and to_do)) and not self.deadline:
            say(f"That will take very roughly {roughly(sum(self.left.values()))}{' of job time' * bool(plan.cluster)}.")

    @property
    def deadline(self) -> float | None:
        return deadline_of(self._limited, self.plan) if self._limited else None

    def started(self, job: Job) -> None:
        self._add(job)  # a retry, or a run that a race has just chosen
        say(progress=self._progress(job))

    def finished(self, job: Job) -> None:
        self._ended(job)
        with suppress(OSError, UserError):
            result = read_record(job.output, Result).result
            text = f"{job.title}: {result.headline}" if result.headline else ""
            say(text, routine=result.status in ("ok", "unsupported"), progress=self._progress(job))

    def failed(self, job: Job) -> None:
        self._ended(job)
        stranded = list(self.needed_by[job.id])
        while stranded:
            if (each := stranded.pop()).id in self.to_do:
                self._remove(each)
                stranded += self.needed_by[each.id]
        failure = failure_of(self.plan, job)
        cause = failure.reason.removeprefix(f"{job.title}: ")
        say(f"FAILED {job.title}: {cause}\n  log: {failure.log}", progress=self._progress(job))

    def _add(self, job: Job) -> None:
        if job.id not in self.to_do:
            self.to_do[job.id] = job
            self.left[job.timed] += likely_seconds(job)
            self.open_jobs.update(self.cells_of[job.id])
            for name in job.needs:
                self.needed_by[name].append(job)

    def _remove(self, job: Job) -> None:
        if self.to_do.pop(job.id, None):
            self.left[job.timed] -= likely_seconds(job)
            self.open_jobs.subtract(self.cells_of[job.id])

    def _ended(self, job: Job) -> None:
        self._remove(job)
        self.tried.update(self.cells_of[job.id] if job.timed else ())
        self.guessed[job.timed] += likely_seconds(job)
        self.taken[job.timed] += time.time() - self.last_end
        self.last_end = time.time()

    def _progress(self, job: Job) -> Progress:
        left = sum(seconds * self.taken[timed] / self.guessed[timed] for timed, seconds in self.left.items())
        done = self.cells - len(+self.open_jobs)
        if (deadline := self.deadline) and not isinstance(job, ReportJob):
            left = deadline - time.time()
        left, spent = max(left, 0), time.time() - self.began
        stage = "reporting" if isinstance(job, ReportJob) else STAGES.get(job.stage, "preparing")
        return Progress(stage, len(self.tried) if deadline else done, self.cells, spent / (spent + left + 1), left)
