"""How the candidates of a race have done so far, read from the records of their runs."""

import math
from dataclasses import dataclass, field, replace

from loaderbench.advise.advice import ORIGINALS, Entrant
from loaderbench.advise.advising import rank_originals, rank_shrunk
from loaderbench.advise.types import Race
from loaderbench.report.collect import collect
from loaderbench.report.verdict import Ranking, Standing, is_barred
from loaderbench.results.records import read_record
from loaderbench.schema.jobs import AS_IS, Job
from loaderbench.schema.plan import Plan, Row
from loaderbench.schema.records import AuditResult, Result
from loaderbench.schema.rows import IN_TURNS, CellRow
from loaderbench.study.cell_jobs import FEWEST_APART
from loaderbench.workflow.named_jobs import with_wanted


@dataclass(kw_only=True, eq=False)
class Candidate(Entrant):
    converts: bool = False
    as_is: bool = False  # it reads the user's shards or bucket as they are
    has_env: bool = True
    run_s: list[float] = field(default_factory=list)  # what each of its runs cost the budget
    preparation_s: float = 0  # what its conversion and audit cost
    next_run: Job | None = None
    resume_audit: Job | None = None  # if the race is for a loader that resumes
    # The rest is known once it has run. Without a standing it is out.
    standing: Standing | None = None
    is_pick: bool = False
    worth: float = 0  # its rate, less its conversion if the number of epochs is known
    in_turns: bool = False  # its runs are interleaved with the baseline
    barred: bool = False  # from being picked. Only the baseline then keeps its standing.

    @property
    def runs(self) -> int:
        return len(self.run_s)

    @property
    def is_fed(self) -> bool:
        """Whether it keeps the accelerator busy."""
        return self.standing is not None and self.standing.fed

    @property
    def is_in_doubt(self) -> bool:
        """Whether more runs of it could change the pick."""
        return self.standing is not None and self.standing.open and not self.standing.needs_larger_sample

    @property
    def lacks_repeats(self) -> bool:
        """Whether it is timed separately from the baseline, and has too few runs for a useful interval."""
        return not self.in_turns and self.runs < FEWEST_APART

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
        """Returns what its next run will cost. That is as much as the last, unless it is the first longer one."""
        short_runs = 1 if self.in_turns else FEWEST_APART
        if self.runs != short_runs:
            return self.run_s[-1]
        loaders = 2 if self.in_turns else 1
        return self.run_s[-1] + loaders * (race.later_seconds - race.first_seconds)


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


def read_standings(plan: Plan, race: Race, missing_envs: list[str]) -> Standings:
    """Reads the records that the plan's jobs have left so far."""
    so_far = with_wanted(plan, [])
    # What can't run is said once, of the originals.
    rows = [row for row in plan.rows if row.cell.shrink == ORIGINALS or not row.unsupported]
    so_far.rows = [replace(row, runs=[name for name in row.runs if _counts(plan.jobs[name])]) for row in rows]
    cells = collect(so_far).cells
    of_originals = rank_originals(cells)
    of_shrunk = rank_shrunk(cells, race)

    everyone = []
    for row in rows:
        if not row.unsupported:
            candidate = _candidate_of(row, plan, missing_envs)
            ranking = of_originals if row.cell.shrink == ORIGINALS else of_shrunk
            if ranking:
                _add_standing(candidate, ranking, cells)
            everyone.append(candidate)
    has_pick = of_originals is not None and not is_barred(cells[of_originals.pick.index])
    return Standings(so_far, cells, everyone, has_pick)


def _counts(run: Job) -> bool:
    """Whether the run has been made. One that the end of the budget cut short says nothing of its loader."""
    return run.has_record and read_record(run.output, Result).result.status != "out of time"


def _candidate_of(row: Row, plan: Plan, missing_envs: list[str]) -> Candidate:
    audit = plan.jobs[row.audit]
    runs = [plan.jobs[name] for name in row.runs]
    made = [run for run in runs if _counts(run)]
    candidate = Candidate(
        loader=row.cell.loader,
        recipe=row.cell.recipe,
        workers=row.cell.workers,
        shrink=row.cell.shrink,
        converts=row.converts,
        as_is=row.format == AS_IS,
        has_env=audit.env not in missing_envs,
        run_s=[read_record(run.output, Result).job_s for run in made],
        next_run=next((run for run in runs if not run.has_record), None),
        resume_audit=plan.jobs[row.resume] if row.resume else None,
    )
    if made:
        record = read_record(audit.output, AuditResult)
        conversion = record.result.conversion
        candidate.preparation_s = record.job_s + (conversion.job_s if conversion else 0)
    return candidate


def _add_standing(candidate: Candidate, ranking: Ranking, cells: list[CellRow]) -> None:
    for standing in ranking.standings:
        cell = cells[standing.index]
        entrant = Entrant(loader=cell.loader, recipe=cell.recipe, workers=cell.workers, shrink=cell.shrink)
        if not candidate.is_same_as(entrant):
            continue
        candidate.worth = cell.worth
        candidate.in_turns = cell.timing == IN_TURNS
        candidate.barred = is_barred(cell)
        candidate.is_pick = standing is ranking.pick and not candidate.barred
        if candidate.is_plain or not candidate.barred:
            candidate.standing = standing
