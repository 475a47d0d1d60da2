"""The order's audit, on simulated loaders of class-sorted data."""

import random
from itertools import chain, product, zip_longest

import pytest

from loaderbench.audits.base import Case
from loaderbench.audits.order import Order, shuffle_score
from loaderbench.schema.findings import Code
from loaderbench.schema.records import AuditResult
from loaderkit.dataset.manifest import Entry


def cut(ids, size):
    return [ids[start : start + size] for start in range(0, len(ids), size)]


def in_turns(streams):
    return [item for turn in zip_longest(*streams) for item in turn if item is not None]


def through_buffer(ids, size, generator):
    held, delivered = [], []
    for sample_id in ids:
        held.append(sample_id)
        if len(held) >= size:
            delivered.append(held.pop(generator.randrange(size)))
    return delivered + generator.sample(held, len(held))


def streamed(ids, shard, buffer, workers, batch, generator):
    shards = cut(ids, shard)
    generator.shuffle(shards)
    streams = [through_buffer(chain(*shards[worker::workers]), buffer, generator) for worker in range(workers)]
    return in_turns(cut(stream, batch) for stream in streams)


def audited(count, epoch):
    """`epoch` takes a random generator, and gives each rank's batches."""
    generator, result = random.Random(count), AuditResult()
    first, second = epoch(generator), epoch(generator)
    ranks = [Order(Case(None, [], set(range(count)), 0, 0)) for _ in first]
    for audit, *epochs in zip(ranks, first, second, strict=True):
        for batches in epochs:
            audit.epoch(batches)
    ranks[0].conclude(ranks, result)
    return result


def barely_mixed(result):
    return Code.POORLY_SHUFFLED in [found.code for found in result.findings]


STREAMS = {  # samples, shard, buffer, workers, batch
    "one shard, a small buffer": (400, 400, 16, 1, 64),
    "a batch of most of the dataset": (400, 400, 16, 1, 256),
    "a small dataset": (64, 64, 4, 1, 8),
    "many workers, small batches": (6432, 322, 16, 16, 4),
    "many workers, single samples": (6432, 322, 16, 16, 1),
    "each worker shuffles one whole shard": (640, 80, 1000, 8, 8),
}


@pytest.mark.parametrize("name", STREAMS)
def test_a_weak_shuffle_passes_only_on_a_mixed_store(name):
    count, *settings = STREAMS[name]
    mixed = random.Random(0).sample(range(count), count)
    assert barely_mixed(audited(count, lambda generator: [streamed([*range(count)], *settings, generator)]))
    assert not barely_mixed(audited(count, lambda generator: [streamed(mixed, *settings, generator)]))


def test_a_buffer_of_several_shards_passes():
    assert not audited(6432, lambda generator: [streamed([*range(6432)], 322, 1000, 2, 64, generator)]).findings


def test_interleaved_sorted_shards_are_barely_mixed():
    assert barely_mixed(audited(6400, lambda _: [cut(in_turns(cut([*range(6400)], 400)), 64)]))


def test_the_score_does_not_depend_on_the_datasets_size():
    small, large = (
        shuffle_score(set(range(count)), through_buffer(range(count), count // 25, random.Random(0)))
        for count in (400, 40_000)
    )
    assert small == pytest.approx(large, abs=0.03)


@pytest.mark.parametrize(("ranks", "batch"), list(product((1, 2, 4), (1, 2, 3, 8, 64))))
def test_true_shuffles_pass(ranks, batch):
    for count in range(16 * ranks, 16 * ranks + 60):

        def epoch(generator, count=count):
            ids = generator.sample(range(count), count)
            ids += ids[: -count % ranks]
            return [cut(ids[rank::ranks], batch) for rank in range(ranks)]

        result = audited(count, epoch)
        assert not result.findings
        assert 0.75 < result.shuffle_score <= 1


def test_a_batch_may_be_read_in_stored_order():
    result = audited(2000, lambda generator: [[sorted(ids) for ids in cut(generator.sample(range(2000), 2000), 256)]])
    assert not result.findings


def test_ranks_that_each_shuffle_their_own_part_mix_a_step_together():
    parts = cut([*range(800)], 200)
    assert not audited(800, lambda generator: [cut(generator.sample(part, 200), 8) for part in parts]).findings


def test_only_expected_samples_count():
    kept = [*range(0, 1000, 10)]
    assert shuffle_score(set(kept), [999, *kept, -1, *kept[:3]]) == 0


@pytest.mark.parametrize("batches", [[], [[*range(15)]], [[*range(100, 200)]]])
def test_too_few_samples_are_not_judged(batches):
    result = audited(100, lambda _: [batches])
    assert (result.shuffle_score, result.findings, len(result.not_checked)) == (None, [], 1)


@pytest.mark.parametrize(
    ("length_of", "found"), [(lambda each: each, []), (lambda each: each * 37 % 512, ["poorly_shuffled"])]
)
def test_batches_of_neighbours_are_excused_only_if_those_have_like_durations(length_of, found):
    entries = [Entry(each, "", False, "", 0, 0, {"length": length_of(each)}) for each in range(512)]
    order, result = Order(Case(None, entries, set(range(512)), 16, 2, by_duration=True)), AuditResult()
    for generator in map(random.Random, range(2)):
        order.epoch(generator.sample([generator.sample(each, 16) for each in cut(range(512), 16)], 32))
    order.conclude([order], result)
    assert ([each.code for each in result.findings], bool(result.not_checked)) == (found, not found)
