"""Packing tokens into windows, and batching sounds by duration, on top of a made-up library."""

from itertools import chain, count, islice
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaderkit.feeding.sequences import joined
from loaderkit.media.audio.padding import Pools, by_duration, task_size
from loaderkit.media.text.packing import Packer


class Library:
    """Delivers the samples in order, and can resume."""

    def __init__(self, samples, batch_size):
        self.batches = [samples[start : start + batch_size] for start in range(0, len(samples), batch_size)]
        self.place = 0

    def epoch(self, number):
        while self.place < len(self.batches):
            self.place += 1
            yield joined(self.batches[self.place - 1])
        self.place = 0

    def state_dict(self):
        return self.place

    def load_state_dict(self, place):
        self.place = place


class Case:
    """Samples of these lengths, whose values count up from 1 through the whole dataset."""

    def __init__(self, lengths, window, rows, library_batch_size, seed):
        values = count(1)
        self.lengths = lengths
        self.window = window
        self.samples = [
            {"id": number, "values": list(islice(values, length)), "label": 0} for number, length in enumerate(lengths)
        ]
        self.library_batch_size = library_batch_size
        self.request = SimpleNamespace(
            batch_size=rows,
            ranks=1,
            rank=0,
            augment=True,
            seed=seed,
            options={"pool": rows},
            workers=0,
            dataset=SimpleNamespace(
                settings={"window": window}, encoding="", count=len(lengths), units_per_sample=np.mean(lengths)
            ),
        )

    def library(self):
        return Library(self.samples, self.library_batch_size)

    def regrouped_by(self, kind):
        return kind(self.library(), self.request)


CASES = st.builds(
    Case,
    lengths=st.lists(st.sampled_from([1, 2, 7, 30]) | st.integers(1, 90), min_size=9, max_size=40),
    window=st.integers(2, 8),
    rows=st.integers(1, 4),
    library_batch_size=st.integers(1, 5),
    seed=st.integers(0, 1000),
)


def as_lists(batches):
    return [(batch.inputs.tolist(), batch.labels.tolist()) for batch in batches]


def flattened(tensors):
    return list(chain.from_iterable(tensor.flatten().tolist() for tensor in tensors))


@given(CASES)
def test_packing_drops_only_the_last_partial_window(case):
    batches = list(case.regrouped_by(Packer).epoch(0))
    kept = (sum(case.lengths) - 1) // case.window * case.window
    assert flattened(batch.inputs for batch in batches) == list(range(1, kept + 1))
    assert flattened(batch.labels for batch in batches) == list(range(2, kept + 2))


@given(CASES)
def test_pools_lose_nothing(case):
    batches = list(case.regrouped_by(Pools).epoch(0))
    assert len(batches) == len(case.library().batches)
    assert sorted(flattened(batch.ids for batch in batches)) == list(range(len(case.lengths)))
    assert sum(batch.units for batch in batches) == sum(case.lengths)


@pytest.mark.parametrize("kind", [Packer, Pools])
@given(case=CASES, data=st.data())
def test_both_resume_anywhere_twice_in_a_row(kind, case, data):
    whole = as_lists(case.regrouped_by(kind).epoch(0))
    first_stop = data.draw(st.integers(1, len(whole)))
    second_stop = data.draw(st.integers(first_stop, len(whole)))

    delivered = []
    state = None
    for steps in (first_stop, second_stop - first_stop, None):
        loader = case.regrouped_by(kind)
        if state:
            loader.load_state_dict(state)
        delivered += as_lists(islice(loader.epoch(0), steps))
        if steps:
            state = loader.state_dict()
    assert delivered == whole


def test_batches_by_duration_have_little_padding():
    lengths = np.random.default_rng(0).lognormal(10, 0.7, 512).astype(int)
    batches = by_duration(lengths.tolist(), 32, np.random.default_rng(0))
    padded = sum(len(batch) * lengths[batch].max() for batch in batches)
    assert lengths.sum() / padded > 0.9


@given(batches=st.integers(1, 3000), workers=st.integers(1, 16), most=st.integers(0, 60))
def test_tasks_leave_no_worker_much_more_than_its_share(batches, workers, most):
    size = task_size(batches, workers, most)
    assert 1 <= size <= max(most, 1)
    dealt = np.bincount(np.arange(batches) // size % workers)
    assert dealt.max() <= 1.125 * batches / workers + 1
