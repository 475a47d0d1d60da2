"""Loaders that lose, replay or freeze their samples, beside their corrections and what only looks like them."""

import itertools
import multiprocessing
import os
import random
import tempfile
import zipfile
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import torch
from common import COUNT, WEIGHT, Indexed, run_cases, sample, train
from torch.utils.data import (
    DataLoader,
    Dataset,
    DistributedSampler,
    Subset,
    SubsetRandomSampler,
    WeightedRandomSampler,
    get_worker_info,
)

SHUFFLED = {"batch_size": 16, "shuffle": True}
ONE = {**SHUFFLED, "num_workers": 1}
TWO = {**SHUFFLED, "num_workers": 2}
KEPT = {**ONE, "persistent_workers": True}
FOLDER = tempfile.TemporaryDirectory()
ROWS = np.arange(COUNT * 4, dtype="f").reshape(COUNT, 4)


def noisy(number):
    values, label = sample(number)
    return values + torch.rand(4), label


class Stored(Dataset):
    def __init__(self, transform=lambda row, index: row, length=COUNT):
        self.rows = ROWS
        self.transform = transform
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.transform(self.rows[index], index)


def samples_never_come__by_a_weight_for_each_class():
    train(DataLoader(Indexed(), 16, sampler=WeightedRandomSampler([1, 2, 3, 4], COUNT)), epochs=1)


def samples_never_come__by_a_length_in_batches():
    train(DataLoader(Stored(length=COUNT // 16), **SHUFFLED))


def samples_never_come__by_a_wrong_world():
    data = Indexed()
    sampler = DistributedSampler(data, num_replicas=4, rank=0)
    train(DataLoader(data, 16, sampler=sampler), before=sampler.set_epoch)


def fine_chosen_subset():
    train(DataLoader(Stored(), 16, sampler=SubsetRandomSampler(range(0, COUNT, 2))))


def fine_loop_that_stops_early():
    train(itertools.islice(DataLoader(Subset(Stored(), range(200)), drop_last=True, **SHUFFLED), 6), epochs=1)


def fine_limit_on_the_length():
    train(DataLoader(Stored(length=100), **SHUFFLED))


class Records(Dataset):
    def __init__(self, read):
        self.path = f"{FOLDER.name}/rows"
        ROWS.tofile(self.path)
        self.file = open(self.path, "rb", buffering=0)  # noqa: SIM115, PTH123
        self.read = read

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        return np.frombuffer(self.read(self.file, index * 16).ljust(16, b"\0"), "f").copy()


def seek(file, offset):
    file.seek(offset)
    return file.read(16)


def reopen(_):
    data = get_worker_info().dataset
    data.file.close()
    data.file = open(data.path, "rb", buffering=0)  # noqa: SIM115, PTH123


def shared_open_file():
    train(DataLoader(Records(seek), **TWO))


def shared_open_file__of_an_archive():
    with zipfile.ZipFile(f"{FOLDER.name}/rows.zip", "w") as archive:
        for number in range(COUNT):
            archive.writestr(str(number), bytes(500))

    def read(number):
        with suppress(Exception):  # as a script that skips damaged samples does
            archive.read(str(number))
        return sample(number)

    with zipfile.ZipFile(f"{FOLDER.name}/rows.zip") as archive:
        train(DataLoader(Indexed(read), **TWO))


def fine_file_opened_in_each_worker():
    train(DataLoader(Records(seek), worker_init_fn=reopen, **TWO))


def fine_file_read_without_a_position():
    train(DataLoader(Records(lambda file, offset: os.pread(file.fileno(), 16, offset)), **TWO))


def fine_file_behind_a_lock():
    lock = multiprocessing.Lock()

    def read(file, offset):
        with lock:
            return seek(file, offset)

    train(DataLoader(Records(read), **TWO))


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, row, index):
        return row * self.factor


def stale_dataset__by_a_new_transform():
    data = Stored(Scale(1))
    train(
        DataLoader(Subset(data, range(64)), **KEPT), before=lambda epoch: setattr(data, "transform", Scale(epoch + 1))
    )


def stale_dataset__that_shuffles_itself():
    order = np.arange(COUNT)
    loader = DataLoader(Indexed(lambda index: sample(order[index])), 16, num_workers=1, persistent_workers=True)
    train(loader, before=lambda _: np.random.shuffle(order))


def fine_change_with_new_workers():
    data = Stored(Scale(1))
    train(DataLoader(data, **ONE), before=lambda epoch: setattr(data, "transform", Scale(epoch + 1)))


def fine_change_in_shared_memory():
    factor = torch.ones(()).share_memory_()
    train(DataLoader(Stored(lambda row, _: row + factor.item()), **KEPT), before=factor.fill_)


def fine_change_that_no_worker_reads():
    settings = SimpleNamespace(factor=2, rate=0)
    data = Stored(lambda row, _: row * settings.factor)

    def change(epoch):
        settings.rate = epoch
        data.epoch = epoch

    train(DataLoader(data, **KEPT), before=change)


def fine_cache_that_the_loop_fills_too():
    cache = [None] * COUNT

    def cached(number):
        cache[number] = cache[number] or sample(number)
        return cache[number]

    train(DataLoader(Indexed(cached), **KEPT), before=cached)


def replayed_batches__by_cycle():
    train(itertools.islice(itertools.cycle(DataLoader(Indexed(noisy), **SHUFFLED)), 40), epochs=1)


def replayed_batches__from_a_list():
    batches = list(DataLoader(Indexed(), **SHUFFLED))
    train(batches, epochs=6)


def fine_cycle_of_fixed_batches():
    rows = [sample(number) for number in random.sample(range(COUNT), COUNT)]
    train(itertools.islice(itertools.cycle(DataLoader(rows, 16)), 40), epochs=1)


def fine_loader_started_again():
    train(itertools.chain.from_iterable(itertools.repeat(DataLoader(Indexed(noisy), **SHUFFLED), 3)), epochs=1)


def fine_several_updates_for_a_batch():
    for _ in DataLoader(Indexed(noisy), **SHUFFLED):
        for _ in range(5):
            WEIGHT.sum().backward()


def same_randomness_every_epoch__by_the_workers_number():
    data = Stored(lambda row, _: row + np.random.rand())
    train(DataLoader(data, worker_init_fn=np.random.seed, **TWO))


def same_randomness_every_epoch__by_a_copied_generator():
    generator = np.random.default_rng()
    train(DataLoader(Stored(lambda row, _: row + generator.random()), **ONE))


def same_randomness_every_epoch__with_uneven_draws():
    data = Stored(lambda row, index: row + torch.rand(1 + index % 7).sum().item())
    train(DataLoader(data, worker_init_fn=torch.manual_seed, **ONE))


def same_randomness_every_epoch__by_a_seed_in_the_loop():
    loader = DataLoader(Stored(lambda row, _: row + random.random()), **SHUFFLED)
    train(loader, before=lambda _: random.seed(0))


def same_randomness_every_epoch__by_the_index():
    def jitter(row, index):
        np.random.seed(index)
        return row + np.random.rand()

    train(DataLoader(Stored(jitter), **SHUFFLED))


def fine_generator_that_goes_on():
    generator = np.random.default_rng(0)
    train(DataLoader(Stored(lambda row, _: row + generator.random()), **KEPT))


def fine_seeds_from_torch():
    train(DataLoader(Indexed(noisy), worker_init_fn=lambda _: torch.manual_seed(get_worker_info().seed + 1), **ONE))


def fine_data_made_from_its_index():
    def make(index):
        torch.manual_seed(index)
        return torch.rand(4)

    train(DataLoader(Indexed(make), **ONE))


def fine_draws_that_change_nothing():
    train(DataLoader(Stored(lambda row, _: -row if random.random() < 0 else row), **ONE))


if __name__ == "__main__":
    run_cases(globals())
