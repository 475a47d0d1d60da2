"""Gather a study's records into its tables."""

from pathlib import Path

import pandas as pd

from loaderbench.host.disk import write_atomically
from loaderbench.report import ceilings, tables
from loaderbench.report.calibration import calibration_table
from loaderbench.report.claims import claims_table
from loaderbench.report.collect import collect
from loaderbench.report.ranking import calibration_lines, conclusion
from loaderbench.report.resuming import CASE_COLUMNS, audited_cells
from loaderbench.report.verdict import decide, write_verdict
from loaderbench.results.history import remember_runs
from loaderbench.results.records import read_json, read_plan, write_record
from loaderbench.schema.cell import AXES
from loaderbench.schema.jobs import AggregateJob
from loaderbench.schema.records import Result
from loaderbench.schema.serial import Json


def run(job: AggregateJob) -> Result:
    folder, plan = Path(job.folder), read_plan()
    found = collect(plan)
    verdict = decide(found.cells)
    if job.advice:
        advice = read_json(Path(job.advice))
        for ranking in verdict.rankings:
            said = advice if found.cells[ranking.pick.index]["shrink"] == "none" else advice["shrunk"]
            ranking.conclusive &= bool(said and said["conclusive"])
    summary, runs = tables.frame(found.cells, tables.SUMMARY_COLUMNS), tables.frame(found.runs, tables.RUNS_COLUMNS)
    conversions = list(found.conversions.values())
    of_stages = pd.DataFrame(found.ceilings, columns=list(ceilings.StageCeiling._fields))
    resumed = [cell | case for cell in audited_cells(found.cells) for case in cell.get("resume_cases", ())]
    written = {
        "summary": summary[tables.SUMMARY_COLUMNS],
        "runs": runs[tables.RUNS_COLUMNS],
        "conversions": pd.DataFrame(conversions),
        "datasets": pd.DataFrame(found.datasets.values()),
        "ceilings": of_stages.drop(columns=["errors", "rests_on"]),
        "support": tables.support_table(summary),
        "claims": claims_table(summary),
        "resume": pd.DataFrame(resumed, columns=["experiment", *AXES, *CASE_COLUMNS]),
    }
    text = conclusion(verdict, found.cells)
    if summary.synthetic_loader.any():
        written["calibration"] = calibration_table(summary, runs)
        text += calibration_lines(written["calibration"])
    remember_runs(folder)
    # The hidden records say which plan the folder is up to date with, which from here on is no earlier one.
    for path in (*folder.glob(".*-*.json"), *folder.glob("calibration.csv")):
        path.unlink()
    for name, table in written.items():
        tables.write_csv(table, folder / f"{name}.csv")
    write_atomically(folder / "ranking.txt", text)
    write_verdict(folder, verdict)

    content: Json = {
        "cells": found.cells,
        "conversions": conversions,
        "ceilings": [each._asdict() for each in found.ceilings],
        "earlier_ceilings": [each._asdict() for each in found.earlier_ceilings],
    }
    content |= {name: written[name].to_dict("records") for name in ("claims", "calibration") if name in written}
    content |= {"traces": {Path(run["trace"]).name: run["record"] for run in found.runs if run["status"] == "ok"}}
    write_record(
        folder / "tables.json", content | {key: getattr(plan, key) for key in ("study", "command", "revision")}
    )
    return Result()
