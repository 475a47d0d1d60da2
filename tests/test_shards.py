import json
import math
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from loaderbench.toolkit.shards import count_matches, stretches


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


def test_counts_follow_the_filter():
    index = json.dumps([[[0], [1, 2], []], [[2]]]).encode()
    assert (count_matches(index, None), count_matches(index, frozenset({1, 2}))) == ([3, 1], [1, 1])
