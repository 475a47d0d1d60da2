"""Adapters from outside the package: the docs' example, a wrong one, and the pitfalls."""

import shutil

import pytest

from loaderbench.report.outcomes import audit_of
from workspace import ROOT

EXAMPLE = ROOT / "docs" / "examples" / "sqlite_loader.py"


@pytest.mark.slow
def test_the_docs_example_keeps_the_contract(space):
    assert len(EXAMPLE.read_text().splitlines()) < 60
    shutil.copy(EXAMPLE, space.folder)
    output = space.command("check", "sqlite_loader.py", "--env", ROOT / "envs" / "pytorch.yaml", preload=True)
    assert "sqlite_loader: 7 passed, 0 wrong, 2 unsupported." in output
    assert "S3: SQLite opens only local files" in output
    assert not (space.folder / "__pycache__").exists()


@pytest.mark.slow
def test_check_says_what_is_wrong(space):
    refused = '"ranks": "no", "png": "no", "detection": "no", "s3": "SQLite'
    flawed = EXAMPLE.read_text().replace('"s3": "SQLite', refused).replace("if request.filter(target)", "")
    (space.folder / "mine.py").write_text(flawed.replace('"tuned":', '# "tuned":'))
    output = space.command("check", "mine.py", status=1, preload=True)
    assert "WRONG       a filter, with no workers: 119 samples that were not asked for" in output
    assert "Keep only the samples whose target passes `request.filter`" in output
    assert "mine: 1 passed, 1 wrong, 7 unsupported." in output

    (space.folder / "mine.py").write_text("def read(request): ...")
    assert "defines no function `write`" in space.command("check", "mine.py", status=2)
    (space.folder / "mine.py").write_text("def read(:")
    assert "mine.py, line 1" in space.command("check", "mine.py", status=2)


@pytest.mark.slow
def test_the_audit_tells_each_pitfall_from_the_right_way(space):
    space.study.write_text("{extends: pitfalls, device: cpu}")
    space.audit()
    plan = space.plan()
    reasons = {row.cell.loader: audit_of(plan, row.audit).reason for row in plan.rows if not row.unsupported}
    assert {row.unsupported.code for row in plan.rows if row.cell.nodes == 2} == {"no_cluster"}
    wrong = {
        "resampled shards": "samples missing",
        "unseeded shuffle": "samples missing",
        "default last batch": "32 duplicates",
        "tiny buffer": "barely mixed",
        "sorted chunks": "barely mixed",
        "approximate seeking": "not those asked for",
    }
    assert {loader for loader, reason in reasons.items() if reason} == wrong.keys(), reasons
    assert all(sign in reasons[loader] for loader, sign in wrong.items()), reasons


@pytest.mark.slow
def test_check_finds_a_state_and_what_it_loses(space):
    output = space.command("check", ROOT / "tests" / "adapters" / "forgetful.py", status=1, preload=True)
    assert "WRONG       resuming, varied sizes: lossy (16 lost, 0 repeated), stopped early" in output
    assert "forgetful: 1 passed, 1 wrong, 10 unsupported." in output
