"""How the candidates of a race have done so far, read from the records of their runs."""

import math
from dataclasses import dataclass, field, replace

from loaderbench.advise.advice import ORIGINALS, Entrant
from loaderbench.advise.advising import rank_originals, rank_shrunk
from loaderbench.advise.race_types import Race
from loaderbench.report.collect import collect
from loaderbench.report.verdict import Ranking, Standing, is_barred
from loaderbench.results.records import read_record
from loaderbench.schema.jobs import AS_IS, AuditJob, Job, MeasureJob
from loaderbench.schema.plan import Plan, Row
from loaderbench.schema.records import Result
from loaderbench.schema.rows import INTERLEAVED_TIMING, CellRow
from loaderbench.study.cell_jobs import FEWEST_SEPARATE_REPEATS
from loaderbench.workflow.named_jobs import with_wanted

OVER_MEMORY_LIMIT = "past `memory_limit_mb`"  # is in the reason of a run that was stopped for that


@dataclass(kw_only=True, eq=False)
class Candidate(Entrant):
    """One loader with one recipe, number of workers and copy of the data, and how it has done so far."""

    converts: bool = False  # it needs the data in a format of its own
    as_is: bool = False  # it reads the user's shards or bucket as they are
    has_env: bool = True  # its conda env is installed
    run_s: list[float] = field(default_factory=list)  # what each of its runs cost the budget
    preparation_s: float = 0  # what its conversion cost, with its audit if that came before its runs
    next_run: Job | None = None
    all_runs: list[Job] = field(default_factory=list)  # made or not
    missing_audit: Job | None = None  # None once it has been audited
    audit_s: float = 0  # what its audit cost
    took_too_much_memory: bool = False
    resume_audit: Job | None = None  # if the race is for a loader that resumes
    # The fields below are known once it has run.
    standing: Standing | None = None  # its place in the ranking; None if it has not run, or has been ruled out
    is_pick: bool = False
    score: float = 0  # what it is ranked by: its rate, counting the conversion's time if the number of epochs is known
    interleaved: bool = False  # its runs are interleaved with the baseline
    barred: bool = False  # the user asked for exact resuming, which it lacks, so it can't be picked

    @property
    def runs(self) -> int:
        return len(self.run_s)

    @property
    def keeps_accelerator_busy(self) -> bool:
        return self.standing is not None and self.standing.fed

    @property
    def is_in_doubt(self) -> bool:
        """Whether more runs of it could change the pick."""
        return self.standing is not None and self.standing.open and not self.standing.needs_larger_sample

    @property
    def lacks_repeats(self) -> bool:
        """Whether it is timed separately from the baseline, and has too few runs for a useful interval."""
        return not self.interleaved and self.runs < FEWEST_SEPARATE_REPEATS

    @property
    def error(self) -> float:
        """The relative error of its ratio to the baseline. It is infinite if that has no interval."""
        standing = self.standing
        if not standing:
            return math.inf
        if standing.relative > 0:
            high = standing.relative_high / standing.relative
        else:  # without the baseline there is only the rate
            high = standing.ci_high / standing.samples_per_s
        return math.inf if math.isnan(high) else high - 1

    def next_run_s(self, race: Race) -> float:
        """Returns the seconds that its next run will cost.

        That is what its last run cost, unless the next run is the first of the longer ones (`Race.later_seconds`).
        """
        short_runs = 1 if self.interleaved else FEWEST_SEPARATE_REPEATS
        if self.runs != short_runs:
            return self.run_s[-1]
        loaders_timed = 2 if self.interleaved else 1
        return self.run_s[-1] + loaders_timed * (race.later_seconds - race.first_seconds)


@dataclass(frozen=True)
class Standings:
    """The state of a race between two rounds."""

    plan: Plan  # with only the runs that have been made
    cells: list[CellRow]
    everyone: list[Candidate]  # in the order in which to try them
    has_pick: bool

    @property
    def originals(self) -> list[Candidate]:
        return [candidate for candidate in self.everyone if candidate.shrink == ORIGINALS]


def read_standings(plan: Plan, race: Race, missing_envs: list[str], only_audited: bool = False) -> Standings:
    """Reads the records that the plan's jobs have left so far. `only_audited` ranks no candidate without an audit."""
    so_far = with_wanted(plan, [])
    # An unsupported loader is reported once, for the originals, and not again for each shrunk copy.
    rows = [row for row in plan.rows if row.cell.shrink == ORIGINALS or not row.unsupported]
    so_far.rows = []
    for row in rows:
        runs = [name for name in row.runs if plan.jobs[name].has_record]
        if runs and only_audited and not plan.jobs[row.audit].has_record:
            runs = []
        so_far.rows.append(replace(row, runs=runs))
    cells = collect(so_far).cells
    original_ranking = rank_originals(cells)
    shrunk_ranking = rank_shrunk(cells, race)

    everyone = []
    for row in rows:
        if not row.unsupported:
            candidate = _candidate_of(row, plan, missing_envs)
            ranking = original_ranking if row.cell.shrink == ORIGINALS else shrunk_ranking
            if ranking:
                _add_standing(candidate, ranking, cells)
            everyone.append(candidate)
    has_pick = original_ranking is not None and not is_barred(cells[original_ranking.pick.index])
    return Standings(so_far, cells, everyone, has_pick)


def _candidate_of(row: Row, plan: Plan, missing_envs: list[str]) -> Candidate:
    audit = plan.job(row.audit, AuditJob)
    runs = [plan.job(name, MeasureJob) for name in row.runs]
    records = [read_record(run.output, Result) for run in runs if run.has_record]
    candidate = Candidate(
        loader=row.cell.loader,
        recipe=row.cell.recipe,
        workers=row.cell.workers,
        shrink=row.cell.shrink,
        converts=row.converts,
        as_is=row.format == AS_IS,
        has_env=audit.env not in missing_envs,
        run_s=[record.job_s for record in records],
        next_run=next((run for run in runs if not run.has_record), None),
        all_runs=list(runs),
        took_too_much_memory=any(OVER_MEMORY_LIMIT in record.result.reason for record in records),
        resume_audit=plan.jobs[row.resume] if row.resume else None,
    )
    if audit.has_record:
        candidate.audit_s = read_record(audit.output, Result).job_s
    else:
        candidate.missing_audit = audit
    if records:
        candidate.preparation_s = read_record(audit.conversion, Result).job_s
        if runs[0].needs_audit:
            candidate.preparation_s += candidate.audit_s
    return candidate


def _add_standing(candidate: Candidate, ranking: Ranking, cells: list[CellRow]) -> None:
    for standing in ranking.standings:
        cell = cells[standing.index]
        entrant = Entrant(loader=cell.loader, recipe=cell.recipe, workers=cell.workers, shrink=cell.shrink)
        if not candidate.is_same_as(entrant):
            continue
        candidate.score = cell.worth
        candidate.interleaved = cell.timing == INTERLEAVED_TIMING
        candidate.barred = is_barred(cell)
        candidate.is_pick = standing is ranking.pick and not candidate.barred
        # The plain DataLoader keeps its standing even if it is barred, because the others are compared with it.
        if candidate.is_plain or not candidate.barred:
            candidate.standing = standing
