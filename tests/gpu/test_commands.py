"""An exported loader and `profile`, each in a training script of its own on the GPU."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import material
import pytest
from libraries import INSTALLED

from loaderbench.advise import exporting
from loaderbench.inspect.survey import survey
from loaderbench.study.entries import resolve_loader
from loaderbench.study.transforms import resolve_transform

HERE = Path(__file__).resolve().parent
# Its batches are on the GPU, as is a tensor that its workers' Dataset holds. Its last loss has too few labels.
DATA_ON_THE_GPU = """
import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset, TensorDataset

class Weighted(Dataset):
    def __init__(self):
        self.weights = torch.ones(2).cuda()

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return index if self.weights is not None else 0

list(DataLoader(Weighted(), 4, num_workers=1))
model = torch.nn.Linear(3, 2).cuda()
features = torch.linspace(-2, 5, 48).view(16, 3)
features[5] = torch.nan
rows = TensorDataset(features.cuda(), (torch.arange(16) % 2).cuda())
for inputs, labels in DataLoader(rows, 4):
    cross_entropy(model(inputs), labels).backward()
cross_entropy(model(inputs), labels[:1])
"""


def run_python(folder, first_on_path, *arguments, status=0):
    path = os.pathsep.join(filter(None, [str(first_on_path), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr


@pytest.mark.parametrize("recipe", ["default", "tuned"])
@pytest.mark.parametrize("loader", INSTALLED)
def test_an_export_delivers_the_users_images_on_the_scripts_gpu(tmp_path, loader, recipe):
    # Validation lacks the first class, so its labels have to be moved.
    for split, classes, count in (("train", "abc", 46), ("val", "bc", 10)):
        for number in range(count):
            file = tmp_path / "photos" / split / classes[number % len(classes)] / f"{number}.jpg"
            file.parent.mkdir(parents=True, exist_ok=True)
            material.picture(number, flat=True).save(file, quality=95)
    found = survey(str(tmp_path / "photos"))
    what = exporting.Export(
        source=replace(found.source, size=material.SIZE, mean=material.MEAN, std=material.STD),
        loader=resolve_loader(loader, {}).set_up(False, exported=True),
        recipe=recipe,
        workers=2,
        batch_size=material.BATCH_SIZE,
        device="cuda",
        transform=resolve_transform("imagenet", "classification"),
        packages=[],
        formats=list(found.formats),
    )
    exporting.export(what, tmp_path / "export")
    [wheel] = (tmp_path / "export" / "loading").glob("*.whl")
    shutil.unpack_archive(wheel, tmp_path / "export", "zip")  # in place of pip, which would change the user's env
    run_python(tmp_path, tmp_path / "export", HERE / "exported_training.py", tmp_path / "seen.json")

    seen = json.loads((tmp_path / "seen.json").read_text())
    assert [len(seen[split]) for split in ("train", "val")] == [46, 10]
    for file, label, colour in seen["train"] + seen["val"]:
        assert label == "abc".index(Path(file).parent.name)
        assert colour == pytest.approx(material.picture(int(Path(file).stem), flat=True).getpixel((0, 0)), abs=4)


def test_profile_times_the_wait_on_the_gpu(tmp_path):
    options = ["--budget=3s", "--wait=2m", "--json=profile.json"]
    script = [sys.executable, HERE / "profiled_training.py"]
    run_python(tmp_path, HERE.parents[1] / "scripts", "-m", "loaderbench", "profile", *options, "--", *script)
    loaders = json.loads((tmp_path / "profile.json").read_text())["loaders"]
    [training] = [loader for loader in loaders if loader["role"] == "training"]
    assert training["timed_on_gpu"]
    assert training["is_bottleneck"]
    assert training["fixes"] or training["no_gain"]  # so changes were tried, with copies to the GPU


def test_profile_reads_batches_on_the_gpu_and_explains_a_crash_there(tmp_path):
    (tmp_path / "train.py").write_text(DATA_ON_THE_GPU)
    options = ["--wait=2m", "--json=profile.json", "--verify"]  # which has the losses recorded
    command = ["-m", "loaderbench", "profile", *options, "--", sys.executable, "train.py"]
    run_python(tmp_path, HERE.parents[1] / "scripts", *command, status=1)
    profile = json.loads((tmp_path / "profile.json").read_text())
    [training] = [loader for loader in profile["loaders"] if loader["role"] == "training"]
    inputs, labels = training["fields"]
    assert (inputs["min"], inputs["max"]) == (-2, 5)
    assert labels["histogram"].keys() == {"0", "1"}
    assert "not_finite" in [finding["code"] for finding in training["findings"]]
    [note] = profile["notes"]
    assert note.startswith("The script failed with ValueError")
