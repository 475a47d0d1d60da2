"""The results that earlier releases stored open whole. tests/released/README.md says what made them."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from loaderbench.errors import UserError
from loaderbench.report.outcomes import audit_of
from loaderbench.report.page import render_page
from loaderbench.report.tables import SUMMARY_COLUMNS, write_csv
from loaderbench.report.verdict import read_verdict
from loaderbench.results.history import read_all
from loaderbench.results.migration import is_of_first_release
from loaderbench.results.records import read_record, without_nan
from loaderbench.results.saved_csv import read_saved_cells
from loaderbench.results.tables import read_tables, write_tables
from loaderbench.schema.records import AuditResult, CeilingResult, Result, RunResult
from loaderbench.schema.resuming import ResumeResult
from workspace import PYTHONPATH, ROOT, TOOLS_PYTHON

RELEASED = ROOT / "tests" / "released"
FIRST = RELEASED / "studied"
LAST = RELEASED / "studied-51d16d9"
KINDS = {"runs": RunResult, "audits": AuditResult, "ceilings": CeilingResult, "resumes": ResumeResult}


def stored_json(path):
    return json.loads(path.read_text(), parse_constant=lambda _: None)


def lost_values(stored, read, place=""):
    """Return the places at which `read` lacks a stored value, or has another."""
    if isinstance(stored, dict) and isinstance(read, dict):
        keys = stored.keys() - {"format_version"}
        return [lost for key in keys for lost in lost_values(stored[key], read.get(key), f"{place}.{key}")]
    if isinstance(stored, list) and isinstance(read, list) and len(stored) == len(read):
        return [lost for pair in zip(stored, read, strict=True) for lost in lost_values(*pair, place)]
    return [] if stored == read else [place]


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("study", "count"), [(FIRST, 11), (LAST, 9)], ids=["first", "last"])
def test_every_value_of_every_record_arrives(study, count):
    records = study / "results" / "records"
    paths = sorted(records.rglob("*.json"))
    assert len(paths) == count
    for path in paths:
        stored = stored_json(path)
        kind = KINDS[path.relative_to(records).parts[0]]
        if kind is RunResult and stored["result"]["status"] != "ok":
            kind = Result
        assert lost_values(stored, without_nan(read_record(path, kind))) == [], path


def test_the_tables_and_the_verdict_arrive_and_give_the_same_summary(tmp_path):
    folder = LAST / "results" / "mine"
    tables = read_tables(folder)
    verdict = read_verdict(folder)
    write_tables(tmp_path, tables)
    write_csv(tmp_path / "summary.csv", SUMMARY_COLUMNS, [cell.columns() for cell in tables.cells])

    assert lost_values(stored_json(folder / "tables.json"), stored_json(tmp_path / "tables.json")) == []
    assert lost_values(stored_json(folder / "verdict.json"), without_nan(verdict)) == []
    assert lost_values(read_csv(folder / "summary.csv"), read_csv(tmp_path / "summary.csv")) == []
    page = render_page(tables, verdict, figures_folder=tmp_path)
    for text in ("The best guess is torchdata", "in all 5 cases", "a deliberate fault", "wrong label", "memory-maps"):
        assert text in page


def test_a_study_of_the_last_release_is_reported_whole_from_wherever_it_was_moved(space, report):
    shutil.copytree(LAST, space.folder, dirs_exist_ok=True)
    report(lambda cell: None, measure=False)

    # These name the plan's jobs, say that the records are outdated, or repeat today's descriptions of the loaders.
    reworded = {"outdated", "warnings", "codes", "log", "record", "trace", "notes", "api"}
    for name in ("summary", "runs", "ceilings", "resume", "conversions", "datasets"):
        then = read_csv(LAST / "results" / "mine" / f"{name}.csv")
        now = read_csv(space.results / f"{name}.csv")
        assert list(now[0])[: len(then[0])] == list(then[0])
        # A failure leaves no record, so that cell is simply to be measured again.
        then = [row for row in then if row.get("loader") != "crashing"]
        now = [row for row in now if row.get("loader") != "crashing"]
        assert {place.lstrip(".") for place in lost_values(then, now)} <= reworded, name


def test_the_cause_of_a_failure_arrives(space):
    shutil.copytree(LAST, space.folder, dirs_exist_ok=True)
    plan = space.plan()
    [audit] = [row.audit for row in plan.rows if row.cell.loader == "crashing"]
    [stored] = LAST.rglob("*.failure.json")
    shutil.copy(stored, plan.jobs[audit].failure_path)
    assert audit_of(plan, audit).reason == "crashed with ValueError: a deliberate fault"


def test_a_run_of_the_first_release_gets_the_audit_that_came_before_it(tmp_path):
    records = Path(shutil.copytree(FIRST / "results" / "records", tmp_path / "records"))
    audits = {stored.record.cell: stored.path for stored in read_all((records / "audits").iterdir())}
    for path in audits.values():
        later = stored_json(path)
        later["provenance"]["started"] = "2100-01-01"
        path.with_stem(f"{path.stem}-later").write_text(json.dumps(later))

    runs = [stored.record for stored in read_all((records / "runs").iterdir())]
    assert [Path(run.audit) for run in runs] == [audits[run.cell] for run in runs]
    assert [is_of_first_release(run) for run in runs] == [True] * 6
    later_runs = read_all((LAST / "results" / "records" / "runs").rglob("*.json"))
    assert [is_of_first_release(stored.record) for stored in later_runs] == [False] * 3


def test_the_tables_of_the_first_release_get_the_later_axes_and_units():
    folder = FIRST / "results" / "mine"
    tables = read_tables(folder)
    assert {row.workload for row in tables.cells + tables.ceilings} == {("noise", "paper", "none")}
    cells = [cell for cell in read_saved_cells(folder).values() if cell.rates]
    assert [cell.units_per_s for cell in cells] == [1710.19, 427.565, 1959.56]


def test_only_the_figures_need_a_library_for_tables_or_plots():
    code = """
import sys
sys.modules.update(pandas=None, matplotlib=None)
from loaderbench.stages import aggregate, page, trace
print("imported")
"""
    assert subprocess.check_output([TOOLS_PYTHON, "-c", code], env={"PYTHONPATH": PYTHONPATH}) == b"imported\n"


def test_a_saved_table_of_runs_without_its_repeats_is_refused(tmp_path):
    released = ROOT / "tests" / "released"
    shutil.copy(released / "summary.csv", tmp_path)
    (tmp_path / "runs.csv").write_text((released / "runs.csv").read_text().replace(",repeat,", ",try,", 1))
    with pytest.raises(UserError, match=r"runs\.csv has no column 'repeat'"):
        read_saved_cells(tmp_path)
