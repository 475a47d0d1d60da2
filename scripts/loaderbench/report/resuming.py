"""What the audit of resuming has found, for the tables, the page and the terminal."""

from loaderbench.report.outcomes import outcome_of
from loaderbench.report.phrases import describe_scenario, format_duration, format_versions
from loaderbench.schema.cell import format_workers
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.plan import Plan, Row
from loaderbench.schema.records import Record, Result
from loaderbench.schema.resuming import Case, ResumeResult, Verdict
from loaderbench.schema.rows import CellRow, ResumeCaseRow, Resuming

NOT_YET = "not checked yet"


def read_resuming(plan: Plan, row: Row) -> Resuming | None:
    """Return how a row's loader resumes, or None if the plan has no such audit for it."""
    if not row.resume:
        return None
    record = outcome_of(plan, row.resume, ResumeResult)
    if not isinstance(record, Record):
        return _not_checked(row.resume, record)
    result = record.result
    versions = format_versions(record.packages)
    resuming = Resuming(
        job=row.resume,
        verdict=result.verdict,
        case=result.reason,
        seconds=result.seconds,
        growth=result.growth,
        way=row.resume_way,
        cases=[_case_row(case, versions) for case in result.cases],
    )
    if result.worst:
        resuming.lost = result.worst.lost
        resuming.repeated = result.worst.repeated
        resuming.case = _describe_worst(result.worst, result.cases)
    elif result.cases:
        lack = "it has no state in this setting" if row.resume_way else "it has no way of its own"
        resuming.case = f"{lack}; {_describe_skipping(result.cases[0])}"
        resuming.way = ""
    return resuming


def _not_checked(job: str, result: Result) -> Resuming:
    has_failed = result.status == "failed"
    why = f"not checked, as its job failed: {result.reason}" if has_failed else NOT_YET
    return Resuming(job=job, case=why, log=result.log or "")


def _case_row(case: Case, versions: str) -> ResumeCaseRow:
    return ResumeCaseRow(
        case=case.name,
        epoch=case.epoch + 1,
        step=case.step,
        resume=case.verdict,
        lost=case.lost,
        repeated=case.repeated,
        first_batch_s=case.first_batch_s,
        remark=case.remark,
        versions=versions,
    )


def _describe_worst(worst: Case, cases: list[Case]) -> str:
    refused = [case for case in cases if case.verdict == Verdict.UNSUPPORTED]
    if worst.verdict != Verdict.EXACT:
        parts = [_describe_stop(worst)]
    elif refused:
        parts = [f"in {len(cases) - len(refused)} cases"]
    else:
        parts = [f"in all {len(cases)} cases"]
    parts += [f"asked {case.name}, {case.remark}" for case in refused]
    return "; ".join(parts)


def _describe_stop(case: Case) -> str:
    text = f"stopped {case.name}"
    if case.step:
        text += f" (epoch {case.epoch + 1}, batch {case.step:,})"
    if case.remark:
        text += f"; {case.remark}"
    return text


def _describe_skipping(case: Case) -> str:
    effects = {
        Verdict.EXACT: "gives the same order",
        Verdict.REORDERED: "gives the same samples in another order",
        Verdict.LOSSY: f"loses {case.lost:,} sample(s) and repeats {case.repeated:,}",
    }
    text = f"skipping {case.step:,} batches "
    if case.first_batch_s:
        text += f"takes {format_duration(case.first_batch_s)} and "
    text += effects[case.verdict]
    if case.remark:
        text += f" ({case.remark})"
    return text


def why_not_resumable(resuming: Resuming | None) -> Finding | None:
    """Return why a cell can't be picked if the user asked for resuming. None means exact, or not yet audited."""
    if resuming is None:
        return Finding(Code.NOT_RESUMABLE, "it has no way of resuming")
    if resuming.verdict == Verdict.EXACT or resuming.case == NOT_YET:
        return None
    return Finding(Code.NOT_RESUMABLE, f"resuming is {resuming.describe()}")


def resume_audits(cells: list[CellRow]) -> list[tuple[CellRow, Resuming]]:
    """Return each audit of resuming once, with its first cell. Cells that differ in how they are timed share one."""
    by_job = {}
    for cell in reversed(cells):
        if cell.resuming and cell.resuming.case != NOT_YET:
            by_job[cell.resuming.job] = (cell, cell.resuming)
    return list(reversed(by_job.values()))


def resume_lines(cells: list[CellRow]) -> list[str]:
    """Return the terminal's section on resuming."""
    lines = []
    for cell, resuming in resume_audits(cells):
        setting = describe_scenario(cell, without=["consumer"])
        lines.append(f"  {cell.label} on {setting}, {format_workers(cell.workers)}: {resuming.describe()}")
        if resuming.log:
            lines.append(f"    log: {resuming.log}")
    return ["Resuming:", *lines, ""] if lines else []
