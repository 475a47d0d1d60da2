"""From made-up events to a profile's figures."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaderbench.profile.agent.events.loader_events import WHOLE, Batch, EpochStart, Fetch
from loaderbench.profile.agent.tuning.trial_messages import Setting
from loaderbench.profile.analysis.batch_costs import stage_costs, worker_usage
from loaderbench.profile.analysis.loader_profile import build_profile
from loaderbench.profile.analysis.loaders import TRAINING, VALIDATION, Epoch, Loader, WorkerEpoch
from loaderbench.profile.analysis.loop_timing import time_loop
from loaderbench.profile.checks.delivery import worker_duplicates
from loaderbench.profile.checks.identity import Overlap
from loaderbench.profile.output.text import opening, verdict
from loaderbench.profile.tuning.harmful_settings import predicted_harm
from loaderbench.profile.types import Ending, Profile

START = EpochStart(**dict.fromkeys(EpochStart._fields))
START = START._replace(site="t.py:1", libraries=[], places={}, dataset="D", root="")
START = START._replace(rank=0, world=1, workers=0, batch_size=10, cores=8)
FETCH = Fetch(0, 0.0, 1.0, 10, stages={"rest": 1.0}, weight=1.0)
SECONDS = st.floats(0.01, 5)


def epoch(at, steps, ends=True, length=None, fetches=None, **settings):
    """Each step is a wait and the work that follows it."""
    began, batches = at, []
    for wait, work in steps:
        batches.append(Batch(0, at, at + wait, False, None, 0, 0, True, False))
        at += wait + work
    end = batches[0]._replace(asked=at, got=at, is_end=True) if ends else None
    workers = [WorkerEpoch(worker=0, pid=0, fetches=fetches or [FETCH] * len(steps))]
    start = START._replace(began=began, ready=began, **settings)
    return Epoch(start, pid=0, batches=batches, end=end, workers=workers, length=length)


def timing(*ranks):
    loader = Loader(TRAINING, dict(enumerate(ranks)))
    return time_loop(loader, [loader])


@given(SECONDS, SECONDS, SECONDS, st.integers(3, 30), st.integers(1, 9))
def test_whole_epochs_give_their_own_share(start, wait, work, batches, epochs):
    steps = [(start, work)] + [(wait, work)] * (batches - 1)
    found, waited = timing([epoch(1000 * number, steps) for number in range(epochs)]), start + wait * (batches - 1)
    assert (found.waiting_fraction, found.start_s) == pytest.approx((waited / (waited + work * batches), start))


def test_a_start_counts_once_in_an_epoch_of_which_only_a_part_was_seen():
    found = timing([epoch(0, [(50, 1)] + [(0, 1)] * 19, ends=False, length=4950)])
    assert (found.waiting_fraction, found.epoch_s) == pytest.approx((0.01, 5000))


def test_an_epoch_that_the_watch_cut_short_would_have_ended_its_workers_too():
    whole, cut = epoch(0, [(1, 1)] * 4), epoch(20, [(1, 1)] * 3, ends=False)
    whole.end = whole.end._replace(got=whole.end.asked + 2)
    assert timing([whole, cut]).start_s == pytest.approx(3)


def test_a_first_step_that_compiles_the_model_is_left_out():
    assert timing([epoch(0, [(1, 60)] + [(1, 1)] * 19)]).waiting_fraction == pytest.approx(0.5)


def test_validation_within_an_epoch_is_no_step():
    training = Loader(TRAINING, {0: [epoch(0, [(1, 1)] * 5 + [(1, 100)] + [(1, 1)] * 5)]})
    validation = Loader(VALIDATION, {0: [epoch(12, [(9, 1)] * 9)]})
    assert [
        time_loop(each, [training, validation]).waiting_fraction for each in (training, validation)
    ] == pytest.approx([0.5, 0.9])


def test_steps_that_come_after_the_last_batch_count():
    one = epoch(0, [(1, 0)] * 4)
    one.last_learned = 4 + 12
    assert timing([one]).waiting_fraction == pytest.approx(0.25)


def test_a_loader_that_is_started_for_each_batch():
    assert timing([epoch(4 * step, [(3, 1)], ends=False, length=1) for step in range(4)]).start_s == pytest.approx(3)


def test_persistence_is_no_fix_if_the_loop_changes_the_dataset():
    def reason(*states):
        loader = Loader(TRAINING, {0: [epoch(0, [(1, 1)], state={"epoch": state}, workers=1) for state in states]})
        return predicted_harm(loader, Setting(1, True, 2, False))

    assert "`epoch` changes" in reason(0, 1)
    assert reason(0, 0) is None


def test_waiting_for_another_ranks_batch_is_waiting():
    found = timing([epoch(0, [(3, 1), (0, 4)] * 5)], [epoch(0, [(0, 4), (3, 1)] * 5)])
    assert (found.waiting_fraction, found.samples_per_batch) == (pytest.approx(0.75), 20)


def test_a_gpu_that_is_still_busy_is_not_waiting():
    one = epoch(0, [(4, 0)] * 10)
    one.gpu_idle = {batch.asked: 1 for batch in one.batches}
    assert (timing([one]).waiting_fraction, timing([one]).work_s) == pytest.approx((0.25, 3))


def test_a_timed_batch_stands_for_those_that_were_not():
    fetches = [FETCH, FETCH._replace(stages={"rest": 2.0}), FETCH._replace(weight=9), FETCH._replace(stages=None)]
    [stage] = stage_costs(Loader(TRAINING, {0: [epoch(0, [(1, 1)] * 4, fetches=fetches)]}))
    assert (stage.name, stage.ms_per_sample) == ("rest of D.__getitem__", pytest.approx(110))


@pytest.mark.parametrize(
    ("cpu", "queued", "quota", "limit"),
    [(0.9, 0, None, "computing"), (0.5, 0.5, None, "cores"), (0.2, 0, None, "storage"), (0.2, 0, 0.4, "cores")],
)
def test_what_the_workers_are_short_of(cpu, queued, quota, limit):
    fetches = [FETCH._replace(cpu_s=cpu, process_cpu_s=cpu, queued_s=queued)] * 10
    epochs = [epoch(0, [(0.4, 0.1)] * 10, fetches=fetches, workers=2)]
    assert worker_usage(Loader(TRAINING, {0: epochs}), timing(epochs), quota).limit == limit


@pytest.mark.parametrize(("wait", "words"), [(0.1, "is not the bottleneck"), (0.12, "is the bottleneck")])
def test_the_loader_is_the_bottleneck_from_a_tenth_of_the_time(wait, words):
    epochs = [epoch(0, [(wait, 1)] * 20)]
    assert words in verdict(build_profile(Loader(TRAINING, {0: epochs}), timing(epochs)))


@given(st.randoms(use_true_random=True), st.integers(2, 8), st.integers(100, 2000), st.floats(0.05, 5))
def test_drawing_with_replacement_is_within_chance(random, streams, drawn, pool):
    found = Overlap("", [random.choices(range(int(pool * drawn * streams)), k=drawn) for _ in range(streams)])
    assert not found.identical_pair
    assert not found.is_beyond_chance


@given(st.randoms(use_true_random=True), st.integers(2, 8), st.integers(100, 500))
def test_parts_of_different_shuffles_are_beyond_chance(random, streams, drawn):
    assert Overlap("", [random.sample(range(drawn * streams), drawn) for _ in range(streams)]).is_beyond_chance


@pytest.mark.parametrize("ending", Ending)
def test_every_ending_has_words_even_if_a_loader_came_late(ending):
    profile = Profile(script="train.py", ending=ending, exit_status=1, watched_s=2, cores=2, loaders=["one"], notes=[])
    assert opening(profile).startswith("Watched train.py for 2")


def test_duplicates_name_their_workers_when_another_has_no_fingerprints():
    same = FETCH._replace(fingerprints={WHOLE: list(range(10))})
    one = epoch(0, [(1, 1)] * 3, iterable=True, workers=3)
    one.workers = [WorkerEpoch(number, pid=0, fetches=[fetch]) for number, fetch in enumerate([FETCH, same, same])]
    assert worker_duplicates.check_epoch(one).evidence.startswith("Workers 1 and 2 gave the same 10 samples")


@pytest.mark.parametrize(("pids", "expected"), [([1, 1, 1], True), ([1, 2, 3], False), ([1], None)])
def test_workers_that_are_kept_are_noticed(pids, expected):
    epochs = [epoch(0, [(1, 1)], workers=1, pids=[pid]) for pid in pids]
    assert Loader(TRAINING, {0: epochs}).reuses_workers is expected
