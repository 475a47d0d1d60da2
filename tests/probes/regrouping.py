"""Seeded trials of packing and of batching by duration, with made-up libraries."""

import random
from itertools import chain, islice
from types import SimpleNamespace

import numpy as np

from loaderkit.feeding.sequences import joined
from loaderkit.media.audio.padding import Pools, by_duration
from loaderkit.media.text.packing import Packer


class Library:
    def __init__(self, samples, at_once):
        self.batches, self.place = [samples[at : at + at_once] for at in range(0, len(samples), at_once)], 0

    def epoch(self, number):
        while self.place < len(self.batches):
            self.place += 1
            yield joined(self.batches[self.place - 1])
        self.place = 0

    def state_dict(self):
        return self.place

    def load_state_dict(self, place):
        self.place = place


def listed(batches):
    return [(batch.inputs.tolist(), batch.labels.tolist()) for batch in batches]


for seed in range(150):
    generator = random.Random(seed)
    lengths = [generator.choice([1, 2, 7, 30, generator.randint(1, 90)]) for _ in range(generator.randint(9, 40))]
    stream = iter(range(1, 10**6))
    samples = [{"id": at, "values": list(islice(stream, count)), "label": 0} for at, count in enumerate(lengths)]
    window, rows, at_once = generator.randint(2, 8), generator.randint(1, 4), generator.randint(1, 5)
    request = SimpleNamespace(batch_size=rows, ranks=1, rank=0, augment=True, seed=seed, options={"pool": rows})
    request.dataset = SimpleNamespace(settings={"window": window})

    whole = listed(Packer(Library(samples, at_once), request).epoch(0))
    kept = (sum(lengths) - 1) // window * window
    assert [*chain(*chain(*(inputs for inputs, _ in whole)))] == [*range(1, kept + 1)]
    assert [*chain(*chain(*(labels for _, labels in whole)))] == [*range(2, kept + 2)]

    pooled = list(Pools(library := Library(samples, at_once), request).epoch(0))
    assert len(pooled) == len(library.batches)
    assert sorted(chain(*(batch.ids.tolist() for batch in pooled))) == [*range(len(lengths))]
    assert sum(batch.units for batch in pooled) == sum(lengths)

    for kind, expected in ((Packer, whole), (Pools, listed(pooled))):
        first, second = sorted(generator.randint(1, len(expected)) for _ in range(2))
        state, delivered = None, []
        for count in (first, second - first, None):  # twice in a row
            part = kind(Library(samples, at_once), request)
            if state:
                part.load_state_dict(state)
            delivered += listed(islice(part.epoch(0), count))
            state = part.state_dict() if count else state
        assert delivered == expected, (seed, kind)

lengths = np.random.default_rng(0).lognormal(10, 0.7, 512).astype(int)
batches = by_duration(lengths.tolist(), 32, np.random.default_rng(0))
print(1 - lengths.sum() / sum(len(batch) * lengths[batch].max() for batch in batches))
