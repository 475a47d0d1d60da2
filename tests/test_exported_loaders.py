"""Every loader's export, run by that loader's own Python, which has no loaderbench, and then audited."""

import shutil
from itertools import product

import pytest

import standins
from exports import TORCHRUN, export, judge, run_outside
from loaderbench.schema.jobs import DatasetJob, ShrinkJob
from loaderbench.study.entries import shipped_loaders
from network import Recorder
from workspace import OWN_TRANSFORMS, PROBES, Workspace

pytestmark = pytest.mark.slow

# The dataset, the recipe, the transform, and what Python is started with.
CASES = {
    "alone": ("photos", "tuned", f"{OWN_TRANSFORMS}:jitter", ["dump.py", "breaks", "fixed", "draws"]),
    "two ranks": ("boxes", "default", "paper", [*TORCHRUN, "dump.py"]),
}
SHRUNK = {"ffcv": ("alone", "raw:36"), "pytorch": ("two ranks", "jpeg:28")}  # that case again, from the second script


def recorded(python, folder, arguments):
    recorder = Recorder(folder)
    process = run_outside(python, folder, *arguments, wrapper=recorder.wrapper)
    process.hosts = recorder.hosts()
    return process


@pytest.fixture(scope="module")
def judged(tmp_path_factory, chosen_loaders):
    space = Workspace(tmp_path_factory.mktemp("exports"))
    roots = {
        "photos": standins.odd_photo_folder(space.folder / 'it\'s "é" {{1}}'),
        "boxes": standins.odd_coco_folder(space.folder / "coco"),
    }
    datasets = {"photos": {"kind": "folder", "skip_unreadable": True}, "boxes": {"kind": "coco", "split": "val2017"}}
    datasets = {name: entry | {"path": str(roots[name]), "size": 32} for name, entry in datasets.items()}
    grid = {"dataset": list(roots), "loader": ["pytorch", *chosen_loaders]}
    shrunk = {loader: SHRUNK[loader] for loader in chosen_loaders if loader in SHRUNK}
    grids = {loader: grid | {"dataset": CASES[case][0], "shrink": how} for loader, (case, how) in shrunk.items()}
    space.write({"e": grid, **grids}, datasets=datasets)
    copies = {job.shrink: job for job in space.plan().jobs_of(ShrinkJob)}
    pythons, scans = space.pythons(), {job.source.path: job for job in space.plan().jobs_of(DatasetJob)}
    space.run(*(job.output for job in (*scans.values(), *copies.values())))

    ran, dumps = {}, []
    for loader in chosen_loaders:
        for case, (data, recipe, transform, arguments) in CASES.items():
            what = export(roots[data], folder := space.folder / f"{loader}, {case}", loader, recipe, transform)
            shutil.copy(PROBES / "dump.py", folder)
            ran[loader, case] = recorded(pythons[loader], folder, arguments)
            dumps.append((folder, scans[str(roots[data])].reference, what))
    for loader, (case, how) in shrunk.items():
        data, _, transform, arguments = CASES[case]
        what = export(
            roots[data], folder := space.folder / f"{loader}, shrunk", "grain", "tuned", transform, (), (loader, how)
        )
        (folder / "dump.py").write_text((PROBES / "dump.py").read_text().replace("load_data", "load_data_shrunk"))
        ran[loader, "shrunk"] = recorded(pythons[loader], folder, arguments)
        dumps.append((folder, copies[how].reference, what))
    return dict(zip(ran, zip(ran.values(), judge(pythons["pytorch"], dumps), strict=True), strict=True))


@pytest.mark.parametrize(("case", "loader"), [*product(CASES, shipped_loaders()), *product(["shrunk"], SHRUNK)])
def test_an_export_passes_the_audit(judged, loader, case):
    process, seen = judged[loader, case]
    assert process.returncode == 0, process.stderr[-3000:]
    assert seen["findings"] == []
    assert process.hosts == set()
    assert seen["classes"][0] == seen["classes"][1]
    assert len({count for rank in seen["steps"] for count in rank}) == 1, "len() is every epoch's number of steps"
    assert seen["threads"][-1] < seen["threads"][0] + 3, "epochs that were left go on running"
    ranks = len(seen["validation"])
    assert seen["validation"] == [list(range(rank, seen["count"], ranks)) for rank in range(ranks)]
    if case == "alone":
        assert "cut.jpg" in process.stderr
        assert len(set(seen["draws"])) == 2 * 3 * seen["count"], "workers or epochs repeat random numbers"
