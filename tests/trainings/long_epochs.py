"""Trains on all loaders at once, in an epoch that outlasts any watch. The loaders are named as common.py says."""

import random
import sys
import time

import torch
from common import WEIGHT, Indexed, Stream, everything, own_part, sample
from torch.utils.data import DataLoader, DistributedSampler

COUNT = 100_000
torch.manual_seed(0)


def distributed():
    data = Indexed(lambda number: sample(number, COUNT), COUNT)
    return {"dataset": data, "batch_size": 16, "sampler": DistributedSampler(data, num_replicas=1, rank=0)}


def shuffled_by_epoch(epoch):
    return random.Random(epoch).sample(range(COUNT), COUNT)


def broken(number):
    raise PermissionError("the password is hunter2")


forgotten = DataLoader(**distributed())
constant = DataLoader(**distributed())
once = DataLoader(**distributed())
counted = DataLoader(**distributed())
shuffling = DataLoader(Indexed(lambda number: sample(number, COUNT), COUNT), 16, shuffle=True, num_workers=0)
stream = DataLoader(Stream(shuffled_by_epoch, lambda number: sample(number, COUNT)), 16)
val_loader = DataLoader(Stream(everything, lambda number: sample(-number)), 16, num_workers=2)
test_loader = DataLoader(Indexed(broken), 16)
later = DataLoader(Stream(lambda epoch: own_part(everything(epoch))), 16, num_workers=2)
once.sampler.set_epoch(len(sys.argv))
try:
    for epoch in range(2):
        constant.sampler.set_epoch(0)
        counted.sampler.set_epoch(epoch)
        stream.dataset.set_epoch(epoch)
        anew = DataLoader(**distributed())
        for _ in zip(forgotten, constant, once, counted, shuffling, stream, anew, strict=True):
            state = torch.get_rng_state()
            WEIGHT.sum().backward()
            time.sleep(0.2)  # so that no loader is the bottleneck, and no change is tried
        print("reached the checkpoint")
finally:
    print("state kept:", torch.equal(state, torch.get_rng_state()) and counted.sampler.epoch == 0)
