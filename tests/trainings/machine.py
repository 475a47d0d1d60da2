"""Faults of the machine, named as common.py says. The test gives it a /dev/shm of 16 MB for the last three."""

import os

import torch
from common import Indexed, Stream, everything, own_part, run_cases, train
from torch.utils.data import DataLoader, get_worker_info


def by_shard(epoch, shards):
    worker = get_worker_info().id
    return everything(epoch)[worker::shards] if worker < shards else []


def on_one_core(worker):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


def on_its_own_core(worker):
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[worker]])


def large(number):
    return torch.full((50_000,), number / 7), number % 4


def idle_workers():
    train(DataLoader(Stream(lambda epoch: by_shard(epoch, shards=2)), 16, num_workers=3), epochs=1)


def idle_workers__by_few_batches():
    train(DataLoader(Indexed(), 128, shuffle=True, num_workers=3))


def fine_with_a_part_for_each():
    train(DataLoader(Stream(lambda epoch: own_part(everything(epoch))), 16, num_workers=3), epochs=1)


def workers_share_a_core():
    train(DataLoader(Indexed(), 16, shuffle=True, num_workers=2, worker_init_fn=on_one_core))


def fine_with_a_core_each():
    train(DataLoader(Indexed(), 16, shuffle=True, num_workers=2, worker_init_fn=on_its_own_core))


def fine_with_room():
    train(DataLoader(Indexed(large), 8, shuffle=True, num_workers=1))


def small_shared_memory():
    batches = iter(DataLoader(Indexed(large), 22, shuffle=True, num_workers=1))
    for _ in range(4):
        next(batches)  # only three batches fit, so this loop keeps none
        train([None], epochs=1)


def small_shared_memory__at_once():
    train(DataLoader(Indexed(large), 128, shuffle=True, num_workers=1))


run_cases(globals())
