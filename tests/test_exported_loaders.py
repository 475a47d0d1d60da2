"""The libraries' exports, each run by that library's own Python, which has no loaderbench."""

import json
import shutil
from dataclasses import dataclass, replace

import pytest

import standins
from exports import TORCHRUN, export, judge, run_outside
from loaderbench.schema.jobs import DatasetJob, ShrinkJob
from loaderbench.study.entries import shipped_loaders
from loaderkit.feeding.promises import seed_limits
from network import Recorder
from workspace import OWN_TRANSFORMS, PROBES, Workspace


@dataclass(frozen=True)
class Case:
    dataset: str
    recipe: str
    transform: str
    arguments: list  # that Python is started with
    shrink: str = "none"  # otherwise it runs load_data_shrunk.py


ALONE = Case("photos", "tuned", f"{OWN_TRANSFORMS}:jitter", ["dump.py", "breaks", "fixed", "draws"])
TWO_RANKS = Case("boxes", "default", "paper", [*TORCHRUN, "dump.py"])
CASES = {
    "alone": ALONE,
    "two ranks": TWO_RANKS,
    "shrunk, alone": replace(ALONE, shrink="raw:36"),
    "shrunk, two ranks": replace(TWO_RANKS, shrink="jpeg:28"),
}
AUDITED = [(case, loader) for case in ("alone", "two ranks") for loader in shipped_loaders()]
AUDITED += [("shrunk, alone", "ffcv"), ("shrunk, two ranks", "pytorch")]
AUDITED_IN_CI = [("alone", "loaderkit"), ("two ranks", "webdataset"), ("shrunk, alone", "ffcv")]
REFUSE_DROP_LAST = ("squirrel", "webdataset")

HOLD_BATCHES = """
import torch
from load_data import make_loader

loader = make_loader()
held = [(batch, [part.clone() for part in batch]) for _ in range(2) for batch in loader]
print(len(held), sum(all(map(torch.equal, batch, copies)) for batch, copies in held))
"""
DROP_LAST_ON_A_RANK = """
import json, pathlib, torch
from load_data import make_loader

if __name__ == "__main__":
    torch.distributed.init_process_group()
    loader = make_loader(drop_last=True)
    steps = len(loader)
    epochs = [[batch.ids.tolist() for batch in loader.batches()] for _ in range(2)]
    pathlib.Path(f"rank-{torch.distributed.get_rank()}.json").write_text(json.dumps([steps, epochs]))
"""
FOLLOW_THE_DATA = """
import shutil
import load_data, load_data_shrunk

def count(script):
    print(sum(len(labels) for _, labels in script.make_loader(num_workers=0)))

for script in (load_data, load_data, load_data_shrunk, load_data_shrunk):
    count(script)
shutil.copy("../photos/cats/000.jpg", "../photos/dogs/new.jpg")
count(load_data)
"""


def in_tier(*values, in_ci):
    return pytest.param(*values, marks=pytest.mark.slow if in_ci else pytest.mark.release)


@pytest.fixture(scope="module")
def pythons(tmp_path_factory, chosen_loaders):
    space = Workspace(tmp_path_factory.mktemp("envs"))
    return space.write({"e": {"dataset": "noise", "loader": chosen_loaders}}).loaders_pythons(chosen_loaders)


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    """Gives each dataset's folder, and the pipeline's own scan of it by its name and its shrink."""
    space = Workspace(tmp_path_factory.mktemp("exports"))
    roots = {
        "photos": standins.odd_photo_folder(space.folder / 'it\'s "é" {{1}}'),
        "boxes": standins.odd_coco_folder(space.folder / "coco"),
    }
    datasets = {
        "photos": {"kind": "folder", "path": str(roots["photos"]), "size": 32, "skip_unreadable": True},
        "boxes": {"kind": "coco", "path": str(roots["boxes"]), "size": 32, "split": "val2017"},
    }
    grids = {
        f"e{number}": {"dataset": case.dataset, "loader": "pytorch", "shrink": case.shrink}
        for number, case in enumerate(CASES.values())
    }
    plan = space.write(grids, datasets=datasets).plan()
    scans = {job.source.path: job for job in plan.jobs_of(DatasetJob)}
    copies = {job.shrink: job for job in plan.jobs_of(ShrinkJob)}
    space.run(*(job.output for job in (*scans.values(), *copies.values())))
    references = {}
    for case in CASES.values():
        job = copies.get(case.shrink) or scans[str(roots[case.dataset])]
        references[case.dataset, case.shrink] = job.reference
    return roots, references


@pytest.mark.parametrize(("name", "loader"), [in_tier(*pair, in_ci=pair in AUDITED_IN_CI) for pair in AUDITED])
def test_an_export_passes_the_audit(scanned, pythons, torch_python, tmp_path, name, loader):
    case = CASES[name]
    roots, references = scanned
    dump = (PROBES / "dump.py").read_text()
    if case.shrink == "none":
        settings = export(roots[case.dataset], tmp_path, loader, case.recipe, case.transform)
    else:
        settings = export(roots[case.dataset], tmp_path, "grain", "tuned", case.transform, shrunk=(loader, case.shrink))
        dump = dump.replace("load_data", "load_data_shrunk")
    (tmp_path / "dump.py").write_text(dump)
    recorder = Recorder(tmp_path)
    process = run_outside(pythons[loader], tmp_path, *case.arguments, wrapper=recorder.wrapper)
    assert process.returncode == 0, process.stderr[-3000:]
    assert recorder.hosts() == set()

    [seen] = judge(torch_python, [(tmp_path, references[case.dataset, case.shrink], settings)])
    assert seen["findings"] == []
    assert seen["classes"][0] == seen["classes"][1]
    assert len({count for rank in seen["steps"] for count in rank}) == 1, "len() is every epoch's number of steps"
    assert seen["threads"][-1] < seen["threads"][0] + 3, "epochs that were left go on running"
    ranks = len(seen["validation"])
    assert seen["validation"] == [list(range(rank, seen["count"], ranks)) for rank in range(ranks)]
    if name == "alone":
        assert "cut.jpg" in process.stderr
        assert len(set(seen["draws"])) == 2 * 3 * seen["count"], "workers or epochs repeat random numbers"


@pytest.mark.parametrize("recipe", [in_tier("default", in_ci=False), in_tier("tuned", in_ci=True)])
@pytest.mark.parametrize("loader", shipped_loaders())
def test_an_export_keeps_its_promises_unless_its_library_says_otherwise(pythons, tmp_path, loader, recipe):
    out = tmp_path / "out"
    about = export(standins.photo_folder(tmp_path / "photos", count=44), out, loader, recipe).loader.about
    process = run_outside(pythons[loader], out, shutil.copy(PROBES / "promises.py", out))
    assert process.returncode == 0, process.stderr[-3000:]
    seen = json.loads(process.stdout.splitlines()[-1])
    assert (seen["ids"], seen["attributes"]) == (list(range(44)), [True, 8, 44])
    limits = seed_limits(vars(about), recipe, own_steps=False)
    assert set(seen["broken"]) <= {promise for limit in limits for promise in limit["breaks"]}
    if loader in REFUSE_DROP_LAST:
        assert "can't obey `drop_last`" in seen["drop_last"]
    else:
        assert seen["drop_last"] == {"steps": 5, "sizes": [8] * 5, "next epoch": 1}


@pytest.mark.parametrize(
    "loader", [in_tier(name, in_ci=name == "dali") for name in shipped_loaders() if name not in REFUSE_DROP_LAST]
)
def test_drop_last_gives_two_ranks_only_full_batches_that_repeat_no_sample(pythons, tmp_path, loader):
    out = tmp_path / "out"
    export(standins.photo_folder(tmp_path / "photos", count=58), out, loader)
    (out / "train.py").write_text(DROP_LAST_ON_A_RANK)
    process = run_outside(pythons[loader], out, *TORCHRUN, "train.py")
    assert process.returncode == 0, process.stderr[-3000:]
    steps, epochs = zip(*(json.loads((out / f"rank-{rank}.json").read_text()) for rank in range(2)), strict=True)
    assert steps == (3, 3)
    for first, second in zip(*epochs, strict=True):
        assert [len(batch) for batch in first] == [len(batch) for batch in second] == [8] * 3
        assert len({sample_id for batch in first + second for sample_id in batch}) == 48


@pytest.mark.release
def test_ffcv_loads_in_a_script_that_imported_numba_first(space):
    python = space.write({"e": {"dataset": "noise", "loader": "ffcv"}}).pythons()["ffcv"]
    out = space.folder / "out"
    export(standins.photo_folder(space.folder / "photos", ("cats", "dogs"), 8), out, "ffcv")
    first = "import os; os.environ['NUMBA_NUM_THREADS'] = '1'; import numba, load_data"
    done = run_outside(python, out, "-c", f"{first}; print(sum(len(labels) for _, labels in load_data.make_loader()))")
    assert done.stdout.split()[-1:] == ["8"], done.stderr[-3000:]


@pytest.mark.parametrize("loader", [in_tier("ffcv", in_ci=True), in_tier("dali", in_ci=False)])
def test_a_library_that_reuses_its_memory_never_overwrites_a_batch_that_is_held(pythons, tmp_path, loader):
    out = tmp_path / "out"
    export(standins.photo_folder(tmp_path / "photos", count=96), out, loader, "default")
    done = run_outside(pythons[loader], out, "-c", HOLD_BATCHES)
    assert done.stdout.split()[-2:] == ["24", "24"], done.stderr[-3000:]


@pytest.mark.slow
@pytest.mark.parametrize("loader", ["webdataset"])
def test_a_converted_store_is_made_once_and_follows_the_data(pythons, tmp_path, loader):
    out = tmp_path / "out"
    export(standins.photo_folder(tmp_path / "photos", count=8), out, loader, shrunk=(loader, "jpeg:30"))
    process = run_outside(pythons[loader], out, "-c", FOLLOW_THE_DATA)
    assert process.stdout.split() == ["8", "8", "8", "8", "9"], process.stderr[-3000:]
    assert [process.stderr.count(word) for word in ("Checking", "Shrinking", "Converting")] == [2, 1, 3]
