"""The shared memory in which workers hand waveforms over: what is still held must never be written again."""

import os
import pickle
from functools import partial

import numpy as np
import pytest
import torch

import loaderkit
from loaderkit.feeding.slots import Plan, Slots

LENGTHS = [1000 + number for number in range(40)]
LENGTHS[7] = 5000  # too large for a slot


class Arrays:
    def __len__(self):
        return len(LENGTHS)

    def __getitem__(self, number):
        return np.full(LENGTHS[number], number, np.float32)


def in_a_slot(slots, arrays):
    filled = slots.concatenate(arrays, np.float32)
    return {"in_a_slot": filled is not None, "values": np.concatenate(arrays) if filled is None else filled}


def make_loader(loader_class=torch.utils.data.DataLoader, **settings):
    slots = Slots.create(Plan(workers=2, per_worker=6, slot_bytes=8000))
    return loader_class(Arrays(), num_workers=2, collate_fn=partial(in_a_slot, slots), **settings)


def are_intact(views):
    return all(len(view) and (view == number).all() for number, view in enumerate(views))


@pytest.mark.parametrize("loader_class", [torch.utils.data.DataLoader, loaderkit.DataLoader])
def test_slots_are_used_again_even_after_a_pass_that_was_left(loader_class):
    loader = make_loader(loader_class, persistent_workers=True)
    for _ in range(4):
        next(iter(loader))
    seen = [(batch["in_a_slot"], batch["values"].tolist()) for batch in loader]
    assert seen == [(number != 7, [number] * length) for number, length in enumerate(LENGTHS)]


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_view_that_is_kept_is_never_overwritten(start_method):
    loader = make_loader(persistent_workers=True, multiprocessing_context=start_method)
    kept = [(batch["in_a_slot"], batch["values"][5:][:10]) for batch in loader]
    assert sum(in_a_slot for in_a_slot, _ in kept) == 12
    assert not any(batch["in_a_slot"] for batch in loader)
    del loader
    assert are_intact(view for _, view in kept)


def test_two_passes_at_once_do_not_share_a_slot():
    loader = make_loader()
    pairs = [(first["values"], second["values"]) for first, second in zip(loader, loader, strict=True)]
    assert are_intact(first for first, _ in pairs)
    assert are_intact(second for _, second in pairs)
    assert not any(np.shares_memory(first, second) for first, second in pairs)


def test_a_fork_that_drops_its_copy_frees_nothing():
    loader = make_loader(persistent_workers=True)
    kept = [next(iter(loader))["values"]]
    child = os.fork()
    if not child:
        kept.clear()
        os._exit(0)
    os.waitpid(child, 0)
    assert len(list(loader)) == len(LENGTHS)
    assert not any(np.shares_memory(kept[0], batch["values"]) for batch in loader)
    assert are_intact(kept)


def test_a_copy_outside_a_worker_has_no_slots():
    slots = Slots.create(Plan(workers=1, per_worker=1, slot_bytes=8))
    assert pickle.loads(pickle.dumps(slots)) is None
    assert slots.concatenate([np.ones(1, np.float32)], np.float32) is None
