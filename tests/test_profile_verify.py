"""`profile --verify`: the copy that it runs in, its verdict on the losses, and whole runs."""

import os
import random
import subprocess
import time
from pathlib import Path

import pytest

from loaderbench.profile.agent.tuning.trial_messages import FirstSteps
from loaderbench.profile.cure import working_copy
from loaderbench.profile.cure.loss_comparison import compare_losses
from loaderbench.profile.cure.verification import _caveat_on_the_steps
from loaderbench.profile.cure.working_copy import WorkingCopy
from profiles import TORCHRUN, profile
from standins import write_files

DATA = """
import time, torch
from torch.utils.data import DataLoader

class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 400

    def __getitem__(self, index):
        time.sleep(0.005)
        return torch.arange(4.0) * (index % 17) / 17

def make(workers):
    return DataLoader(Slow(), 4, shuffle=True, num_workers=WORKERS)
"""
TRAIN = """
import argparse, os, time, torch
from project.data import make

parser = argparse.ArgumentParser()
parser.add_argument("--workers", type=int, default=0)
options = parser.parse_args()
torch.manual_seed(int(os.environ.get("RANK", 0)))
model = torch.nn.Linear(4, 1)
open("starts", "a").write("x")
loader = make(options.workers)
while True:
    for batch in loader:
        model(batch).square().mean().backward()
        time.sleep(0.01)
"""


def noise(seed, mean=1.0):
    generator = random.Random(seed)
    return [generator.gauss(mean, 0.1) for _ in range(40)]


FIRST = FirstSteps(rank=0, seed=1, weights=[7], other_generators={}, losses=noise(0))


@pytest.mark.parametrize(
    ("second", "changes_random_numbers", "verdict", "words"),
    [
        ({}, True, "agree", "exactly"),
        ({"losses": [loss + 0.001 for loss in noise(0)]}, False, "agree", "within 0.001"),
        ({"losses": noise(1)}, False, "differ", "seed and the first weights are the same"),
        ({"losses": noise(1)}, True, "alike", "other random numbers"),
        ({"losses": noise(1), "seed": 2}, False, "alike", "no fixed seed"),
        ({"losses": noise(1), "other_generators": {"numpy.random": 1}}, False, "alike", "numpy.random"),
        ({"losses": noise(1, mean=0.5), "weights": [8]}, False, "not compared", "resumes"),
        ({"losses": [float("nan")] * 9}, True, "differ", "not finite"),
        ({"losses": noise(0)[:2]}, False, "not compared", "too few"),
    ],
)
def test_the_verdict_on_the_losses(second, changes_random_numbers, verdict, words):
    result = compare_losses(FIRST, FIRST._replace(**second), changes_random_numbers)
    assert result.losses == verdict
    assert words in result.sentence


def test_a_gain_that_may_come_from_the_machines_load_has_a_caveat():
    assert "from 20 to 3.6 ms a step" in _caveat_on_the_steps(20, 3.6)
    assert _caveat_on_the_steps(20, 24) == _caveat_on_the_steps(0.1, 0.3) == _caveat_on_the_steps(None, 5) == ""


def test_writing_in_the_copy_never_reaches_the_users_outputs(tmp_path, monkeypatch):
    monkeypatch.setattr(working_copy, "MANY_FILES", 5)
    monkeypatch.setattr(working_copy, "LARGEST_COPIED_BYTES", 30)
    large = b"x" * 40
    files = {"train.py": b"open('../near/a')", "out/best.pt": large, "history.bin": large, "tokens.bin": large}
    files |= {f"{folder}/{number}.png": b"" for folder in ("photos", "plots") for number in range(9)}
    write_files(tmp_path / "project", files)
    write_files(tmp_path, {"near/a": b"a", "scratch/last.txt": b"old"})
    monkeypatch.chdir(tmp_path / "project")
    Path("runs").symlink_to(tmp_path / "scratch")
    time.sleep(0.02)
    copy = WorkingCopy(tmp_path / "copy", ["python", "train.py"])
    time.sleep(0.02)  # as a file's time is coarse
    for name in ("history.bin", "plots/new.png", "out/new.pt"):
        Path(name).write_bytes(b"first run")
    copy.unlink_outputs()

    there = copy.copy_of(Path.cwd())
    assert (there / "photos").is_symlink()
    assert (there / "tokens.bin").is_symlink()
    assert (there / "../near/a").read_bytes() == b"a"
    assert not (there / "out/new.pt").exists()
    for name in ("train.py", "out/best.pt", "history.bin", "plots/new.png", "runs/last.txt", "../near/a"):
        (there / name).write_bytes(b"second run")
        assert Path(name).read_bytes() != b"second run"
    assert copy.redirect(f"--out={Path.cwd()}/out") == f"--out={there}/out"
    assert copy.redirect("/elsewhere") == "/elsewhere"


def test_verify_is_refused_with_watch_only(space):
    said = space.command("profile", "--verify", "--watch-only", "--", "touch", "ran", status=2)
    assert "leave one of them out" in said
    assert not (space.folder / "ran").exists()


@pytest.mark.parametrize(
    ("launcher", "workers"),
    [
        pytest.param([], "0", id="patched module"),
        pytest.param(TORCHRUN, "workers", id="flag under torchrun", marks=pytest.mark.release),
    ],
)
def test_the_changed_script_runs_in_a_copy(space, torch_python, launcher, workers):
    data = DATA.replace("WORKERS", workers).encode()
    write_files(space.folder, {"project/__init__.py": b"", "project/data.py": data, "project/train.py": TRAIN.encode()})
    result = profile(space, torch_python, *launcher, "-m", "project.train", options="--budget=2s --verify")
    assert result["verification"]["gain"] > 0
    assert result["verification"]["losses"] == "agree"
    assert result["loaders"][0]["fixes"][0]["batches"] == "same"
    assert (space.folder / "project/data.py").read_bytes() == data
    assert (space.folder / "starts").read_text() == ("xx" if launcher else "x")
    assert "finish writing" not in result["said"]
    if launcher:
        assert result["loaders"][0]["fixes"][0]["change"].startswith("--workers ")
        if result["patch"]:  # on a busy machine, persistent workers gain too
            assert (space.folder / result["patch"]).read_text().count("num_workers=workers") == 2
    else:
        subprocess.run(result["patch_commands"][0].split(), cwd=space.folder, env=os.environ, check=True)
        assert b"num_workers=0" not in (space.folder / "project/data.py").read_bytes()
