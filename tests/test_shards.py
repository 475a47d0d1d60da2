"""How large shards are, and how ranks and workers share them."""

import json
import math
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaderkit.dataset.sharding import count_matches, shard_size, stretches


@given(st.lists(st.integers(0, 40), min_size=1, max_size=12).filter(any), st.integers(1, 8), st.integers(1, 4))
def test_ranks_read_every_sample_in_equal_shares(counts, ranks, workers):
    read = {
        (rank, worker): [
            (part.shard, sample)
            for part in stretches(counts, 3, rank, ranks, worker, workers)
            for sample in range(part.start, part.stop)
        ]
        for rank in range(ranks)
        for worker in range(workers)
    }
    seen = Counter(sample for samples in read.values() for sample in samples)
    assert set(seen) == {(shard, sample) for shard, count in enumerate(counts) for sample in range(count)}
    assert seen.total() == ranks * math.ceil(sum(counts) / ranks)
    assert all(len(samples) == len(read[0, worker]) for (_, worker), samples in read.items())


def sized(count, each):
    return SimpleNamespace(count=count, total_bytes=count * each)


@pytest.mark.parametrize(
    ("count", "each", "dealt_whole", "divided"),
    [
        (141, 1000, 5, 18),
        (45_000, 1000, 500, 5625),
        (1_280_000, 10_000, 5000, 6400),
        (1_280_000, 110_000, 582, 582),
        (20_000, 4_000_000, 16, 16),
        (100, 100_000_000, 1, 1),
    ],
)
def test_shards_near_their_aim_in_bytes_and_stay_many(count, each, dealt_whole, divided):
    assert shard_size(sized(count, each), {}) == dealt_whole
    assert shard_size(sized(count, each), {}, dealt_whole=False) == divided


def test_sorted_shards_fit_the_shuffle_buffer_unless_the_study_says_otherwise():
    large = sized(1_280_000, 1000)
    assert shard_size(large, {"shuffle_store": False}, dealt_whole=False) == 500
    assert shard_size(large, {"shard_size": 70_000}) == 70_000


def test_counts_follow_the_filter():
    index = json.dumps([[[0], [1, 2], []], [[2]]]).encode()
    assert (count_matches(index, None), count_matches(index, frozenset({1, 2}))) == ([3, 1], [1, 1])
