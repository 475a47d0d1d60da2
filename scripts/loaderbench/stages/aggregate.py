"""The stage that gathers a study's records into its tables, its verdict and ranking.txt."""

from pathlib import Path

from loaderbench.host.disk import write_atomically
from loaderbench.report.calibration import calibration_table
from loaderbench.report.claims import claims_table
from loaderbench.report.collect import collect
from loaderbench.report.ranking import calibration_lines, conclusion
from loaderbench.report.tables import write_csv_files
from loaderbench.report.verdict import decide, write_verdict
from loaderbench.results.history import remember_runs
from loaderbench.results.records import read_plan
from loaderbench.results.tables import write_tables
from loaderbench.schema.jobs import AggregateJob
from loaderbench.schema.records import Result
from loaderbench.schema.tables import Tables


def run(job: AggregateJob) -> Result:
    folder = Path(job.folder)
    plan = read_plan()
    collection = collect(plan)
    cells = collection.cells
    verdict = decide(cells)
    for ranking in verdict.rankings:
        is_of_originals = cells[ranking.pick.index].shrink == "none"
        is_in_doubt = job.originals_in_doubt if is_of_originals else job.shrunk_in_doubt
        if is_in_doubt:
            ranking.conclusive = False
    tables = Tables(
        cells=cells,
        conversions=list(collection.conversions.values()),
        ceilings=collection.ceilings,
        earlier_ceilings=collection.earlier_ceilings,
        claims=claims_table(cells),
        calibration=calibration_table(cells, collection.runs),
        traces={Path(run.trace).name: run.record for run in collection.runs if run.is_ok},
        study=plan.study,
        command=plan.command,
        revision=plan.revision,
    )
    text = conclusion(verdict, cells)
    if tables.calibration:
        text += calibration_lines(tables.calibration)

    remember_runs(folder)
    # The reporting jobs' hidden records say which plan the folder is up to date with. The tables are about to be
    # replaced, so the records of earlier plans are removed.
    for path in folder.glob(".*-*.json"):
        path.unlink()
    write_csv_files(folder, collection, tables)
    write_atomically(folder / "ranking.txt", text)
    write_verdict(folder, verdict)
    write_tables(folder, tables)
    return Result()
