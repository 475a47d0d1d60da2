"""Reports of unfinished studies and of earlier records, and what `clean` frees."""

import shutil
from argparse import Namespace
from pathlib import Path

import pandas as pd
import pytest

import madeup
import standins
from loaderbench.cli import clean
from loaderbench.errors import UserError
from loaderbench.schema.jobs import AuditJob, ConvertJob, MeasureJob
from loaderbench.workflow.lifecycle import make_way
from loaderbench.workflow.usage import lock_folder, note_uses
from workspace import ROOT

GRID = {"e": {"dataset": "noise", "loader": ["pytorch", "webdataset", "ffcv"]}}
RATES = {"pytorch": 100, "webdataset": 200, "ffcv": 900}
FIRST_RELEASE = ROOT / "tests" / "released" / "studied"


def rate(cell):
    return RATES[cell.loader]


def text(space, name):
    return (space.results / name).read_text()


def test_an_unfinished_study_says_that_it_is_partial(space, report):
    madeup.write_records(plan := space.write(GRID, repeats=3).plan(), rate)
    for name in (plan.rows[1].runs[2], *plan.rows[2].runs):
        Path(plan.jobs[name].output).unlink()
    summary = report(rate, figures=True, measure=False)
    assert list(zip(summary.status, summary.repeats, strict=True)) == [("ok", 3), ("ok", 2), ("pending", 0)]
    assert ["partial" in codes for codes in summary.codes.fillna("")] == [False, True, False]
    said = "This report is partial: of 3 cells, 1 have not been measured and 1 lack repeats."
    assert text(space, "ranking.txt").startswith(said)
    assert said in text(space, "report.html")


def test_a_study_that_has_not_begun_has_a_report(space, report):
    space.write(GRID, ceilings=True)
    assert set(report(rate, figures=True, measure=False).status) == {"pending"}


def test_outdated_cells_are_shown_but_never_ranked_with_current_ones(space, report):
    space.write(GRID, repeats=3, ceilings=True)
    before = report(rate)
    space.write(GRID, repeats=3, ceilings=True, seed=1)
    for _ in range(2):  # the second has only the first's tables to go by
        summary = report(lambda cell: 50, only="loader=pytorch")
        assert list(summary.samples_per_s.round()) == [50, 200, 900]
        assert list(summary.outdated.fillna("")) == ["", *["measured before a change of settings"] * 2]
        assert list(summary.place) == [1, 2, 1]
        assert list(summary.share_of_ceiling[1:]) == list(before.share_of_ceiling[1:])
    assert "2 cell(s) were measured before a change of settings" in text(space, "ranking.txt")


@pytest.mark.parametrize("since", ["a run failed", "the tables were lost", "a rerun was cut off"])
def test_a_cells_last_result_is_found_whatever_has_happened(space, report, since):
    space.write(GRID, ceilings=True)
    report(rate)
    if since == "a rerun was cut off":
        make_way(space.plan().jobs_of(MeasureJob))
    else:
        space.write(GRID, ceilings=True, seed=1)
        report(lambda cell: None) if since == "a run failed" else shutil.rmtree(space.results)
    summary = report(rate, measure=False)
    assert list(summary.samples_per_s.round()) == [99, 198, 891]
    assert set(summary.outdated) == {
        "set aside for a rerun" if "rerun" in since else "measured before a change of settings"
    }
    assert summary.share_of_ceiling.isna().all()  # those that there are belong to other runs


def test_an_audit_that_an_outdated_cell_shares_keeps_its_inputs(space, report):
    grid = {"e": {"dataset": "noise", "loader": "pytorch", "consumer": ["none", "step:1ms"]}}
    space.write(grid)
    report(rate)
    space.write(grid, seed=1)
    named = [job for job in space.plan(only="consumer=none").jobs_of(AuditJob) if job.wildcards]
    assert [len(job.needs) for job in named] == [2]


def test_compare_never_passes_what_was_not_measured(space, report):
    space.write(GRID, repeats=3)
    report(rate)
    shutil.copytree(space.results, space.folder / "before")
    space.write(GRID, repeats=3, seed=1)
    report(rate, only="loader=ffcv")
    assert "2 can't be judged" in space.command("compare", "before", space.results, "--fail-slower", "5%", status=2)


def test_another_studys_cells_of_the_same_name_are_not_taken(space, report):
    space.write(GRID)
    report(rate)
    space.study = space.folder / "second.yaml"
    space.write(GRID, seed=1)
    assert set(report(rate, measure=False).status) == {"pending"}


@pytest.mark.parametrize("tables", ["kept", "lost", "of a failed run"])
def test_a_study_of_the_first_release_is_reported_whole(space, report, tables):
    shutil.copytree(FIRST_RELEASE, space.folder, dirs_exist_ok=True)
    then = {name: space.table(name) for name in ("summary", "runs", "ceilings", "conversions", "datasets")}
    if tables == "lost":  # as it left them when a rerun was killed
        shutil.rmtree(space.results)
    if tables == "of a failed run":
        report(lambda cell: None)
        shutil.rmtree(space.folder / "results/records/audits/noise")
    summary = report(rate, figures=tables == "kept", measure=False)
    assert list(summary.status) == ["ok", "ok", "ok", "unsupported"]
    assert set(summary.outdated.dropna()) == {"measured by an earlier release"}
    reworded = {"warnings", "notes", "log", "record", "trace"}
    if tables != "kept":
        reworded |= {"share_of_ceiling", "ceiling_samples_per_s", "ceiling_stage"}
        del then["ceilings"]
    for name, table in then.items():
        same = [column for column in table if column not in reworded]
        pd.testing.assert_frame_equal(space.table(name)[same], table[same])


@pytest.mark.parametrize(
    ("only", "loaders"),
    [
        ("loader=ffcv, pytorch", ["pytorch", "ffcv"]),
        (["loader=ffcv", "loader=pytorch", "workers=2"], ["pytorch", "ffcv"]),
        (["experiment=e", "filter="], list(RATES)),
    ],
)
def test_a_part_is_picked(space, only, loaders):
    plan = space.write(GRID).plan(only=only)
    assert [row.cell.loader for row in plan.rows if plan.jobs[row.runs[0]].wanted] == loaders
    assert sum(job.wanted for job in plan.jobs_of(ConvertJob)) == len(loaders)


@pytest.mark.parametrize(
    ("only", "message"),
    [("loader=fcv", "did you mean 'ffcv'"), ("loaders=ffcv", "did you mean 'loader'"), ("ffcv", "give KEY=VALUES")],
)
def test_a_part_that_is_not_there_is_named(space, only, message):
    with pytest.raises(UserError, match=message):
        space.write(GRID).plan(only=only)


def test_clean_frees_only_what_is_superseded_and_ours(space, report, monkeypatch):
    monkeypatch.chdir(space.folder)

    def study(grid, seed, **settings):
        space.write(grid, datasets={"noise": {"kind": "random", "samples": 96, "seed": seed}})
        note_uses(plan := space.plan(**settings))
        report(rate, **settings)
        stores = [job for job in plan.jobs_of(ConvertJob) if job.wanted]
        standins.write_files(space.folder, {Path(job.output).with_name("lock"): b"" for job in stores})

    def left(kind):
        return sorted(
            path.relative_to(space.folder).parts[4] for path in space.folder.glob(f"results/*/{kind}/**/*.json")
        )

    def free(*kinds):
        clean.main(Namespace(kinds=kinds, results_dir=Path("results")))

    own = {"resources/stores/mine/lock": b"mine", "resources/advice-2025/advice.yaml": b"mine"}
    standins.write_files(space.folder, own)
    study(GRID, seed=1)
    # Now ffcv is out of the grid, and webdataset's old records are still those that the tables show.
    study({"e": GRID["e"] | {"loader": ["pytorch", "webdataset"]}}, seed=2, only="loader=pytorch")
    assert left("runs") == left("audits") == ["ffcv", "pytorch", "pytorch", "webdataset"]
    with lock_folder(), pytest.raises(UserError, match="another study is running"):
        free("records")
    free("records", "old-stores")
    assert left("runs") == left("audits") == ["ffcv", "pytorch", "webdataset"]
    assert list(report(rate, measure=False).status) == ["ok", "ok"]
    assert len(list(space.folder.glob("resources/stores/noise/*"))) == 1
    # What another machine measured is current there.
    space.write({"e": GRID["e"] | {"loader": "pytorch"}}, seed=7)
    note_uses(space.plan())
    report(rate, lambda job: {"cores": 64})
    free("records")
    assert left("runs") == ["ffcv", "pytorch", "pytorch", "webdataset"]
    free("stores")
    assert {str(path) for path in Path("resources").rglob("*") if path.is_file()} == own.keys()


def test_an_outdated_cells_share_stays_as_it_was_whatever_the_drift(space, report):
    space.write(GRID, repeats=3, ceilings=True)
    timed = [job for job in space.plan().jobs.values() if job.timed]
    drift = {job.id: 1.4 if job.stage == "measure" and job.cell.loader == "ffcv" else 1 for job in timed}
    shares = ["share_of_ceiling", "share_low", "share_high"]
    before = report(rate, turns=True, drift=drift).iloc[2]
    space.write(GRID, repeats=3, ceilings=True, seed=1)
    after = report(rate, turns=True, only="loader=pytorch,webdataset").iloc[2]
    assert after.outdated
    assert list(after[shares]) == pytest.approx(list(before[shares]), rel=2e-3)
