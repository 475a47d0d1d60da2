"""How the real libraries resume: in the audit, and in their exports."""

import json
import shutil

import pytest

import standins
from exports import export, run_outside
from loaderbench.report.resuming import read_resuming
from workspace import NOISE, PROBES, ROOT, Workspace

pytestmark = pytest.mark.slow

GRID = {"dataset": "noise", "batch_size": 8, "resume": True}
# Each library's hardest setting, and its verdict there.
CASES = {
    "torchdata": ({}, "exact"),
    "dali": ({"ranks": 2}, "exact"),
    "grain": ({"recipe": "tuned"}, "exact"),
    "tfdata": ({"recipe": "tuned", "ranks": 2}, "exact"),
    "litdata": ({"recipe": "tuned"}, "lossy"),
    "mosaic": ({"recipe": "tuned"}, "exact"),
    "datasets": ({"loader": "small buffer"}, "lossy"),
    "webdataset": ({}, "unsupported"),
}


def loaders(names, in_ci):
    return [pytest.param(name, marks=[] if name in in_ci else [pytest.mark.release]) for name in names]


@pytest.fixture(scope="module")
def audited(tmp_path_factory, chosen_loaders):
    space = Workspace(tmp_path_factory.mktemp("resumes"))
    experiments = {name: GRID | {"loader": name} | CASES[name][0] for name in chosen_loaders}
    loaders = {"small buffer": {"adapter": "datasets", "options": {"shuffle_buffer": 20}}}
    space.write(experiments, loaders=loaders, datasets={"noise": NOISE | {"samples": 141}})
    space.audit("--set-threads", "audit_resuming=1")
    plan = space.plan()
    space.cells = {row.experiment: read_resuming(plan, row).columns() for row in plan.rows}
    space.envs = space.pythons()
    return space


@pytest.mark.parametrize("loader", loaders(CASES, in_ci=["torchdata", "grain", "litdata"]))
def test_its_verdict(audited, loader):
    cell = audited.cells[loader]
    assert cell["resume"] == CASES[loader][1], cell
    assert len(cell["resume_cases"]) == {"litdata": 8, "mosaic": 8, "tfdata": 7, "webdataset": 1}.get(loader, 5)
    if loader == "litdata":
        assert [case.case for case in cell["resume_cases"] if case.resume == "lossy"] == [
            "twice in a row",
            "twice in a row, going on with 1 worker",
        ]


@pytest.mark.release
@pytest.mark.parametrize(("loader", "lost", "repeated"), [("datasets", 625, 125), ("litdata", 200, 200)])
def test_it_is_lossy_without_loaderbench_too(audited, loader, lost, repeated, tmp_path):
    process = run_outside(audited.envs[loader], tmp_path, ROOT / "docs" / "examples" / f"{loader}_resume.py")
    assert process.stdout.endswith(f"{lost} lost, {repeated} repeated\n"), process.stderr[-3000:]


@pytest.mark.parametrize("loader", loaders([name for name in CASES if name != "datasets"], ["torchdata", "litdata"]))
def test_an_export_goes_on_from_wherever_it_was_saved(audited, loader, tmp_path):
    export(standins.photo_folder(tmp_path / "photos"), folder := tmp_path / "export", loader)
    shutil.copy(PROBES / "resumed.py", folder)
    process = run_outside(audited.envs[loader], folder, "resumed.py")
    assert process.returncode == 0, process.stderr[-3000:]
    seen = json.loads(process.stdout.splitlines()[-1])
    assert seen is None if loader == "webdataset" else seen == dict.fromkeys([*seen, "another seed"], True)
