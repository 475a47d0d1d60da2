"""For a cell that isn't being measured and has no current record: the records that it had before."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from loaderbench.errors import UserError
from loaderbench.results.history import Stored, changes, flat_records, known_runs, read_all, tabled_runs, went_wrong
from loaderbench.results.records import read_json
from loaderbench.schema.cell import WORKLOAD
from loaderbench.schema.jobs import AuditJob, Job, MeasureJob
from loaderbench.schema.plan import Plan, Row
from loaderbench.study.identity import digest


def fill_from_earlier(plan: Plan, jobs: dict[str, Job]) -> None:
    """Points such rows to their earlier records, and marks them as outdated."""
    rows = [row for row in plan.rows if not row.unsupported and _has_nothing(row, plan)]
    if not rows:
        return
    runs, audits = defaultdict(list), defaultdict(list)
    for run in _own_runs(plan, rows):
        runs[run.subject].append(run)
    for audit in read_all(flat_records(Path(plan.results_dir, "records", "audits"))):
        audits[audit.subject].append(audit)

    for row in rows:
        newest_first = runs["measure", row.cell, row.bound, row.target_accuracy][::-1]
        if own := _audit_of(newest_first, audits["audit", row.cell.audited(), None, None]):
            _point_to(own, newest_first, row, plan, jobs)
    _carry_ceilings(plan)


def _has_nothing(row: Row, plan: Plan) -> bool:
    runs = [plan.jobs[name] for name in row.runs]
    audit = Path(plan.jobs[row.audit].output)
    return not (any(run.wanted or Path(run.output).exists() for run in runs) or went_wrong(audit))


def _own_runs(plan: Plan, rows: list[Row]) -> list[Stored]:
    """Another study may have given other data the same name, so the cell alone doesn't tell whose a record is."""
    folder, flat = Path(plan.folder), set(flat_records(Path(plan.results_dir, "records", "runs")))
    known = known_runs(folder)
    if flat and not flat & known:  # these don't name their study
        known |= flat.difference(*(known_runs(table.parent) for table in folder.parent.glob("*/runs.csv")))
    current = {Path(plan.jobs[row.runs[0]].output).parent for row in rows}
    beside = {path for loader in {each.parent for each in current} for path in loader.glob("*/r*.json")}
    found = read_all(known | beside)
    return [run for run in found if run.path in known or run.path.parent in current or run.record.study == plan.study]


def _audit_of(runs: list[Stored], flat_audits: list[Stored]) -> Stored | None:
    """That of the newest run. With no run, the cell's last audit if the cell failed it."""
    if not runs:
        return flat_audits[-1] if flat_audits and flat_audits[-1].record.result.status != "ok" else None
    if named := runs[0].record.audit:
        return next(iter(read_all([Path(named)])), None)
    return next((audit for audit in flat_audits[::-1] if audit.started <= runs[0].started), None)


def _point_to(audit: Stored, runs: list[Stored], row: Row, plan: Plan, jobs: dict[str, Job]) -> None:
    def stand_in(job: AuditJob | MeasureJob, found: Stored) -> str:
        name = f"{job.id}-earlier-{digest(str(found.path))}"
        jobs[name] = replace(job, id=name, output=str(found.path), log="", needs=[], wildcards={}, wanted=False)
        return name

    current = plan.job(row.runs[0], MeasureJob)
    changed = changes(runs[0].record.depends, current.depends) if runs else ""
    unchanged = "set aside for a rerun" if runs and runs[0].record.depends else "measured by an earlier release"
    row.outdated = f"measured before a change of {changed}" if changed else unchanged
    row.device, row.options = audit.record.device or "", audit.record.options or {}
    row.audit = stand_in(plan.job(row.audit, AuditJob), audit)
    # Repeats are pooled, so they must be of one generation.
    alike = [run for run in runs if _same_generation(run, runs[0], audit)]
    for place, name in enumerate(row.runs):
        if found := next((run for run in alike if run.record.repeat == place + 1), None):
            row.runs[place] = stand_in(plan.job(name, MeasureJob), found)


def _same_generation(run: Stored, newest: Stored, audit: Stored) -> bool:
    if not newest.record.depends:
        return run.started >= audit.started
    return run.record.depends | {"precision": ""} == newest.record.depends | {"precision": ""}


def _carry_ceilings(plan: Plan) -> None:
    """The last tables' ceilings, where they explained the very runs that are shown now."""
    tabled, states = tabled_runs(Path(plan.folder)), defaultdict[tuple[str, ...], set[bool | None]](set)
    for row in (row for row in plan.rows if row.outdated):
        paths = (Path(plan.jobs[name].output) for name in row.runs)
        states[row.cell.workload] |= {tabled.get(path) for path in paths if path.exists()}
    with suppress(OSError, UserError):
        tables = read_json(Path(plan.folder, "tables.json"))
        for each in plan.ceilings:
            if (state := states[each.workload]) in ({True}, {False}):
                rows = tables["earlier_ceilings" if True in state else "ceilings"]
                then = [{"transform": "paper", "shrink": "none"} | row for row in rows]
                each.earlier = [row for row in then if tuple(row[axis] for axis in WORKLOAD) == each.workload]
