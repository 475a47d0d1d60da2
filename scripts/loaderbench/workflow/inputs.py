"""Which of a job's inputs Snakemake is told of, and whether their modification times can make the job run again.

A job's path already changes with everything that decides its result. So its inputs are normally marked `ancient`, and
Snakemake ignores their times. This module holds the exceptions. A *watched* input is not marked `ancient`, so Snakemake
reruns the job if that input is newer or is about to be made.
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
        """Marks these jobs as forced, and with them every job that depends on them, directly or not."""
        while forced:
            self._forced |= forced
            followers = {job.id for job in self._plan.jobs.values() if forced.intersection(job.needs)}
            forced = followers - self._forced

    def watch_audits(self) -> None:
        """Makes a run watch an audit, if the run was skipped or ran alone because that audit had not passed.

        That is the cell's own audit or its reference's. The run is then repeated after a newer audit.
        """
        for run in self._plan.jobs_of(MeasureJob):
            if not (run.wanted and run.has_record and run.needs_audit):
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
        """Makes an audit watch its store, if that store is missing or newer and a timed job is about to read it.

        So a store that was made again is audited again before it is timed. A run or a ceiling that is interleaved with
        a reference reads the reference's store too.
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
        """Yields the study's audits and timed jobs and then, recursively, the jobs needed by those that may run.

        Whether a job may run is checked only after it has been yielded, so the caller can first set its output aside.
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
            # A finished job doesn't list a missing input. Otherwise it would run again whenever a deleted store is made
            # again for some other job.
            if not (self.may_run(job) or earlier.has_record):
                continue
            if earlier.owns_folder:
                paths.append(ancient(str(Path(earlier.output).parent)))
            time_matters = earlier.id in self._forced or earlier.id in self._watched.get(job.id, ())
            paths.append(earlier.output if time_matters else ancient(earlier.output))
        return paths

    def paths_for_reference(self, job: Job) -> list[str]:
        """Returns the outputs that a run's reference needs and that the run must wait for.

        On one machine these are only the watched ones. Priorities already put the reference's preparation first, and
        without a dependency its failure blocks no other cell. A cluster starts any job that is ready, so there the run
        waits for all of the reference's preparation, unless part of that failed last time.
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
