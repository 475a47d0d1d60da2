"""loaderkit.DataLoader's workers: when they are kept for another epoch, and the memory that they send batches in."""

import gc
import multiprocessing
import os
import signal
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as v1

import dataloader_cases as cases
from dataloader_cases import Numbers, assert_like_torch, folder, shared_memory, worker_ids
from loaderkit import DataLoader
from loaderkit.dataloader import blocks, kept_workers, lingering, receiving
from workspace import wait_for

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture
def photos(tmp_path):
    return cases.write_photos(tmp_path)


@pytest.fixture(autouse=True)
def lingering_for_long(monkeypatch):
    """Each test starts with nothing left over, and what is kept stays even on a busy machine."""
    drop_leftovers()
    monkeypatch.setattr(lingering, "SECONDS", 600)
    yield
    drop_leftovers()


def drop_leftovers():
    kept_workers._idle.take()
    receiving._spares.take()


def workers_of_an_epoch(loader):
    iterator = iter(loader)
    ids = {worker.pid for worker in iterator._workers}
    for _ in iterator:
        pass
    return ids


def descriptors():
    return len(list(Path("/proc/self/fd").iterdir()))


def test_unchanged_workers_are_kept_until_their_loader_is_dropped(photos):
    loader = DataLoader(folder(photos), batch_size=4, num_workers=2)
    first = workers_of_an_epoch(loader)
    assert workers_of_an_epoch(loader) == first
    assert first <= worker_ids()
    del loader
    assert not first & worker_ids()


def test_an_error_that_the_script_remembers_keeps_no_worker_running(photos):
    loader = DataLoader(folder(photos, transform=v1.RandomCrop(500)), batch_size=12, num_workers=1)
    iterator = iter(loader)
    [worker] = iterator._workers
    with pytest.raises(ValueError) as remembered:
        next(iterator)
    assert list(iterator) == []
    workers_of_an_epoch(DataLoader(Numbers(1), num_workers=1))
    assert not worker.is_alive()
    assert "crop size" in str(remembered.value)


def test_a_loader_that_holds_its_own_iterator_is_freed_at_once(photos):
    loader = DataLoader(folder(photos), num_workers=1)
    loader.iterator = iter(loader)
    reference = weakref.ref(loader)
    del loader
    assert reference() is None


def test_soon_after_an_epoch_nothing_is_running_or_mapped(photos, monkeypatch):
    monkeypatch.setattr(lingering, "SECONDS", 0.05)
    before = shared_memory("batch")
    loader = DataLoader(folder(photos), batch_size=4, num_workers=2)
    ids = workers_of_an_epoch(loader)
    wait_for(lambda: shared_memory("batch") <= before and not ids & worker_ids(), seconds=60)


def test_another_loader_stops_the_idle_workers(photos):
    training = DataLoader(folder(photos), batch_size=4, num_workers=1)
    ids = workers_of_an_epoch(training)
    workers_of_an_epoch(DataLoader(Numbers(), num_workers=1))
    assert not ids & worker_ids()


def test_idle_workers_that_were_interrupted_are_replaced(photos):
    loader = DataLoader(folder(photos), batch_size=4, num_workers=1)
    [worker] = workers_of_an_epoch(loader)
    os.kill(worker, signal.SIGTERM)  # a worker ends quietly if that comes from its parent
    wait_for(lambda: worker not in worker_ids(), seconds=60)
    assert len(list(loader)) == 3


def rewrite_a_file(loader, photos):
    cases.picture(99).save(photos.samples[0][0])


CHANGES = {
    "a label": lambda loader, photos: photos.samples.__setitem__(0, (photos.samples[0][0], 7)),
    "the samples": lambda loader, photos: photos.samples.reverse(),
    "the indices": lambda loader, photos: loader.dataset.indices.reverse(),
    "the subset's dataset": lambda loader, photos: setattr(loader.dataset, "dataset", cases.cifar()),
    "a setting": lambda loader, photos: setattr(photos.transform.transforms[0], "size", (24, 24)),
    "a step": lambda loader, photos: photos.transform.transforms.insert(0, v1.RandomInvert(1)),
    "a hook": lambda loader, photos: photos.transform.transforms[-1].register_forward_hook(lambda *given: -given[2]),
    "the transform": lambda loader, photos: setattr(photos, "transform", cases.augmentation(cases.v2)),
    "target_transform": lambda loader, photos: setattr(photos, "target_transform", cases.noisy_label),
    "the file loader": lambda loader, photos: setattr(photos, "loader", cases.open_mirrored),
    "a file": rewrite_a_file,
    "num_workers": lambda loader, photos: setattr(loader, "num_workers", 2),
    "collate_fn": lambda loader, photos: setattr(loader, "collate_fn", tuple),
    "worker_init_fn": lambda loader, photos: setattr(loader, "worker_init_fn", torch.manual_seed),
    "generator": lambda loader, photos: setattr(loader, "generator", cases.seeded(3)),
    "the batch size": lambda loader, photos: setattr(loader.batch_sampler, "batch_size", 2),
}


@pytest.mark.parametrize(
    ("change", "is_persistent"), [*((change, False) for change in CHANGES), ("a setting", True), ("a file", True)]
)
def test_a_change_between_epochs_is_seen_when_torch_sees_it(tmp_path, change, is_persistent):
    def build():
        return data.Subset(folder(cases.write_photos(tmp_path, count=6)), [0, 1, 2, 5]), {}

    def script(loader):
        first = list(loader)
        CHANGES[change](loader, loader.dataset.dataset)
        return first, list(loader)

    assert_like_torch(build, script, num_workers=1, persistent_workers=is_persistent)


class Growing:
    """A batch sampler that makes the crops larger as each epoch but the first starts."""

    def __init__(self, dataset):
        self.dataset = dataset
        self.epoch = 0

    def __iter__(self):
        self.dataset.transform.transforms[0].size = (cases.SIDE + self.epoch, cases.SIDE)
        return iter([[0, 1]])


def test_what_a_sampler_changes_as_it_starts_is_seen(photos):
    def build():
        dataset = folder(photos)
        return dataset, {"batch_size": 1, "shuffle": None, "batch_sampler": Growing(dataset)}

    def script(loader):
        first = list(loader)
        loader.batch_sampler.epoch = 1
        return first, list(loader)

    assert_like_torch(build, script, num_workers=1)


class WithProperty(datasets.ImageFolder):
    samples = property(lambda self: vars(self)["samples"], lambda self, value: vars(self).update(samples=value))


def test_workers_that_run_the_users_code_are_not_kept(photos):
    own_step = v1.Compose([cases.augmentation(), v1.Lambda(torch.neg)])
    for dataset in (folder(photos, transform=own_step), WithProperty(photos, cases.augmentation())):
        loader = DataLoader(dataset, batch_size=6, num_workers=1)
        assert not workers_of_an_epoch(loader) & worker_ids()


def test_the_next_epochs_workers_fill_the_same_blocks():
    before = shared_memory("batch")
    loader = DataLoader(Numbers(1), num_workers=1)
    workers_of_an_epoch(loader)
    [block] = shared_memory("batch") - before
    workers_of_an_epoch(loader)
    assert shared_memory("batch") - before == {block}


@pytest.mark.parametrize("way", cases.WAYS_TO_HOLD)
def test_a_held_batch_is_never_overwritten(way):
    cases.assert_held_batches_stay(way)


def test_without_workers_a_held_batch_is_never_overwritten(photos):
    held = [(images[0].numpy(), images[0].clone()) for images, _ in DataLoader(folder(photos))]
    assert all(torch.equal(torch.from_numpy(array), copied) for array, copied in held)


def test_a_batch_that_a_fork_inherits_is_never_overwritten():
    iterator = iter(DataLoader(Numbers(30), num_workers=1))
    held = [next(iterator)[0]]
    context = multiprocessing.get_context("fork")
    epoch_ended = context.Event()

    def check():
        assert epoch_ended.wait(60)
        assert not held[0].numpy().any()

    child = context.Process(target=check)
    child.start()
    held.clear()
    assert [int(values[0, 0]) for values, _ in iterator] == list(range(1, 30))
    epoch_ended.set()
    child.join()
    assert child.exitcode == 0


def test_forks_between_the_parts_of_one_tensor_lose_none():
    values = []
    for part in DataLoader(cases.Slices(), batch_size=None, num_workers=1):
        values.append(int(part[0]))
        child = multiprocessing.get_context("fork").Process()
        child.start()
        child.join()
    assert values == [0, 1, 2, 3, 10, 11, 12, 13, 20, 21, 22, 23]


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_held_batches_take_no_more_descriptors_than_torchs(monkeypatch, strategy):
    monkeypatch.setattr(torch.multiprocessing, "_sharing_strategy", strategy)
    taken = {}
    for loader_class in (data.DataLoader, data.DataLoader, DataLoader):  # the first starts torch's helper process
        before = descriptors()
        held = list(loader_class(Numbers(3 * blocks.MOST_BLOCKS), num_workers=1))
        taken[loader_class] = descriptors() - before
        assert [int(values[0, -1]) for values, _ in held] == list(range(len(held)))
        del held
    closed_by_threads = 6  # a queue's pipes stay open for a moment
    assert taken[DataLoader] <= taken[data.DataLoader] + closed_by_threads


def test_held_labels_keep_no_shared_memory():
    before = shared_memory("batch")
    open_before = descriptors()
    labels = [label for _, label in DataLoader(Numbers(1500), num_workers=1)]
    assert len(shared_memory("batch") - before) < 8
    drop_leftovers()
    assert shared_memory("batch") <= before
    wait_for(lambda: descriptors() <= open_before, seconds=60)
    assert torch.cat(labels).tolist() == list(range(1500))


@pytest.mark.parametrize("is_persistent", [False, True])
def test_nothing_grows_over_many_epochs(is_persistent):
    gc.collect()
    before = shared_memory("batch")
    open_before = descriptors()
    loader = DataLoader(Numbers(8), num_workers=1, persistent_workers=is_persistent)
    for epoch in range(16):
        for _, label in loader:
            if epoch % 2 and label == 3:
                break
        assert len(shared_memory("batch") - before) < 8
    del loader
    wait_for(lambda: descriptors() <= open_before, seconds=60)


def test_only_the_workers_own_thread_gets_blocks():
    pool = blocks.BlockPool([])
    with ThreadPoolExecutor(1) as threads:
        assert threads.submit(pool.empty, (cases.LARGE,), torch.float32).result() is None


def test_batches_of_growing_sizes_dont_pile_up_blocks():
    before = shared_memory("batch")
    pool = blocks.BlockPool([])
    for size in range(cases.LARGE, cases.LARGE + 20):
        pool.begin_batch()
        assert pool.empty((size,), torch.float32).shape == (size,)
    assert len(shared_memory("batch") - before) == 1
    for _ in range(blocks.STALE_AFTER + 1):
        pool.begin_batch()
    assert shared_memory("batch") <= before
