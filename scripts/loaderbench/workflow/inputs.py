"""Which of a job's inputs Snakemake is told of, and whether their times count.

A job's path already changes with all that decides its result, so as a rule its inputs are `ancient`: a new time of
theirs reruns nothing. This module holds the exceptions. There the input is an ordinary one, and Snakemake reruns the
job if that input is newer or is about to be made.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from snakemake.io import ancient

from loaderbench.results.history import read_all, went_wrong
from loaderbench.schema.findings import Code
from loaderbench.schema.jobs import AuditJob, CeilingJob, CellJob, ConvertJob, Job, MeasureJob
from loaderbench.schema.plan import Plan


class Inputs:
    """The inputs of all jobs of a plan."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._forced: set[str] = set()  # the ids of the jobs that are forced, and of all that follow from them
        self._watched: dict[str, set[str]] = defaultdict(set)  # for a job's id, those of the inputs whose times count

    def follow_forced(self, forced: set[str]) -> None:
        """Lets all that follows from these jobs run again too, as in any workflow."""
        while forced:
            self._forced |= forced
            followers = {job.id for job in self._plan.jobs.values() if forced.intersection(job.needs)}
            forced = followers - self._forced

    def watch_audits(self) -> None:
        """Lets a run follow an audit where its record only says that this audit had not been passed."""
        for run in self._plan.jobs_of(MeasureJob):
            if not (run.wanted and run.has_record):
                continue
            audit = _audit_of(run, self._plan)
            # The run of a cell that failed its audit only says so, and a later audit may have another verdict.
            if _is_missing_or_newer(audit, than=run) and went_wrong(Path(run.output)):
                self._watched[run.id].add(audit.id)
            if run.beside:
                reference_audit = _audit_of(self._plan.job(run.beside, MeasureJob), self._plan)
                if _has_passed_since(reference_audit, run) and _ran_without_reference(run):
                    self._watched[run.id].add(reference_audit.id)

    def watch_stores(self) -> None:
        """Lets an audit follow its store where a run is about to read that store, which is then always audited.

        A run or a ceiling that is interleaved with a reference reads that reference's store too.
        """
        plan = self._plan
        audits = {}
        for timed in plan.jobs.values():
            if isinstance(timed, MeasureJob | CeilingJob) and timed.wanted and self.may_run(timed):
                needed = [*plan.needs_of(timed), *plan.reference_needs_of(timed)]
                audits.update({job.id: job for job in needed if isinstance(job, AuditJob)})
        for audit in audits.values():
            [store] = (job for job in plan.needs_of(audit) if isinstance(job, ConvertJob))
            if audit.has_record and _is_missing_or_newer(store, than=audit):
                self._watched[audit.id].add(store.id)

    def may_run(self, job: Job) -> bool:
        """Whether Snakemake will run this job if it is asked for its output."""
        return job.id in self._forced or job.id in self._watched or not job.has_record

    def needed_jobs(self) -> Iterator[Job]:
        """Yields the study's audits and timed jobs, and whatever those among them that may run need, and so on.

        It looks at a job only after yielding it, so the caller may set that job's output aside.
        """
        plan = self._plan
        pending = [job for job in plan.jobs.values() if job.wanted and (job.timed or isinstance(job, CellJob))]
        seen = set()
        while pending:
            job = pending.pop()
            if job.id not in seen:
                seen.add(job.id)
                yield job
                if self.may_run(job):
                    pending += [*plan.needs_of(job), *plan.reference_needs_of(job)]

    def paths(self, job: Job, needed: Iterable[Job]) -> list[str]:
        """Returns the outputs of the `needed` jobs as inputs of this one."""
        paths = []
        for earlier in needed:
            # A finished job doesn't run again because a deleted store is made again for another.
            if not (self.may_run(job) or earlier.has_record):
                continue
            if earlier.owns_folder:
                paths.append(ancient(str(Path(earlier.output).parent)))
            counts = earlier.id in self._forced or earlier.id in self._watched.get(job.id, ())
            paths.append(earlier.output if counts else ancient(earlier.output))
        return paths

    def paths_for_reference(self, job: Job) -> list[str]:
        """Returns what a run's reference needs, as far as the run is to wait for that.

        On one machine, priorities put a reference's preparation first, and its failure holds up no other cell. A
        cluster starts whatever is ready, so there a run waits for it, unless it failed last time.
        """
        needed = self._plan.reference_needs_of(job)
        watched = self._watched.get(job.id, ())
        paths = [earlier.output for earlier in needed if earlier.id in watched]
        if self._plan.cluster and self.may_run(job) and not any(earlier.failure_path.exists() for earlier in needed):
            paths += [ancient(earlier.output) for earlier in needed if earlier.id not in watched]
        return paths


def _audit_of(run: MeasureJob, plan: Plan) -> AuditJob:
    [audit] = (job for job in plan.needs_of(run) if isinstance(job, AuditJob))
    return audit


def _is_missing_or_newer(job: Job, than: Job) -> bool:
    return not job.has_record or Path(job.output).stat().st_mtime > Path(than.output).stat().st_mtime


def _has_passed_since(audit: AuditJob, run: MeasureJob) -> bool:
    return audit.has_record and _is_missing_or_newer(audit, than=run) and not went_wrong(Path(audit.output))


def _ran_without_reference(run: MeasureJob) -> bool:
    reasons = [stored.record.why_alone for stored in read_all([Path(run.output)])]
    return any(reason and reason.code == Code.NO_REFERENCE for reason in reasons)
