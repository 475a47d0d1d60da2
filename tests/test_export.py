"""What an export is made of, and how it follows the user's data."""

import json
import re
import shutil
from dataclasses import replace

import pytest

import layouts
import standins
from exports import TORCHRUN, export, run_outside
from loaderbench.advise import exporting
from workspace import ROOT, Workspace

EXAMPLES = ROOT / "docs" / "examples"

FOLLOW = """
import collections, json, shutil, torch
from pathlib import Path
from load_data import make_loader

def counts(**settings):
    loader = make_loader(**settings)
    return collections.Counter(loader.classes[label] for _, labels in loader for label in labels.tolist())

early = make_loader("../val", train=False)
make_loader("../val")
seen = {"first": counts(), "other": counts(root="../other"), "again": counts(batch_size=5)}
seen["early"] = [label for _, labels in early for label in labels.tolist()]
seen["named"] = [batch[1].tolist() for batch in make_loader("../val", train=False, classes=["dogs", "x", "cats"])]
shutil.copy("../other/ants/000.jpg", "../photos/dogs/new.JPEG")
seen["added"] = counts()
validation = make_loader("../val", train=False)
seen["validation"] = [label for _, labels in validation for label in labels.tolist()]
seen["repeats"] = all(torch.equal(first[0], second[0]) for first, second in zip(list(validation), validation))
passes = [(loader := make_loader(batch_size=11))(0), loader(1), loader(0)]
seen["passes"] = [len(passes[0]), *(next(each)[1].tolist() for each in passes)]
seen["versions"] = sorted(len(list(folder.iterdir())) for folder in Path("stores").iterdir() if folder.is_dir())
try:
    make_loader("../other", train=False)
except Exception as error:
    seen["refusal"] = str(error)
try:
    for _ in (loader := make_loader()):
        next(iter(loader))
except Exception as error:
    seen["peek"] = str(error)
print(json.dumps(seen))
"""

HELD = """
import torch
from load_data import make_loader

loader = make_loader()
held = [(batch, [part.clone() for part in batch]) for _ in range(2) for batch in loader]
print(len(held), sum(all(map(torch.equal, batch, copies)) for batch, copies in held))
"""

EITHER = """
import json, torch
import load_data, load_data_shrunk

def sides(loader):
    assert sum(len(images) for images, _ in loader) == 8
    return max(min(entry.width, entry.height) for entry in loader.dataset.entries())

seen = [sides(each.make_loader()) for each in (load_data, load_data_shrunk, load_data_shrunk)]
seen += [sides(load_data.make_loader(shrink="raw:20")), sides(load_data_shrunk.make_loader(shrink="none"))]
validation = [next(iter(each.make_loader(train=False)))[0] for each in (load_data, load_data_shrunk)]
try:
    load_data.make_loader(shrink="256")
except Exception as error:
    print(json.dumps([seen, torch.equal(*validation), str(error)]))
"""


def test_a_users_transform_comes_with_its_modules_and_packages(tmp_path):
    own = {"my steps.py": b"from helpers.crops import train\n", "helpers/sizes.py": b"train = 1\n", "other.py": b""}
    own["helpers/crops.py"] = b"from helpers.sizes import train\n"
    standins.write_files(tmp_path / "code", own)
    photos, out = standins.photo_folder(tmp_path / "photos", count=3), tmp_path / "out"
    export(photos, out, transform=f"{tmp_path}/code/my steps.py:train", packages=["kornia"])
    assert {path.name for path in out.iterdir()} >= {"load_data.py", "loading", "my_my_steps.py", "helpers"}
    assert (out / "helpers" / "sizes.py").exists()
    assert "from my_my_steps import train as" in (out / "load_data.py").read_text()
    assert all("kornia" in (out / "loading" / name).read_text() for name in ("requirements.txt", "environment.yaml"))


def test_a_shrunk_choice_comes_with_its_own_loader_and_goes_with_the_next_export(tmp_path):
    photos, out = standins.photo_folder(tmp_path / "photos", count=3), tmp_path / "out"
    export(photos, out, "grain", shrunk=("ffcv", "raw:37"))
    lossless, shrunk = ((out / name).read_text() for name in ("load_data.py", "load_data_shrunk.py"))
    assert all(text in lossless for text in ("import grain as", 'SHRINK = "none"', "loading/requirements.txt"))
    assert all(text in shrunk for text in ("import ffcv as", 'SHRINK = "raw:37"', "loading/environment-shrunk.yaml"))
    assert "pip install" not in shrunk
    assert "ffcv" in (out / "loading" / "environment-shrunk.yaml").read_text()
    export(photos, out, "grain")
    assert not [*out.rglob("*shrunk*"), *out.rglob("ffcv*")]


@pytest.mark.parametrize("loader", ["pytorch", pytest.param("webdataset", marks=pytest.mark.slow)])
def test_it_trains_on_either_and_shrinks_once_and_validates_on_the_originals(space, loader):
    python = space.write({"e": {"dataset": "noise", "loader": loader}}).pythons()[loader]
    photos, out = standins.photo_folder(space.folder / "photos", count=8), space.folder / "out"
    export(photos, out, loader, shrunk=(loader, "jpeg:30"))
    process = run_outside(python, out, "-c", EITHER)
    assert process.returncode == 0, process.stderr[-3000:]
    sides, same_validation, refusal = json.loads(process.stdout)
    assert (sides, same_validation) == ([61, 30, 30, 20, 61], True)
    assert refusal.startswith("'256' is neither")
    said = [process.stderr.count(word) for word in ("Checking", "Shrinking", "Converting")]
    assert said == [1, 2, 0 if loader == "pytorch" else 3]


@pytest.mark.slow
def test_ffcv_loads_in_a_script_that_imported_numba_first(space):
    python = space.write({"e": {"dataset": "noise", "loader": "ffcv"}}).pythons()["ffcv"]
    export(standins.photo_folder(space.folder / "photos", ("cats", "dogs"), 8), out := space.folder / "out", "ffcv")
    first = "import os; os.environ['NUMBA_NUM_THREADS'] = '1'; import numba, load_data"
    done = run_outside(python, out, "-c", f"{first}; print(sum(len(labels) for _, labels in load_data.make_loader()))")
    assert done.stdout.split()[-1:] == ["8"], done.stderr[-3000:]


@pytest.mark.slow
@pytest.mark.parametrize("loader", ["ffcv", "dali"])  # which have batches' memory of their own
def test_the_default_recipe_never_overwrites_a_batch_that_is_held(space, loader):
    python = space.write({"e": {"dataset": "noise", "loader": loader}}).pythons()[loader]
    export(standins.photo_folder(space.folder / "photos", count=96), out := space.folder / "out", loader, "default")
    done = run_outside(python, out, "-c", HELD)
    assert done.stdout.split()[-2:] == ["24", "24"], done.stderr[-3000:]


def test_a_transform_file_does_not_hide_the_library(tmp_path):
    standins.write_files(tmp_path, {"datasets.py": b"train = 1\n"})
    export(
        standins.photo_folder(tmp_path / "photos"),
        tmp_path / "out",
        "datasets",
        transform=f"{tmp_path}/datasets.py:train",
    )
    assert {path.name for path in (tmp_path / "out").glob("*.py")} == {"load_data.py", "my_datasets.py"}


@pytest.mark.parametrize("loader", ["pytorch", pytest.param("webdataset", marks=pytest.mark.slow)])
def test_it_follows_the_data(space, loader):
    python = space.write({"e": {"dataset": "noise", "loader": loader}}).pythons()[loader]
    photos, out = standins.photo_folder(space.folder / "photos", ("cats", "dogs"), 10), space.folder / "out"
    standins.write_files(photos, {"bats/only.webp": standins.encoded(standins.picture(0), "WEBP")})
    standins.photo_folder(space.folder / "other", ("ants", "cats"), 6)
    standins.photo_folder(space.folder / "val", ("cats", "dogs"), 4)
    export(photos, out, loader)
    process = run_outside(python, out, "-c", FOLLOW)
    assert process.returncode == 0, process.stderr[-3000:]
    seen = json.loads(process.stdout)
    assert seen["first"] == seen["again"] == {"bats": 1, "cats": 5, "dogs": 5}
    assert (seen["other"], seen["added"]) == ({"ants": 3, "cats": 3}, {"bats": 1, "cats": 5, "dogs": 6})
    assert (seen["validation"], seen["repeats"]) == ([1, 1, 2, 2], True)
    assert (seen["early"], seen["named"]) == ([1, 1, 2, 2], [[2, 2, 0, 0]])
    assert seen["peek"].startswith("a new pass over the loader ended this one")
    assert seen["refusal"].endswith("has classes that the training data lacks: ants")
    steps, first, second, first_again = seen["passes"]
    assert (steps, first == first_again, first == second) == (2, True, False)
    assert seen["versions"] == [1, 1, 1]
    assert process.stderr.count("Checking the images") == 4  # and not for "again"


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [[], TORCHRUN], ids=["alone", "torchrun"])
def test_the_docs_script_trains_and_validates(tmp_path, launcher):
    space, out = Workspace(tmp_path).write({"e": {"dataset": "noise", "loader": "pytorch"}}), tmp_path / "out"
    export(standins.photo_folder(tmp_path / "train", count=16), out, transform=f"{EXAMPLES}/augment.py:train_transform")
    standins.photo_folder(tmp_path / "val", count=7)
    assert len((EXAMPLES / "train.py").read_text().splitlines()) <= 20
    script = shutil.copy(EXAMPLES / "train.py", out)
    process = run_outside(space.pythons()["pytorch"], out, *launcher, script, "../val")
    assert process.returncode == 0, process.stderr[-3000:]
    assert sum(map(int, re.findall(r"of (\d+) right", process.stdout))) == 3 * 7


def test_it_validates_on_the_file_beside_the_one_that_it_trains_on_and_never_guesses_labels(space):
    python = space.write({"e": {"dataset": "noise", "loader": "pytorch"}}).pythons()["pytorch"]
    root, out = layouts.shards(space.folder / "shards"), space.folder / "out"
    what = export(root / "train-*.tar", out, transform="paper")
    exporting.export(replace(what, source=replace(what.source, classes=[])), out)  # as after a race on a sample
    script = """
import glob, os, load_data
def labels(*root):
    print([label for _, labels in load_data.make_loader(*root, train=False) for label in labels.tolist()])
labels()
os.rename("../shards", "../moved")
labels("../moved")
for name in glob.glob("../moved/train*"):
    os.remove(name)
labels("../moved")
"""
    process = run_outside(python, out, "-c", script)
    expected = [layouts.label_of(index) for index in layouts.VAL]
    assert list(map(json.loads, process.stdout.splitlines())) == [expected, expected]
    assert "only it has all the classes" in process.stderr
