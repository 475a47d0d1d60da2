"""Reporting a cell from its earlier records, when it has no current record and is not about to be measured.

A cell's records become *outdated* when something that they depend on changes, such as the loader's code. The plan then
expects records at new paths. This module points the cell's row at the old records, so that the tables can still show
it. *Flat* records are those of the first release: see migration.py.
"""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from loaderbench.results.history import Stored, changes, known_runs, locate, read_all, tabled_runs, went_wrong
from loaderbench.results.migration import UNREADABLE, flat_records, is_of_first_release, unclaimed_runs
from loaderbench.results.tables import read_tables
from loaderbench.schema.jobs import AuditJob, Job, MeasureJob
from loaderbench.schema.plan import Plan, Row
from loaderbench.schema.serial import to_json
from loaderbench.study.identity import digest

EARLIER_RELEASE = "measured by an earlier release"


def fill_from_earlier(plan: Plan, jobs: dict[str, Job]) -> None:
    """Point the rows that have no current record to their earlier records, and mark those rows as outdated."""
    rows = [row for row in plan.rows if not row.unsupported and _has_no_record(row, plan)]
    if not rows:
        return
    runs = _by_subject(_runs_of_study(plan, rows))
    flat_audits = _by_subject(read_all(flat_records(Path(plan.results_dir, "records", "audits"))))
    for row in rows:
        newest_first = runs["measure", row.cell, row.bound, row.target_accuracy][::-1]
        if newest_first:
            audit = _audit_of(newest_first[0], plan)
        else:
            audit = _last_if_failed(flat_audits["audit", row.cell.audited(), None, None])
        if audit:
            _point_to(audit, newest_first, row, plan, jobs)
    _carry_ceilings(plan)


def _by_subject(records: list[Stored]) -> defaultdict[tuple[object, ...], list[Stored]]:
    groups = defaultdict(list)
    for stored in records:
        groups[stored.subject].append(stored)
    return groups


def _has_no_record(row: Row, plan: Plan) -> bool:
    """Return whether a row has neither a run, nor one to come, nor an audit that it failed."""
    runs = [plan.jobs[name] for name in row.runs]
    if any(run.wanted or Path(run.output).exists() for run in runs):
        return False
    return not went_wrong(Path(plan.jobs[row.audit].output))


def _runs_of_study(plan: Plan, rows: list[Row]) -> list[Stored]:
    """Return the stored runs of these rows' loaders that belong to this study.

    Another study may have given other data the same name, so the cell alone doesn't tell whose a record is.
    """
    study_folder = Path(plan.folder)
    known = known_runs(study_folder) | unclaimed_runs(study_folder, known_runs)
    cell_folders = {Path(plan.jobs[row.runs[0]].output).parent for row in rows}
    paths = set(known)
    for loader_folder in {folder.parent for folder in cell_folders}:
        paths.update(loader_folder.glob("*/r*.json"))
    return [
        run
        for run in read_all(paths)
        if run.path in known or run.path.parent in cell_folders or run.record.study == plan.study
    ]


def _audit_of(run: Stored, plan: Plan) -> Stored | None:
    if not run.record.audit:
        return None
    audits = read_all([locate(Path(plan.results_dir), "audits", run.record.audit)])
    return audits[0] if audits else None


def _resuming_after(audit: Stored, job: Job) -> Stored | None:
    """Return the last audit of resuming that goes with this earlier audit, unless `job` has run or is about to."""
    if job.wanted or Path(job.output).exists():
        return None
    for stored in reversed(read_all(Path(job.output).parent.glob("*.json"))):
        cell = stored.record.cell
        is_same_cell = cell and audit.record.cell and cell.audited() == audit.record.cell.audited()
        # "method" is left out of the comparison, as each stage has its own version of it.
        if is_same_cell and _depends_but(stored, "method") == _depends_but(audit, "method"):
            return stored
    return None


def _last_if_failed(audits: list[Stored]) -> Stored | None:
    """Return a cell's last audit if the cell failed it, which explains why the cell has no run."""
    if audits and audits[-1].record.result.status != "ok":
        return audits[-1]
    return None


def _point_to(audit: Stored, newest_first: list[Stored], row: Row, plan: Plan, jobs: dict[str, Job]) -> None:
    """Replace the row's jobs by stand-ins that never run, and whose outputs are the earlier records."""

    def add_stand_in(job: Job, stored: Stored) -> str:
        name = f"{job.id}-earlier-{digest(str(stored.path))}"
        jobs[name] = replace(job, id=name, output=str(stored.path), log="", needs=[], wildcards={}, wanted=False)
        return name

    row.outdated = _why_outdated(newest_first, plan.job(row.runs[0], MeasureJob))
    row.device = audit.record.device or ""
    row.options = audit.record.options or {}
    row.audit = add_stand_in(plan.job(row.audit, AuditJob), audit)
    resuming = _resuming_after(audit, plan.jobs[row.resume]) if row.resume else None
    if resuming:
        row.resume = add_stand_in(plan.jobs[row.resume], resuming)
    # Repeats are pooled, so take only those with the same dependencies as the newest run. "precision" is left out of
    # the comparison, as only a cell's extra runs depend on it.
    dependencies = [_depends_but(run, "precision") for run in newest_first]
    alike = [run for run, of_run in zip(newest_first, dependencies, strict=True) if of_run == dependencies[0]]
    for index, name in enumerate(row.runs):
        run = next((run for run in alike if run.record.repeat == index + 1), None)
        if run:
            row.runs[index] = add_stand_in(plan.job(name, MeasureJob), run)


def _why_outdated(newest_first: list[Stored], current: MeasureJob) -> str:
    if not newest_first or is_of_first_release(newest_first[0].record):
        return EARLIER_RELEASE
    changed = changes(newest_first[0].record.depends, current.depends)
    return f"measured before a change of {changed}" if changed else "set aside for a rerun"


def _depends_but(stored: Stored, left_out: str) -> dict[str, str]:
    return {name: value for name, value in stored.record.depends.items() if name != left_out}


def _carry_ceilings(plan: Plan) -> None:
    """Copy the ceilings of the study's last tables into the plan, for the outdated cells.

    A workload's ceilings are copied only if those tables showed all of its outdated runs, and showed them either all as
    current or all as outdated.
    """
    try:
        tables = read_tables(Path(plan.folder))
    except UNREADABLE:
        return
    tabled = tabled_runs(Path(plan.folder))
    # For each workload, whether the last tables showed its runs as outdated. None stands for a run that they lacked.
    were_outdated = defaultdict[tuple[str, ...], set[bool | None]](set)
    for row in plan.rows:
        for name in row.runs if row.outdated else []:
            path = Path(plan.jobs[name].output)
            if path in tabled or (path.exists() and not went_wrong(path)):  # tables list only the runs that went well
                were_outdated[row.cell.workload].add(tabled.get(path))
    for ceilings in plan.ceilings:
        if were_outdated[ceilings.workload] == {True}:
            rows = tables.earlier_ceilings
        elif were_outdated[ceilings.workload] == {False}:
            rows = tables.ceilings
        else:
            continue
        ceilings.earlier = [to_json(row) for row in rows if row.workload == ceilings.workload]
