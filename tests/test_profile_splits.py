"""The checks of validation against training find each kind of fault, and leave its deliberate look-alikes alone."""

from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

from profiles import cases_in, codes, furnish, line_of, profile
from workspace import PROBES, Workspace

CODES = {"validation_overlaps_training", "random_validation", "augmentation_lost", "classes_differ"}
CASES = cases_in("splits.py")
LONG_EPOCH = """
from splits import *

val_loader = DataLoader(Photos(HELD_OUT, train=True, classes=CLASSES[::-1]), 16)
for _ in DataLoader(**shuffled(Photos(FILES * 100))):
    WEIGHT.sum().backward()
    time.sleep(0.1)
"""
LATE_VALIDATION = """
import transformers
from splits import *

class Model(torch.nn.Linear):
    def forward(self, image, labels):
        time.sleep(0.1)
        return {"loss": self.weight.sum()}

arguments = transformers.TrainingArguments("out", eval_strategy="epoch", save_strategy="no", use_cpu=True)
transformers.Trainer(Model(1, 1), arguments, train_dataset=Photos(FILES * 100), eval_dataset=Photos(HELD_OUT)).train()
"""
LATE_VALIDATION_OF_LIGHTNING = """
import lightning
from splits import *

class Model(lightning.LightningModule):
    def training_step(self, batch):
        time.sleep(0.1)
        return WEIGHT.sum()

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD([WEIGHT], lr=0.1)

    def val_dataloader(self):
        return DataLoader(Photos(HELD_OUT), 16)

trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", logger=False, num_sanity_val_steps=0)
trainer.fit(Model(), DataLoader(**shuffled(Photos(FILES * 100))))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    space = furnish(Workspace(tmp_path_factory.mktemp("splits")))
    pixels = np.random.default_rng(0).integers(0, 256, (120, 16, 16, 3), np.uint8)
    for number, picture in enumerate(pixels):
        file = space.folder / "pictures" / "abc"[number % 3] / f"{number}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(file)
    return space


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("envs"))
    space.study.write_text(f"extends: {PROBES / 'users.yaml'}")
    return space.pythons()["trainers"]


def loaders_by_case(result):
    loaders = defaultdict(list)
    for loader in result["loaders"]:
        line = int(loader["line"].partition(":")[2])
        [case] = [name for name, lines in CASES.items() if line in lines]
        loaders[case].append(loader)
    return loaders


def faults_of(loaders):
    return {code for loader in loaders for code in codes(loader)} & CODES


@pytest.fixture(scope="module")
def loaders(folder, torch_python):
    result = profile(folder, torch_python, "splits.py", options="--budget=10m")
    assert (result["ending"], result["notes"]) == ("finished", [])
    return loaders_by_case(result)


@pytest.mark.parametrize("case", CASES)
def test_a_pair_has_its_own_fault_and_no_other(loaders, case):
    assert len(loaders[case]) >= 2
    assert faults_of(loaders[case]) == {case.partition("__")[0]} & CODES
    notes = " ".join(note for loader in loaders[case] for note in loader["notes"])
    assert any(code in notes for code in CODES) == case.startswith("noted_")


@pytest.mark.parametrize("case", ["fine_files", "fine_samplers_without_augmentation"])
def test_correct_splits_pass_every_check(loaders, case):
    assert {code for loader in loaders[case] for code in loader["passed"]} >= CODES


def test_a_lost_augmentation_points_to_the_assignment(folder, loaders):
    [finding] = loaders["augmentation_lost__by_a_transform"][0]["findings"]
    assert finding["line"] == line_of(folder, "splits.py", "validation.dataset.transform =")
    assert "RandomHorizontalFlip" in finding["message"]


def test_the_watch_alone_finds_some_faults_and_raises_no_false_alarm(folder, torch_python):
    loaders = loaders_by_case(profile(folder, torch_python, "splits.py", options="--budget=10m --watch-only"))
    for case in CASES:
        assert faults_of(loaders[case]) <= {case.partition("__")[0]}, case
    assert faults_of(loaders["validation_overlaps_training__by_files"])
    assert faults_of(loaders["random_validation__by_one_dataset"])
    assert faults_of(loaders["augmentation_lost__by_a_transform"])
    assert "classes_differ" in str(loaders["classes_differ__by_another_order"][1]["not_checked"])


def test_faults_are_found_before_the_first_validation(folder, torch_python):
    (folder.folder / "long.py").write_text(LONG_EPOCH)
    result = profile(folder, torch_python, "long.py", options="--budget=1s")
    assert faults_of(result["loaders"]) == CODES


@pytest.mark.slow
@pytest.mark.parametrize("script", [LATE_VALIDATION, LATE_VALIDATION_OF_LIGHTNING], ids=["trainer", "lightning"])
def test_a_validation_loader_that_is_built_later_is_checked(folder, python, script):
    (folder.folder / "late.py").write_text(script)
    result = profile(folder, python, "late.py", options="--budget=1s")
    assert faults_of(result["loaders"]) == {"validation_overlaps_training"}
