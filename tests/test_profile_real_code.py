"""`profile` on unchanged training code of libraries that are installed from their packages."""

import json

import pytest

from profiles import codes, furnish, line_of, losses, profile, unwatched
from workspace import PROBES, Workspace

pytestmark = pytest.mark.slow

CELLS = [
    "import time, torch",
    "class Rows:\n    def __len__(self):\n        return 200\n    def __getitem__(self, index):\n"
    "        time.sleep(0.003)\n        return torch.rand(3), index % 4",
    "model = torch.nn.Linear(3, 1)\nloader = torch.utils.data.DataLoader(Rows(), 16)",
    "for epoch in range(2):\n    for rows, _ in loader:\n        model(rows).sum().backward()",
]


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("envs"))
    space.study.write_text(f"extends: {PROBES / 'users.yaml'}")
    return space.pythons()["trainers"]


def watch(space, *command):
    """Returns the profile, after checking that it has a training and a validation loader with no fault."""
    found = profile(furnish(space), *command, options="--budget=10m --watch-only")
    assert (found["ending"], found["notes"]) == ("finished", [])
    assert [(each["role"], codes(each)) for each in found["loaders"]] == [("training", []), ("validation", [])]
    return found


def test_ultralytics(space, python):
    training, validation = watch(space, python, "with_ultralytics.py", "3")["loaders"]
    assert (training["epochs"], training["batches"]) == (3, 18)
    assert training["line"] == validation["line"] == line_of(space, "with_ultralytics.py", "model.train(")
    assert {"same_order_every_epoch", "poorly_shuffled"} <= set(training["passed"])


def test_timms_loaders(space, python):
    command = [python, "with_timm.py", "photos", "3"]
    found = watch(space, *command)
    assert [(each["epochs"], each["batches"]) for each in found["loaders"]] == [(3, 33), (3, 12)]
    assert "RandAugment" in [stage["name"] for stage in found["loaders"][0]["stages"]]
    assert losses(found["said"]) == losses(unwatched(space, *command)) != []


def test_monai(space, python):
    command = [python, "with_monai.py", "3"]
    found = watch(space, *command)
    training = found["loaders"][0]
    assert (training["epochs"], training["batches"]) == (3, 48)
    assert training["is_bottleneck"] is not None
    assert training["hot_lines"][0]["line"].startswith("monai/")
    assert losses(found["said"]) == losses(unwatched(space, *command)) != []


@pytest.mark.release
def test_monais_thread_workers_are_not_checked(space, python):
    training, _ = watch(space, python, "with_monai.py", "2", "threads")["loaders"]
    assert training["batches"] == 32
    assert {"duplicates_across_workers", "same_randomness_across_workers"}.isdisjoint(training["passed"])


def test_a_notebooks_cells_are_named(space, python):
    empty = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    cells = [{"source": source, **empty} for source in CELLS]
    notebook = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
    (space.folder / "train.ipynb").write_text(json.dumps(notebook))
    [loader] = profile(space, python, "-m", "nbconvert", "--to=notebook", "--execute", "train.ipynb")["loaders"]
    assert (loader["line"], loader["hot_lines"][0]["line"]) == ("cell 3, line 2", "cell 2, line 5")
    assert "At cell 3, line 2," in loader["findings"][0]["message"]
