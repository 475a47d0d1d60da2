"""Filling a plan with its rows, one for each cell of each experiment, and with the jobs that measure them."""

from collections import defaultdict
from dataclasses import dataclass, replace

from loaderbench.locations import is_shipped
from loaderbench.schema.jobs import MeasureJob
from loaderbench.schema.plan import Ceilings, Plan, Row
from loaderbench.study.builder import JobBuilder
from loaderbench.study.ceiling_jobs import add_ceilings
from loaderbench.study.cell_jobs import CellJobs, add_cell, add_resume
from loaderbench.study.code_jobs import add_weights
from loaderbench.study.data_jobs import DataJobs, add_loss
from loaderbench.study.grid import Resolved
from loaderbench.study.references import can_take_turns, references, with_settled_repeats
from loaderbench.study.study_file import precision_of
from loaderbench.study.support import why_unsupported


@dataclass(frozen=True)
class Planned:
    """A cell whose jobs have been added."""

    resolved: Resolved
    beside: MeasureJob | None  # the first run of its reference, if the cell can be interleaved


def add_rows(plan: Plan, cells: list[Resolved], builder: JobBuilder) -> None:
    """Gives the plan a row for each cell, and adds the jobs of the cells that can run."""
    cells = _with_one_node_twins(cells, builder)
    plan.rows = [_row_of(resolved, builder) for resolved in cells]
    rows = [row for row in plan.rows if not row.unsupported]
    runnable = [resolved for resolved, row in zip(cells, plan.rows, strict=True) if not row.unsupported]
    runnable = with_settled_repeats(runnable, builder.study, plan.device)
    builder.note_environments(runnable)

    data = DataJobs(builder)
    planned = _add_cells(runnable, rows, builder, data)
    by_users_code = {(one.consumer, one.transform, one.cell.dataset): one for one in runnable}
    for resolved in by_users_code.values():
        add_weights(builder, resolved)
    plan.ceilings = _add_all_ceilings(planned, builder, data)
    if builder.options.measures_losses:
        _add_losses(runnable, builder, data)


def _add_cells(cells: list[Resolved], rows: list[Row], builder: JobBuilder, data: DataJobs) -> list[Planned]:
    """Adds each cell's jobs, and puts their ids in its row.

    The references are added first, because an interleaved run's digest includes that of its reference's run.
    """
    cell_references = references(cells, builder.study)
    jobs_of_references: dict[int, CellJobs] = {}
    for reference in cell_references:
        if id(reference) not in jobs_of_references:
            prepared = data.prepare(reference)
            jobs_of_references[id(reference)] = add_cell(builder, reference, prepared, beside=None, is_reference=True)

    planned = []
    for resolved, row, reference in zip(cells, rows, cell_references, strict=True):
        jobs = jobs_of_references[id(reference)]
        beside = jobs.runs[0] if can_take_turns(resolved, builder.study, builder.target.device) else None
        if resolved is not reference:
            jobs = add_cell(builder, resolved, data.prepare(resolved), beside)
        row.audit = jobs.audit.id
        row.runs = [run.id for run in jobs.runs]
        row.reference = reference.cell
        if resolved.resume:
            row.resume = add_resume(builder, resolved, jobs.audit).id
            row.resume_way = resolved.loader.about.resume
        planned.append(Planned(resolved, beside))
    return planned


def _add_all_ceilings(cells: list[Planned], builder: JobBuilder, data: DataJobs) -> list[Ceilings]:
    study = builder.study
    by_workload = defaultdict(list)
    for planned in cells:
        resolved = planned.resolved
        is_asked = study.experiments[resolved.experiment].get("ceilings", study.ceilings)
        # This machine's ceilings don't bind a cell whose samples are loaded on other machines.
        if is_asked and not resolved.loader.about.synthetic and not resolved.cell.loading_nodes:
            by_workload[resolved.cell.workload].append(planned)

    ceilings = []
    for (dataset, transform, shrink), group in by_workload.items():
        # A ceiling can be interleaved with only one reference, and the machine's drift cancels only for that
        # reference's cells. So take the reference of the cell that is likely to come nearest to the ceiling.
        interleaved = [planned for planned in group if planned.beside]
        nearest = min(interleaved, key=_distance_from_ceiling, default=None)
        alike = [planned.resolved for planned in group]
        jobs = add_ceilings(builder, alike, data.prepare(alike[0]), nearest.beside if nearest else None)
        ceilings.append(Ceilings(dataset, transform, shrink, [job.id for job in jobs]))
    return ceilings


def _distance_from_ceiling(planned: Planned) -> tuple[bool, int]:
    """Returns a sort key that puts first the cell likeliest to reach the ceiling: no consumer, and the most cores."""
    cell = planned.resolved.cell
    return cell.consumer != "none", -cell.cpus


def _add_losses(cells: list[Resolved], builder: JobBuilder, data: DataJobs) -> None:
    groups = defaultdict(list)
    for resolved in cells:
        groups[resolved.cell.dataset, resolved.transform].append(resolved)
    for group in groups.values():
        add_loss(builder, data.prepare(group[0]).original, group)


def _with_one_node_twins(cells: list[Resolved], builder: JobBuilder) -> list[Resolved]:
    """Returns the cells, plus a one-node cell with the same ranks per node for each cell on several nodes.

    The scaling efficiency of the cell on several nodes is measured against that one-node cell.
    """
    present = {(resolved.cell, resolved.experiment) for resolved in cells}
    twins = {}
    for resolved in cells:
        if resolved.cell.nodes == 1 or why_unsupported(resolved, builder):
            continue
        twin = replace(resolved, cell=resolved.cell.on_one_node, resume=False)
        if (twin.cell, twin.experiment) not in present:
            twins[twin.cell, twin.experiment] = twin
    return [*cells, *twins.values()]


def _row_of(resolved: Resolved, builder: JobBuilder) -> Row:
    cell = resolved.cell
    about = resolved.loader.about
    source = resolved.dataset.source
    return Row(
        experiment=resolved.experiment,
        cell=cell,
        bound=resolved.bound,
        kind=source.kind,
        task=source.task,
        medium=source.medium,
        size=source.size,
        consumer=resolved.consumer,
        storage=resolved.storage,
        library=resolved.loader.library,
        format=resolved.format,
        unpacked=bool(source.path) and not resolved.dataset.is_loose,
        options=resolved.loader.options_for(cell.recipe),
        synthetic=about.synthetic,
        threads=about.workers == "threads" or (cell.tuned and about.workers == "threads when tuned"),
        target_accuracy=resolved.target_accuracy,
        notes=_notes_of(resolved),
        unsupported=why_unsupported(resolved, builder),
        api=about.api_for(cell.recipe),
        own=not is_shipped(resolved.loader.adapter),
        precision=precision_of(builder.study),
    )


def _notes_of(resolved: Resolved) -> list[str]:
    cell = resolved.cell
    about = resolved.loader.about
    notes = list(about.notes)
    if about.describe(cell.recipe):
        notes.append(f"{cell.recipe}: {about.describe(cell.recipe)}")
    if resolved.dataset.source.remote and not resolved.storage:
        notes.append("reads a copy on the local disk, and not the bucket")
    if about.workers == "threads":
        notes.append("workers are threads" if cell.workers else "workers are threads, and 0 runs as 1")
    return notes
