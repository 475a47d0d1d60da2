"""Gather a study's records into its tables."""

from pathlib import Path

import pandas as pd

from loaderbench.disk import write_atomically
from loaderbench.records import Json, read_plan, write_record
from loaderbench.report import tables
from loaderbench.report.claims import claims_table
from loaderbench.report.collect import collect
from loaderbench.report.ranking import conclusion


def run(job: Json) -> Json:
    folder = Path(job["folder"])
    # These say which plan the folder is up to date with, which from here on is no earlier one.
    for stamp in (*folder.glob(".aggregate-*.json"), *folder.glob(".plot-*.json")):
        stamp.unlink()
    found = collect(read_plan())
    tables.add_places(found.cells)
    summary = tables.frame(found.cells, tables.SUMMARY_COLUMNS)
    conversions = list(found.conversions.values())
    for name, table in {
        "summary": summary[tables.SUMMARY_COLUMNS],
        "runs": tables.frame(found.runs, tables.RUNS_COLUMNS)[tables.RUNS_COLUMNS],
        "conversions": pd.DataFrame(conversions),
        "datasets": pd.DataFrame(found.datasets.values()),
        "support": tables.support_table(summary),
        "claims": claims_table(summary),
    }.items():
        tables.write_csv(table, folder / f"{name}.csv")
    write_record(folder / "tables.json", {"cells": found.cells, "conversions": conversions})
    write_atomically(folder / "ranking.txt", conclusion(summary))
    return {}
