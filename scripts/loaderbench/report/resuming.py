"""What the audit of resuming has found, for the tables, the page and the terminal."""

from pathlib import Path

from loaderbench.report.metrics import Columns
from loaderbench.report.outcomes import outcome_of
from loaderbench.report.phrases import format_duration
from loaderbench.report.tables import describe_scenario
from loaderbench.schema.cell import format_workers
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.plan import Plan, Row
from loaderbench.schema.records import Record
from loaderbench.schema.resuming import Case, ResumeResult, Verdict

CASE_COLUMNS = ["case", "epoch", "step", "resume", "lost", "repeated", "first_batch_s", "remark", "versions"]
NOT_YET = "not checked yet"


def resume_columns(plan: Plan, row: Row) -> Columns:
    """Its verdict is empty where it wasn't reached, and `resume_case` then says why."""
    if not row.resume:
        return {}
    record = outcome_of(plan, row.resume, ResumeResult)
    if not isinstance(record, Record):
        asked = plan.every_run or Path(plan.jobs[row.resume].output).exists()  # a race asks only of its picks
        failed = asked and record.status == "failed"
        why = f"not checked, as its job failed: {record.reason}" if failed else NOT_YET
        return {"resume_job": row.resume, "resume": "", "resume_case": why, "resume_log": record.log or ""}
    result, worst = record.result, record.result.worst
    versions = " ".join(f"{name}={version}" for name, version in record.packages.items())
    columns: Columns = {"resume": result.verdict, "resume_case": result.reason, "resume_job": row.resume}
    columns |= {"resume_s": result.seconds, "resume_growth": result.growth, "resume_way": row.resume_way}
    columns["resume_cases"] = [_case_columns(case, versions) for case in result.cases]
    if worst:
        refused = [case for case in result.cases if case.verdict == Verdict.UNSUPPORTED]
        every = f"in {'all ' * (not refused)}{len(result.cases) - len(refused)} cases"
        said = [every if worst.verdict == Verdict.EXACT else _stopped(worst)]
        said += [f"asked {case.name}, {case.remark}" for case in refused]
        columns |= {"resume_lost": worst.lost, "resume_repeated": worst.repeated, "resume_case": "; ".join(said)}
    elif result.cases:
        lacking = "it has no state in this setting" if row.resume_way else "it has no way of its own"
        columns |= {"resume_case": f"{lacking}; {_skipping(result.cases[0])}", "resume_way": ""}
    return columns


def why_not_resumable(row: Row, cell: Columns) -> Finding | None:
    """None while it may yet turn out to resume exactly."""
    if not row.resume:
        return Finding(Code.NOT_RESUMABLE, "it has no way of resuming")
    if cell["resume"] == Verdict.EXACT or cell["resume_case"] == NOT_YET:
        return None
    return Finding(Code.NOT_RESUMABLE, f"resuming is {found(cell)}")


def _case_columns(case: Case, versions: str) -> Columns:
    values = (case.name, case.epoch + 1, case.step, case.verdict, case.lost, case.repeated, case.first_batch_s)
    return dict(zip(CASE_COLUMNS, (*values, case.remark, versions), strict=True))


def _stopped(case: Case) -> str:
    place = f" (epoch {case.epoch + 1}, batch {case.step:,})" * bool(case.step)
    return f"stopped {case.name}{place}" + f"; {case.remark}" * bool(case.remark)


def _skipping(case: Case) -> str:
    outcomes = {
        Verdict.EXACT: "gives the same order",
        Verdict.REORDERED: "gives the same samples in another order",
        Verdict.LOSSY: f"loses {case.lost:,} sample(s) and repeats {case.repeated:,}",
    }
    takes = f"takes {format_duration(case.first_batch_s)} and " if case.first_batch_s else ""
    return f"skipping {case.step:,} batches {takes}{outcomes[case.verdict]}" + f" ({case.remark})" * bool(case.remark)


def audited_cells(cells: list[Columns]) -> list[Columns]:
    """Each audit once, though cells that differ in how they are timed share it."""
    once = {cell["resume_job"]: cell for cell in reversed(cells) if cell.get("resume_case", NOT_YET) != NOT_YET}
    return [cell | {"setting": describe_scenario(cell, without="consumer")} for cell in reversed(once.values())]


def resume_lines(cells: list[Columns]) -> list[str]:
    lines = []
    for cell in audited_cells(cells):
        log = f"\n    log: {cell['resume_log']}" if cell.get("resume_log") else ""
        lines.append(f"  {cell['label']} on {cell['setting']}, {format_workers(cell['workers'])}: {found(cell)}{log}")
    return ["Resuming:", *lines, ""] if lines else []


def found(cell: Columns) -> str:
    verdict = cell["resume"]
    if verdict == Verdict.LOSSY:
        verdict += f" ({cell['resume_lost']:,} lost, {cell['resume_repeated']:,} repeated)"
    return ", ".join(filter(None, [verdict, cell["resume_case"]]))
