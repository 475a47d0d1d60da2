"""The loaders that an export's `make_loader` gives, with PyTorch's own DataLoader as the library."""

import copy
import gc
import itertools
import multiprocessing
import pickle
import random
import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, SequentialSampler, Subset, default_collate

import layouts
import standins
from exports import imported, settings_for, write_export
from loaderbench.advise import exporting
from loaderkit import Loader, Recipe, ResumableLoader, UserError
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.request import Feed
from loaderkit.libraries import pytorch
from loaderkit.training.collating import collated

COUNT = 21


def script_for(data, folder, **settings):
    """Returns the names of a new export's script, which loads in this process."""
    write_export(data, folder, **settings)
    script = imported(folder)
    script.RECIPE.num_workers = 0
    return script


@pytest.fixture(scope="module", params=["default", "tuned"])
def make_loader(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    standins.photo_folder(folder / "photos" / "train", count=COUNT)
    standins.photo_folder(folder / "photos" / "val", ("dogs", "red pandas"), 7)
    return script_for(folder / "photos", folder / "out", recipe=request.param).make_loader


def labels_of(loader):
    return [label for _, labels in loader for label in labels.tolist()]


def ids_of(loader):
    return [sample_id for batch in loader.batches() for sample_id in batch.ids.tolist()]


def pixels_of(loader):
    return torch.cat([images for images, _ in loader])


def as_rank(monkeypatch, rank, ranks):
    monkeypatch.setenv("RANK", str(rank))
    monkeypatch.setenv("WORLD_SIZE", str(ranks))


def seed_the_script(seed):
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def next_random_numbers():
    return torch.rand(()).item(), random.random(), np.random.random()


def with_noise(samples):
    images, labels = default_collate(samples)
    return images + sum(next_random_numbers()), labels


@pytest.mark.parametrize("train", [True, False])
def test_it_has_what_scripts_ask_of_a_dataloader(make_loader, train):
    loader = make_loader(train=train, batch_size=5)
    dataset = loader.dataset
    assert isinstance(loader, DataLoader)
    assert isinstance(loader.sampler, DistributedSampler)
    assert (loader.batch_size, loader.num_workers, loader.drop_last) == (5, 0, False)
    assert len(dataset) == len(loader.sampler) == (COUNT if train else 7)
    assert dataset.classes == loader.classes == ["cats", "dogs", "red pandas"]
    assert dataset.targets == [dataset.class_to_idx[entry.file.split("/")[-2]] for entry in dataset.entries()]
    for batch in loader.batches():
        assert batch.labels.tolist() == [dataset.targets[sample_id] for sample_id in batch.ids]


def test_the_epoch_is_set_through_the_sampler_or_the_loader(make_loader):
    loader = make_loader()
    epochs = [ids_of(loader) for _ in range(3)]
    assert epochs[0] != epochs[1] != epochs[2]
    loader.sampler.set_epoch(1)
    assert (ids_of(loader), ids_of(loader)) == (epochs[1], epochs[2])
    loader.set_epoch(0)
    assert ids_of(loader) == epochs[0]
    passes = [loader(0), loader(1), loader(0)]
    first, second, first_again = (next(epoch)[1].tolist() for epoch in passes)
    assert (len(passes[0]), first == first_again, first == second) == (3, True, False)


def test_a_second_pass_at_once_is_an_error(make_loader):
    loader = make_loader()
    with pytest.raises(UserError, match="a new pass over the loader ended this one"):
        for _ in loader:
            next(iter(loader))


@pytest.mark.parametrize("ranks", [1, 2, 3, 9])
def test_the_ranks_validate_on_each_sample_once_and_no_script_sees_a_remainder(make_loader, monkeypatch, ranks):
    loader = make_loader(train=False, batch_size=3)
    delivered = []
    for rank in range(ranks):
        as_rank(monkeypatch, rank, ranks)
        assert len(loader.sampler) * ranks >= len(loader.dataset)
        assert ids_of(loader) == list(loader.sampler)
        delivered += ids_of(loader)
    assert sorted(delivered) == list(range(7))


def test_a_plain_dataloader_on_its_dataset_and_sampler_gives_the_same_samples(make_loader, monkeypatch):
    as_rank(monkeypatch, 1, 2)
    for loader in (make_loader(), make_loader(train=False)):
        loader.sampler.set_epoch(4)
        plain = DataLoader(loader.dataset, loader.batch_size, sampler=loader.sampler, collate_fn=loader.collate_fn)
        assert labels_of(plain) == labels_of(loader)
    assert (pixels_of(plain) - pixels_of(loader)).abs().mean() < 0.02


def test_its_dataset_can_be_indexed_split_and_pickled(make_loader):
    dataset = make_loader(train=False).dataset
    assert labels_of(DataLoader(Subset(dataset, range(3, 7)), 3)) == dataset.targets[3:]
    assert [label for _, label in dataset] == dataset.targets
    assert torch.equal(pickle.loads(pickle.dumps(dataset))[-1][0], dataset[6][0])
    augmented = make_loader().dataset
    assert not torch.equal(augmented[0][0], augmented[0][0])


def test_a_rebuild_that_could_lose_samples_is_refused(make_loader):
    loader = make_loader()
    with pytest.raises(UserError, match="already split over the ranks"):
        list(DataLoader(loader.dataset, batch_sampler=loader.batch_sampler))
    with pytest.raises(UserError, match="already split over the ranks"):
        type(loader)(loader.dataset, loader.settings, sampler=SequentialSampler(loader.dataset))


@pytest.mark.parametrize(
    ("part", "name", "value"),
    [
        ("", "num_workers", 4),
        ("", "generator", torch.Generator()),
        ("", "worker_init_fn", print),
        ("", "multiprocessing_context", "spawn"),
        ("dataset", "transform", print),
        ("dataset", "samples", []),
        ("dataset", "targets", [0] * COUNT),
        ("sampler", "shuffle", False),
        ("sampler", "seed", 1),
        ("batch_sampler", "batch_size", 3),
    ],
)
def test_a_change_that_it_would_not_follow_is_refused(make_loader, part, name, value):
    loader = make_loader()
    with pytest.raises(UserError, match=f"would not follow a change of `{name}`"):
        setattr(getattr(loader, part, loader), name, value)


def test_its_targets_can_be_changed_only_in_a_copy(make_loader):
    targets = make_loader().dataset.targets
    with pytest.raises(UserError, match="would not follow a change of `targets`"):
        targets[0] = 1
    for copied in (copy.copy(targets), copy.deepcopy(targets), targets[:]):
        assert copied == targets
        copied[0] = 1


def test_a_new_loader_for_each_epoch_is_warned_of_unless_it_is_told_its_epoch(make_loader, capfd):
    def warns(loader, epochs=1):
        for _ in range(epochs):
            labels_of(loader)
        return "repeats the order and the augmentation" in capfd.readouterr().err

    next(iter(make_loader(seed=71)))
    assert not warns(make_loader(seed=71))
    assert warns(make_loader(seed=71))
    assert not warns(make_loader(seed=71)(0))
    assert not warns(make_loader(seed=71, train=False))
    assert not warns(make_loader(seed=72), epochs=2)
    assert not warns(make_loader(seed=72), epochs=2)


def test_a_length_that_is_not_known_is_not_given_as_zero(make_loader):
    usual = make_loader()
    streamed = replace(usual.settings, read=lambda request: replace(usual.settings.read(request), steps=None))
    loader = Loader(usual.dataset, streamed)
    with pytest.raises(TypeError, match="the number of its batches isn't known"):
        len(loader)
    assert len(list(loader)) == len(usual)


def test_collate_fn_on_a_prefetching_thread_does_not_rewind_the_scripts_random_numbers(make_loader):
    is_collating = threading.Event()
    has_drawn = threading.Event()

    def slow_collate(samples):
        is_collating.set()
        return has_drawn.wait(30)

    loader = make_loader(collate_fn=slow_collate)
    seed_the_script(3)
    with ThreadPoolExecutor(1) as pool:
        batch = pool.submit(next, iter(loader))
        is_collating.wait(30)
        drawn = [next_random_numbers()]
        has_drawn.set()
        assert batch.result()
    drawn.append(next_random_numbers())
    seed_the_script(3)
    assert drawn == [next_random_numbers(), next_random_numbers()]


def test_an_index_never_gives_another_sample_than_its_target_is_for(tmp_path):
    photos = standins.photo_folder(tmp_path / "photos", count=12)
    dataset = script_for(photos, tmp_path / "out").make_loader().dataset
    damaged = photos / list(dataset.entries())[5].file
    damaged.write_bytes(b"no image")
    with pytest.raises(UserError, match=f"sample 5, {damaged}, can't be read"):
        dataset[5]


def recipe_with_library(tmp_path, monkeypatch, **definitions):
    """Returns a recipe that is written by hand, for PyTorch's library with these definitions added."""
    for name, value in definitions.items():
        monkeypatch.setattr(pytorch, name, value, raising=False)
    photos = standins.photo_folder(tmp_path / "photos", count=6)
    return Recipe(data=photos, stores=tmp_path / "stores", classes=[], transform="imagenet", size=32)


def test_a_recipe_that_is_written_by_hand_gets_the_options_that_make_its_library_safe(tmp_path, monkeypatch):
    about = pytorch.ABOUT | {"export_options": {"own_batches": True}}
    recipe = recipe_with_library(tmp_path, monkeypatch, ABOUT=about)
    assert recipe.make_loader().dataset.request.options == {"own_batches": True}
    recipe.options = {"own_batches": False}
    assert recipe.make_loader().dataset.request.options == {"own_batches": False}


def test_make_loader_refuses_drop_last_before_it_converts_the_data(tmp_path, monkeypatch):
    def write(*_):
        pytest.fail("it converted the data")

    recipe = recipe_with_library(tmp_path, monkeypatch, has_full_batches=lambda *_: False, write=write)
    with pytest.raises(UserError, match="can't obey `drop_last`"):
        recipe.make_loader(drop_last=True)


@pytest.mark.parametrize(("batch_size", "sizes"), [(8, [8, 8]), (7, [7, 7, 7]), (22, [])])
def test_drop_last_leaves_out_only_a_short_batch(make_loader, batch_size, sizes):
    loader = make_loader(batch_size=batch_size, drop_last=True)
    assert [len(labels) for _, labels in loader] == sizes
    assert len(loader) == len(sizes)
    validation = make_loader(train=False, batch_size=3, drop_last=True)
    assert (len(validation), ids_of(validation)) == (2, list(range(6)))


def test_collate_fn_gets_the_samples_of_each_batch(make_loader):
    loader = make_loader(collate_fn=lambda samples: {"samples": samples})
    for batch, (images, labels) in zip(loader, make_loader(), strict=True):
        assert all(type(label) is int for _, label in batch["samples"])
        stacked_images, stacked_labels = default_collate(batch["samples"])
        assert torch.equal(stacked_images, images)
        assert torch.equal(stacked_labels, labels)


def test_batches_go_to_the_device_that_is_given(make_loader):
    def with_weights(samples):
        return {"batch": default_collate(samples), "weights": torch.ones(len(samples))}

    assert {tensor.device.type for tensor in next(iter(make_loader(device="meta")))} == {"meta"}
    batch = collated(next(iter(make_loader(device="cpu"))), with_weights, torch.device("meta"))
    assert {tensor.device.type for tensor in (*batch["batch"], batch["weights"])} == {"meta"}


def test_its_workers_are_as_many_as_asked_for_and_end_with_it(make_loader):
    before = set(multiprocessing.active_children())
    gc.disable()
    try:
        batches = iter(make_loader(num_workers=1))
        next(batches)
        assert len(set(multiprocessing.active_children()) - before) == 1
        del batches
        assert set(multiprocessing.active_children()) <= before
    finally:
        gc.enable()


@pytest.mark.parametrize("arguments", [{}, {"num_workers": 2}, {"collate_fn": with_noise}], ids=",".join)
def test_a_seed_repeats_the_batches_whatever_the_scripts_own_seed(make_loader, arguments):
    def two_epochs(script_seed, seed):
        seed_the_script(script_seed)
        loader = make_loader(seed=seed, **arguments)
        return torch.stack([pixels_of(loader), pixels_of(loader)])

    first = two_epochs(script_seed=1, seed=5)
    assert torch.equal(first, two_epochs(script_seed=2, seed=5))
    assert not torch.equal(first, two_epochs(script_seed=1, seed=6))
    assert not torch.equal(*first)


@pytest.mark.parametrize("arguments", [{}, {"num_workers": 1}, {"collate_fn": with_noise}], ids=",".join)
@pytest.mark.parametrize("train", [True, False])
def test_loading_leaves_the_scripts_random_numbers_alone(make_loader, train, arguments):
    seed_the_script(3)
    with_loading = [next_random_numbers() for _ in make_loader(train=train, **arguments)]
    with_loading.append(next_random_numbers())
    seed_the_script(3)
    assert with_loading == [next_random_numbers() for _ in with_loading]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"batch_size": 0}, "`batch_size` must be a whole number of at least 1, not 0"),
        ({"num_workers": -1}, "`num_workers` must be"),
        ({"num_workers": 1.5}, "`num_workers` must be"),
        ({"seed": None}, "`seed` must be"),
        ({"collate_fn": "pad"}, "`collate_fn` must be callable"),
        ({"device": "gpu"}, "`device` must be such as"),
        ({"device": "cuda:99"}, "the number of GPUs"),
        ({"shrink": "256"}, "'256' is neither"),
        ({"max_unreadable": 5}, "a share from 0 to 1"),
        ({"max_unreadable": "0.1"}, "a share from 0 to 1, not '0.1'"),
    ],
)
def test_a_bad_argument_is_named_before_any_data_is_read(make_loader, arguments, words):
    with pytest.raises(UserError, match=words):
        make_loader("/nowhere", **arguments)


@pytest.mark.parametrize("setting", ["library", "layout", "transform", "storage", "classes"])
def test_a_bad_setting_is_named(tmp_path, setting):
    settings = {"data": tmp_path, "stores": tmp_path, "classes": [], "transform": "paper"}
    with pytest.raises(UserError, match="nonsense"):
        Recipe(**settings | {setting: "nonsense"})


def test_boxes_come_with_their_labels_from_the_dataset_too(tmp_path):
    script = script_for(standins.coco_folder(tmp_path / "coco"), tmp_path / "out", transform="paper")
    loader = script.make_loader(train=False, collate_fn=list)
    samples = [sample for batch in loader for sample in batch]
    assert [target["labels"].tolist() for _, target in samples] == loader.dataset.targets
    for index, (_, target) in enumerate(samples):
        torch.testing.assert_close(loader.dataset[index][1], target)


def test_it_trains_on_either_script_and_shrinks_once_and_validates_on_the_originals(tmp_path, capfd):
    out = tmp_path / "out"
    lossless = script_for(standins.photo_folder(tmp_path / "photos", count=8), out, shrunk=("pytorch", "jpeg:30"))
    shrunk = imported(out, "load_data_shrunk.py")

    def shorter_side(script, **arguments):
        loader = script.make_loader(num_workers=0, **arguments)
        assert len(labels_of(loader)) == 8
        return max(min(entry.width, entry.height) for entry in loader.dataset.entries())

    assert [shorter_side(shrunk), shorter_side(shrunk), shorter_side(lossless, shrink="raw:20")] == [30, 30, 20]
    assert capfd.readouterr().err.count("Shrinking") == 2
    assert torch.equal(pixels_of(lossless.make_loader()), pixels_of(shrunk.make_loader(shrink="none")))
    assert torch.equal(pixels_of(lossless.make_loader(train=False)), pixels_of(shrunk.make_loader(train=False)))


def test_it_follows_the_data(tmp_path):
    photos = standins.photo_folder(tmp_path / "photos", ("cats", "dogs"), 10)
    standins.write_files(photos, {"bats/only.webp": standins.encoded(standins.picture(0), "WEBP")})
    other = standins.photo_folder(tmp_path / "other", ("ants", "cats"), 6)
    val = standins.photo_folder(tmp_path / "val", ("cats", "dogs"), 4)
    make_loader = script_for(photos, tmp_path / "out").make_loader

    def counts(*root):
        loader = make_loader(*root)
        return Counter(loader.classes[label] for label in labels_of(loader))

    early = make_loader(val, train=False)
    make_loader(val)
    assert counts() == {"bats": 1, "cats": 5, "dogs": 5}
    assert counts(other) == {"ants": 3, "cats": 3}
    assert labels_of(early) == early.dataset.targets == [1, 1, 2, 2]
    assert labels_of(make_loader(val, train=False, classes=["dogs", "x", "cats"])) == [2, 2, 0, 0]

    shutil.copy(other / "ants" / "000.jpg", photos / "dogs" / "new.JPEG")
    assert counts() == {"bats": 1, "cats": 5, "dogs": 6}
    validation = make_loader(val, train=False)
    assert labels_of(validation) == [1, 1, 2, 2]
    assert torch.equal(pixels_of(validation), pixels_of(validation))
    stores = [folder for folder in (tmp_path / "out" / "stores").iterdir() if folder.is_dir()]
    assert [len(list(store.iterdir())) for store in stores] == [1, 1, 1]
    with pytest.raises(UserError, match=r"has classes that the training data lacks: ants$"):
        make_loader(other, train=False)


def test_it_validates_on_the_file_beside_the_one_that_it_trains_on_and_never_guesses_labels(tmp_path):
    shards = layouts.shards(tmp_path / "shards")
    export = settings_for(shards / "train-*.tar", transform="paper")
    after_a_race_on_a_sample = replace(export, source=replace(export.source, classes=[]), workers=0)
    make_loader = imported(exporting.export(after_a_race_on_a_sample, tmp_path / "out").folder).make_loader
    expected = [layouts.label_of(index) for index in layouts.VAL]
    assert labels_of(make_loader(train=False)) == expected
    moved = shards.rename(tmp_path / "moved")
    assert labels_of(make_loader(moved, train=False)) == expected
    for file in moved.glob("train*"):
        file.unlink()
    with pytest.raises(UserError, match="only it has all the classes"):
        make_loader(moved, train=False)


def feed_with_a_short_batch_at(place):
    """Returns a resumable library's `read`, whose epochs have four batches of two samples and one of a single one."""
    sizes = [2, 2, 2, 2]
    sizes.insert(place, 1)
    batches = torch.arange(9).split(sizes)

    def read(request):
        state = {"done": 0}

        def epoch(number):
            for ids in batches[state["done"] :]:
                state["done"] += 1
                yield Batch(ids, torch.zeros(len(ids), 3, 1, 1), ids)
            state["done"] = 0

        return Feed(epoch, 0, steps=5, full_steps=4, state_dict=state.copy, load_state_dict=state.update)

    return read


@pytest.mark.parametrize("place", range(5))
def test_a_resumed_run_drops_and_collates_as_an_unbroken_one_wherever_the_short_batch_is(make_loader, place):
    usual = make_loader(batch_size=2, drop_last=True, collate_fn=lambda rows: (rows[0][1], random.random()))
    settings = replace(usual.settings, read=feed_with_a_short_batch_at(place))
    loader = ResumableLoader(usual.dataset, settings)
    batches = []
    states = []
    for batch in itertools.chain(loader(0), loader(1)):
        batches.append(batch)
        states.append(loader.state_dict())
    assert len(set(batches)) == 8

    for done, state in enumerate(states, start=1):
        resumed = ResumableLoader(usual.dataset, settings)
        resumed.load_state_dict(state)
        assert resumed.epoch == done // 4
        assert [batch for epoch in range(resumed.epoch, 2) for batch in resumed(epoch)] == batches[done:]
    with pytest.raises(UserError, match=r"drop_last \(True then, False now\)"):
        ResumableLoader(usual.dataset, replace(settings, drop_last=False)).load_state_dict(states[0])
