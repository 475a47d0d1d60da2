"""How far a study has got, from the starts and ends of its jobs."""

import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass

from loaderbench.errors import UserError
from loaderbench.report.outcomes import failure_of
from loaderbench.results.records import read_record
from loaderbench.schema.jobs import CellJob, Job, ReportJob
from loaderbench.schema.plan import Plan
from loaderbench.schema.records import Result
from loaderbench.workflow.forecast import likely_seconds
from loaderbench.workflow.telling import Progress, roughly, say

ACTIVITIES = {
    "download": "fetching",
    "weights": "fetching",
    "audit": "auditing",
    "resume": "auditing",
    "measure": "timing",
    "ceiling": "timing",
}
# An estimate starts as if this many seconds of jobs had taken just as long as guessed, which damps the first
# corrections.
PRIOR_S = 20


@dataclass
class Estimate:
    """The time left for one kind of job: the first guess, corrected by how long the finished jobs took."""

    guessed_left_s: float = 0
    guessed_done_s: float = PRIOR_S
    taken_s: float = PRIOR_S

    @property
    def left_s(self) -> float:
        return self.guessed_left_s * self.taken_s / self.guessed_done_s


class Tracker:
    """Prints a line for each job that ends, with the number of cells that are done and the time left."""

    def __init__(self, plan: Plan, to_do: list[Job]) -> None:
        self._plan = plan
        self._began = time.time()
        self._last_end = self._began
        self._only_prepares = not any(isinstance(job, CellJob | ReportJob) for job in to_do)
        rows = [] if self._only_prepares else [row for row in plan.rows if row.runs and plan.jobs[row.runs[0]].wanted]
        self._cell_count = len(rows)
        self._cells_of: dict[str, list[int]] = defaultdict(list)  # for a job's id, the numbers of its cells
        for number, row in enumerate(rows):
            for name in (row.audit, *row.runs):
                self._cells_of[name].append(number)

        self._to_do: set[str] = set()
        self._needed_by: dict[str, list[Job]] = defaultdict(list)
        self._open_jobs_of_cell = Counter[int]()
        # Timed jobs run one at a time and untimed jobs run in parallel, so each kind has its own estimate.
        self._timed = Estimate()
        self._untimed = Estimate()
        for job in to_do:
            self._add(job)

    def tell_estimate(self) -> None:
        if self._cell_count or (self._only_prepares and self._to_do):
            on_cluster = " of job time" if self._plan.cluster else ""
            say(f"That will take very roughly {roughly(self._seconds_left())}{on_cluster}.")

    def started(self, job: Job) -> None:
        self._add(job)  # it may be a retry
        say(progress=self._progress(job))

    def finished(self, job: Job) -> None:
        self._ended(job)
        with suppress(OSError, UserError):
            result = read_record(job.output, Result).result
            text = f"{job.title}: {result.headline}" if result.headline else ""
            say(text, routine=result.status in ("ok", "unsupported"), progress=self._progress(job))

    def failed(self, job: Job) -> None:
        self._ended(job)
        dependants = list(self._needed_by[job.id])
        while dependants:
            waiting = dependants.pop()
            if waiting.id in self._to_do:
                self._remove(waiting)
                dependants += self._needed_by[waiting.id]
        failure = failure_of(self._plan, job)
        cause = failure.reason.removeprefix(f"{job.title}: ")
        say(f"FAILED {job.title}: {cause}\n  log: {failure.log}", progress=self._progress(job))

    def _estimate_for(self, job: Job) -> Estimate:
        return self._timed if job.timed else self._untimed

    def _add(self, job: Job) -> None:
        if job.id not in self._to_do:
            self._to_do.add(job.id)
            self._estimate_for(job).guessed_left_s += likely_seconds(job)
            self._open_jobs_of_cell.update(self._cells_of[job.id])
            for name in job.needs:
                self._needed_by[name].append(job)

    def _remove(self, job: Job) -> None:
        if job.id in self._to_do:
            self._to_do.remove(job.id)
            self._estimate_for(job).guessed_left_s -= likely_seconds(job)
            self._open_jobs_of_cell.subtract(self._cells_of[job.id])

    def _ended(self, job: Job) -> None:
        self._remove(job)
        now = time.time()
        estimate = self._estimate_for(job)
        estimate.guessed_done_s += likely_seconds(job)
        estimate.taken_s += now - self._last_end
        self._last_end = now

    def _seconds_left(self) -> float:
        return max(self._timed.left_s + self._untimed.left_s, 0)

    def _progress(self, job: Job) -> Progress:
        left_s = self._seconds_left()
        spent_s = time.time() - self._began
        open_cells = sum(jobs > 0 for jobs in self._open_jobs_of_cell.values())
        return Progress(
            stage="reporting" if isinstance(job, ReportJob) else ACTIVITIES.get(job.stage, "preparing"),
            cells_done=self._cell_count - open_cells,
            cells=self._cell_count,
            share_done=spent_s / (spent_s + left_s + 1),
            seconds_left=left_s,
        )
