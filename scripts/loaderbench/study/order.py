"""The order of the jobs, which keeps the machine's drift from favouring any cell."""

from loaderbench.schema.jobs import MeasureJob
from loaderbench.schema.plan import Plan
from loaderbench.study.identity import digest
from loaderbench.study.references import setting_of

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
)


def set_priorities(plan: Plan) -> None:
    """All preparation first. Then each cell's repeats are spread evenly over the study, and spare runs come last.

    The loaders of a setting with no turns run one after another, so that they meet the same machine. Any other setting
    is scattered. In one stretch its reference's windows would all share that stretch's speed, and give a narrow
    interval around a rate that no other setting could be compared with.
    """
    in_turns = {setting_of(run.cell) for run in plan.jobs_of(MeasureJob) if run.beside}
    places: dict[str, tuple[float, str]] = {}
    for row in plan.rows:
        runs, setting = [plan.job(name, MeasureJob) for name in row.runs], setting_of(row.cell)
        repeats = sum(not run.precision for run in runs)
        for run in runs:
            lot = _lot(run.repeat, row.cell if setting in in_turns else setting)
            # One loader's recipes and bounds come next to each other, as they are compared most closely.
            within = digest(lot, row.cell.loader) + digest(lot, row.cell.recipe, row.bound)
            places[run.id] = (run.repeat - 1 + lot) / repeats, within
    for ceilings in plan.ceilings:
        for before, name in enumerate(ceilings.jobs):
            places[name] = (before + _lot(before, *ceilings.workload)) / len(ceilings.jobs), ""

    for priority, name in enumerate(sorted(places, key=places.__getitem__, reverse=True), start=1):
        plan.jobs[name].priority = priority
    for job in (job for job in plan.jobs.values() if not job.timed):
        job.priority = len(places) + 1 + PREPARATION.index(job.stage)


def _lot(*parts: object) -> float:
    """From 0 to 1 as if at random, but the same in every plan."""
    drawn = digest(*parts)
    return float(int(drawn, 16) / 16 ** len(drawn))
