"""What the trials check before a speed counts: that the batches are the same, and that a cache would fit."""

import itertools
import random
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

from layouts import CLASSES, image
from loaderbench.profile.agent.tuning import batch_comparison, trial_survey, trials
from loaderbench.profile.agent.tuning.batch_difference import difference_between, values_in
from loaderbench.profile.agent.tuning.emulated_step import EmulatedSteps
from loaderbench.profile.agent.tuning.kept_loaders import LoaderParts
from loaderbench.profile.agent.tuning.trial_messages import Setting, TrialEpoch, TrialRequest, TrialStep
from loaderbench.profile.tuning import loaderkit_trials
from loaderbench.profile.tuning.candidates import Change
from loaderbench.profile.tuning.emulation import Emulation, Turn
from loaderbench.profile.tuning.loaderkit_trials import NoCache, cache_size
from loaderbench.profile.tuning.search import Search
from profiles import furnish, profile
from standins import write_files

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*multi-threaded")
PLAIN = Setting(workers=0, persistent=False, prefetch=2, pinned=False)
# Opening a file takes as long as on slow storage, so a cache gains on any machine.
SLOW_PHOTOS = """
import importlib.util, sys, time, torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

print("has loaderkit:", bool(importlib.util.find_spec("loaderkit")))
sys.addaudithook(lambda event, given: event == "open" and str(given[0]).endswith(".jpg") and time.sleep(0.01))
photos = datasets.ImageFolder("photos", transforms.Compose([transforms.RandomResizedCrop(32), transforms.ToTensor()]))
loader = DataLoader(photos, 60, shuffle=True, num_workers=2)
weight = torch.ones(1, requires_grad=True)
while True:
    for images, _ in loader:
        (weight * images.mean()).backward()
        time.sleep(0.01)
"""


class Made(torch.utils.data.Dataset):
    def __init__(self, make):
        self.make = make
        self.generator = np.random.default_rng()

    def __len__(self):
        return 32

    def __getitem__(self, index):
        return self.make(self, index)


def request_for(setting, **changes):
    request = TrialRequest(**dict.fromkeys(TrialRequest._fields, 0))
    return request._replace(setting=setting, start_method="fork", timeout_s=60, most_batches=None, **changes)


def compare(dataset, original=PLAIN, **changes):
    parts = LoaderParts(None, 1, DataLoader(dataset, batch_size=4, shuffle=True))
    return batch_comparison.compare(parts, request_for(original._replace(**changes)), original, count=4)


@pytest.fixture
def photos(tmp_path):
    write_files(tmp_path, {f"{CLASSES[number % 3]}/{number}.jpg": image(number) for number in range(24)})
    steps = [transforms.RandomResizedCrop(32), transforms.ColorJitter(0.4), transforms.ToTensor()]
    return datasets.ImageFolder(tmp_path, transforms.Compose([*steps, transforms.Normalize([0.5] * 3, [0.2] * 3)]))


@pytest.mark.parametrize("changes", [{}, {"workers": 2, "cache": "50MB"}])
def test_loaderkit_gives_the_same_crops_whatever_the_workers(photos, changes):
    result = compare(photos, loaderkit=True, **changes)
    assert (result.difference, result.why_not_compared) == (None, None)


def test_every_generator_is_seeded_for_each_batch():
    def draw(dataset, index):
        return {"a": torch.rand(1), "b": random.random(), "c": np.random.rand(2), "d": dataset.generator.random(2)}

    assert compare(Made(draw), workers=2).is_exact


def test_batches_out_of_order_are_compared_as_a_set():
    def stall_in_the_first_worker(_, index):
        time.sleep(0.05 if torch.utils.data.get_worker_info().id == 0 else 0)
        return index

    assert compare(Made(stall_in_the_first_worker), PLAIN._replace(workers=2), in_order=False).is_exact


def test_a_label_that_changes_in_a_worker_is_a_difference():
    result = compare(Made(lambda _, index: (index, int(torch.utils.data.get_worker_info() is None))), workers=1)
    assert result.difference == "`batch[1]` has other values"


def test_a_dataset_that_does_not_repeat_itself_is_not_passed():
    counter = itertools.count()
    result = compare(Made(lambda *_: next(counter)), loaderkit=True)
    assert result == (False, None, batch_comparison.NOT_REPEATABLE)


def test_only_pixels_may_differ_and_only_a_little():
    images = torch.rand(64, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    batch = {"images": images, "masks": torch.ones(64, 8, 8, dtype=torch.uint8), "boxes": images[:, 0, 0], "name": "a"}
    one_flipped = images.clone()
    one_flipped[5] = images[5].flip(-1)

    def difference(tolerates_pixels=True, **changes):
        return difference_between(values_in(batch), values_in(batch | changes), tolerates_pixels)

    assert difference(images=images + 0.5 / 255) is None
    assert difference(images=images + 0.5 / 255, tolerates_pixels=False)
    assert difference(images=images + 3 / 255)
    assert difference(images=one_flipped)
    assert difference(images=images.double())
    assert difference(masks=batch["masks"] + 1)
    assert difference(boxes=batch["boxes"] + 0.5 / 255)
    assert difference(name="b") == "`batch['name']` differs"


@pytest.mark.parametrize("setting", [PLAIN, PLAIN._replace(workers=2, persistent=True)])
@pytest.mark.parametrize("whole_epochs", [False, True])
def test_a_reading_thread_ends_with_its_turn(setting, whole_epochs):
    loader = DataLoader(range(99), num_workers=setting.workers, persistent_workers=setting.persistent)
    request = request_for(setting, reads_on_thread=True, whole_epochs=whole_epochs)
    for _ in range(2):
        epoch = trials._run_epoch(loader, EmulatedSteps([[0, 0]], is_parallel=False, cpu_scale=1), request)
        assert (len(epoch.steps) == 99, epoch.is_cut_short) == (whole_epochs, not whole_epochs)


def test_the_filling_of_the_queue_is_not_taken_for_the_steady_speed():
    timing = SimpleNamespace(batches=50, start_s=0.0, knows_length=True)
    emulation = SimpleNamespace(timing=timing, step_s=1.0, ignores_start=False, is_endless=False)
    steps = [TrialStep(wait_s, work_s=1.0, nominal_s=1.0) for wait_s in [1.0] * 3 + [0.0] * 12]
    turn = Emulation._estimate_epoch(emulation, TrialEpoch(steps, 0.0, is_cut_short=True), PLAIN._replace(workers=1))
    assert turn.epoch_s == 53


@pytest.mark.parametrize(("delay_s", "padding_s"), [(0.005, 0.009), (0.012, 0), (0.03, 0)])
def test_a_step_that_queues_less_than_the_real_one_is_padded(delay_s, padding_s):
    timing = SimpleNamespace(work_s=0.022)
    emulation = SimpleNamespace(timing=timing, steps=[[0.003, 0.005]], _delays_s=[delay_s], _release_s=0.0)
    Emulation.pad_the_step(emulation)
    assert emulation.padding_s == pytest.approx(padding_s)


def test_loaderkit_is_still_tried_when_the_time_is_up():
    changes = [Change("workers", 2), Change("workers", 4), Change("loaderkit", True), Change("prefetch", 8)]
    tried = []
    search = SimpleNamespace(
        original=PLAIN,
        turns={PLAIN: Turn(epoch_s=1, waiting_fraction=0.5, start_s=0)},
        candidates=SimpleNamespace(after=lambda *_: changes, apply=lambda change, _: change),
        emulation=SimpleNamespace(keep_only=lambda _: None),
        profile=SimpleNamespace(notes=[]),
        _share_of_time_used=lambda: 2,
        _is_improvement=lambda change, _: tried.append(change),
    )
    Search._climb(search)
    assert tried == [Change("workers", 2), Change("loaderkit", True)]
    assert len(search.profile.notes) == 1


def test_loaderkit_is_timed_against_torchs_loader_with_the_same_order():
    more_workers = PLAIN._replace(workers=4)
    ours = more_workers._replace(loaderkit=True)
    best = ours._replace(in_order=False)
    search = SimpleNamespace(original=PLAIN, _has_same_batches=lambda _: True)
    shown = Search._settings_to_show(search, [more_workers, ours, best])
    assert shown == [more_workers, ours, more_workers._replace(in_order=False), best]


def test_the_cache_is_sized_from_the_images_that_the_dataset_uses(photos):
    sizes = [photos.loader(path).size for path, _ in photos.samples[:5]]
    assert trial_survey._decoded_bytes(Subset(photos, range(5))) == sum(3 * width * height for width, height in sizes)
    assert trial_survey._decoded_bytes(Made(None)) is None


def test_a_cache_is_offered_only_if_it_fits_and_fills(monkeypatch):
    monkeypatch.setattr(loaderkit_trials, "available_memory", lambda: 10e9)

    def size(decoded_bytes, is_shared=False, instances=(1, 1), batches=10):
        epochs = [SimpleNamespace(start=SimpleNamespace(instance=instance)) for instance in instances]
        start = SimpleNamespace(world=1, dataset_length=100, replacement=False)
        loader = SimpleNamespace(settings=start, epochs=epochs, ranks={0: epochs}, role="training")
        timing = SimpleNamespace(batches=batches, samples_per_batch=10, knows_length=True)
        return cache_size(loader, timing, decoded_bytes, is_shared)

    assert (size(3.1e9), size(95e6)) == ("3.5GB", "110MB")
    for reason, arguments in {
        "need 6.6GB": {"decoded_bytes": 5.99e9},
        "room for 2.5GB": {"decoded_bytes": 3e9, "is_shared": True},
        "built again": {"decoded_bytes": 1e9, "instances": (1, 2)},
        "only a part": {"decoded_bytes": 1e9, "batches": 2},
    }.items():
        with pytest.raises(NoCache, match=reason):
            size(**arguments)


@pytest.mark.slow
def test_loaderkit_is_tried_and_verified_in_an_env_without_it(space, torch_python, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    (furnish(space).folder / "mine.py").write_text(SLOW_PHOTOS)
    result = profile(space, torch_python, "mine.py", options="--budget=3s --verify")
    fix = result["loaders"][0]["fixes"][0]
    assert "has loaderkit: False" in result["said"]
    assert (fix["settings"]["loaderkit"], fix["settings"]["cache"]) == (True, "10MB")
    assert fix["batches"] in ("same", "close")
    assert "+from loaderkit import DataLoader" in result["patch_lines"]
    assert (space.folder / result["patch_commands"][0].split()[-1]).is_file()
    assert result["verification"]["gain"] > 0
    assert result["verification"]["losses"] != "differ"
