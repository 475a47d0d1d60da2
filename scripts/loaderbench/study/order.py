"""The order of the jobs, which keeps the machine's drift from favouring any cell."""

from typing import NamedTuple

from loaderbench.schema.jobs import MeasureJob
from loaderbench.schema.plan import Plan
from loaderbench.study.identity import digest
from loaderbench.study.references import setting_of

# The untimed stages, from the least urgent to the most.
PREPARATION = (
    "resume",
    "audit",
    "upload",
    "convert",
    "shrink",
    "model",
    "transform",
    "dataset",
    "download",
    "weights",
    "server",
    "check_bucket",
    "loss",
)


class Position(NamedTuple):
    """Where a timed job comes in the study."""

    share: float  # the share of the study that comes before the job; above 1 for a spare run
    tie_break: str = ""


def set_priorities(plan: Plan) -> None:
    """Puts all preparation first. Then each cell's repeats are spread evenly over the study, and spare runs last."""
    positions = _positions_of_runs(plan)
    for ceilings in plan.ceilings:
        for repeat_index, name in enumerate(ceilings.jobs):
            positions[name] = Position((repeat_index + _lot(repeat_index, *ceilings.workload)) / len(ceilings.jobs))

    last_first = sorted(positions, key=positions.__getitem__, reverse=True)
    for priority, name in enumerate(last_first, start=1):
        plan.jobs[name].priority = priority
    for job in plan.jobs.values():
        if not job.timed:
            job.priority = len(positions) + 1 + PREPARATION.index(job.stage)


def _positions_of_runs(plan: Plan) -> dict[str, Position]:
    """Returns the position of each run in the study, by the run's id.

    A *setting* is a cell without its loader and recipe. If a setting's cells are timed separately, its loaders run one
    after another, so that the machine's speed changes little between them.

    The cells of an interleaved setting are scattered over the study instead. Run together, they would all time their
    reference at the speed that the machine had just then. That would give the reference a narrow interval around a rate
    which could not be compared with any other setting's.
    """
    interleaved = {setting_of(run.cell) for run in plan.jobs_of(MeasureJob) if run.beside}
    positions = {}
    for row in plan.rows:
        runs = [plan.job(name, MeasureJob) for name in row.runs]
        repeats = sum(not run.precision for run in runs)
        setting = setting_of(row.cell)
        for run in runs:
            random_offset = _lot(run.repeat, row.cell if setting in interleaved else setting)
            # Runs of one loader that differ in recipe or bound are kept together, as they are compared most closely.
            tie_break = digest(random_offset, row.cell.loader) + digest(random_offset, row.cell.recipe, row.bound)
            positions[run.id] = Position((run.repeat - 1 + random_offset) / repeats, tie_break)
    return positions


def _lot(*parts: object) -> float:
    """Returns a pseudo-random number from 0 to 1, which depends only on `parts` and so is the same in every plan."""
    drawn = digest(*parts)
    return float(int(drawn, 16) / 16 ** len(drawn))
