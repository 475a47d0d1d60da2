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

    share: float  # of the study that comes before it. Spare runs are past 1.
    tie_break: str = ""


def set_priorities(plan: Plan) -> None:
    """Puts all preparation first. Then each cell's repeats are spread evenly over the study, and spare runs last."""
    positions = _positions_of_runs(plan)
    for ceilings in plan.ceilings:
        for earlier, name in enumerate(ceilings.jobs):
            positions[name] = Position((earlier + _lot(earlier, *ceilings.workload)) / len(ceilings.jobs))

    last_first = sorted(positions, key=positions.__getitem__, reverse=True)
    for priority, name in enumerate(last_first, start=1):
        plan.jobs[name].priority = priority
    for job in plan.jobs.values():
        if not job.timed:
            job.priority = len(positions) + 1 + PREPARATION.index(job.stage)


def _positions_of_runs(plan: Plan) -> dict[str, Position]:
    """Returns where each run comes, by its id.

    The loaders of a setting that is not interleaved run one after another, so that they meet the same machine. Any
    other setting is scattered. In one stretch its reference's windows would all share that stretch's speed, and give
    a narrow interval around a rate that no other setting could be compared with.
    """
    interleaved = {setting_of(run.cell) for run in plan.jobs_of(MeasureJob) if run.beside}
    positions = {}
    for row in plan.rows:
        runs = [plan.job(name, MeasureJob) for name in row.runs]
        repeats = sum(not run.precision for run in runs)
        setting = setting_of(row.cell)
        for run in runs:
            lot = _lot(run.repeat, row.cell if setting in interleaved else setting)
            # One loader's recipes and bounds come next to each other, as they are compared most closely.
            tie_break = digest(lot, row.cell.loader) + digest(lot, row.cell.recipe, row.bound)
            positions[run.id] = Position((run.repeat - 1 + lot) / repeats, tie_break)
    return positions


def _lot(*parts: object) -> float:
    """Returns a number from 0 to 1 as if at random, but the same in every plan."""
    drawn = digest(*parts)
    return float(int(drawn, 16) / 16 ** len(drawn))
