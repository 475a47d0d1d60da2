"""From made-up events to a profile's figures."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaderbench.profile.agent.events import Batch, Fetch, Pass
from loaderbench.profile.checks.identity import Overlap
from loaderbench.profile.costs import stages_of, workers_of
from loaderbench.profile.emulation import Setting
from loaderbench.profile.judging import judge
from loaderbench.profile.pace import pace_of
from loaderbench.profile.recording import Epoch, Loader, Share
from loaderbench.profile.roles import TRAINING, VALIDATION
from loaderbench.profile.safety import foreseen

PASS = Pass(**dict.fromkeys(Pass._fields))._replace(site="t.py:1", libraries=[], places={}, dataset="D", root="")
PASS = PASS._replace(rank=0, world=1, workers=0, batch_size=10, cores=8, in_main_thread=True)
FETCH = Fetch(0, 0.0, 1.0, 10, stages={"rest": 1.0}, weight=1.0)
SECONDS = st.floats(0.01, 5)


def epoch(at, steps, ends=True, length=None, fetches=None, **settings):
    """Each step is a wait and the work that follows it."""
    began, batches = at, []
    for wait, work in steps:
        batches.append(Batch(0, at, at + wait, False, None, 0, 0, True, False))
        at += wait + work
    end = batches[0]._replace(asked=at, got=at, is_end=True) if ends else None
    shares = [Share(0, fetches or [FETCH] * len(steps), False, [], [], 0)]
    return Epoch(PASS._replace(began=began, ready=began, **settings), 0, batches, end, shares, length=length)


def pace(*ranks):
    loader = Loader(TRAINING, dict(enumerate(ranks)))
    return pace_of(loader, [loader])


@given(SECONDS, SECONDS, SECONDS, st.integers(3, 30), st.integers(1, 9))
def test_whole_epochs_give_their_own_share(start, wait, work, batches, epochs):
    steps = [(start, work)] + [(wait, work)] * (batches - 1)
    found, waited = pace([epoch(1000 * number, steps) for number in range(epochs)]), start + wait * (batches - 1)
    assert (found.waiting, found.start_s) == pytest.approx((waited / (waited + work * batches), start))


def test_a_start_counts_once_in_an_epoch_of_which_only_a_part_was_seen():
    found = pace([epoch(0, [(50, 1)] + [(0, 1)] * 19, ends=False, length=4950)])
    assert (found.waiting, found.epoch_s) == pytest.approx((0.01, 5000))


def test_an_epoch_that_the_watch_cut_short_would_have_ended_its_workers_too():
    whole, cut = epoch(0, [(1, 1)] * 4), epoch(20, [(1, 1)] * 3, ends=False)
    whole.end = whole.end._replace(got=whole.end.asked + 2)
    assert pace([whole, cut]).start_s == pytest.approx(3)


def test_a_first_step_that_compiles_the_model_is_left_out():
    assert pace([epoch(0, [(1, 60)] + [(1, 1)] * 19)]).waiting == pytest.approx(0.5)


def test_validation_within_an_epoch_is_no_step():
    training = Loader(TRAINING, {0: [epoch(0, [(1, 1)] * 5 + [(1, 100)] + [(1, 1)] * 5)]})
    validation = Loader(VALIDATION, {0: [epoch(12, [(9, 1)] * 9)]})
    assert [pace_of(each, [training, validation]).waiting for each in (training, validation)] == pytest.approx(
        [0.5, 0.9]
    )


def test_steps_that_come_after_the_last_batch_count():
    one = epoch(0, [(1, 0)] * 4)
    one.last_learned = 4 + 12
    assert pace([one]).waiting == pytest.approx(0.25)


def test_a_loader_that_is_started_for_each_batch():
    assert pace([epoch(4 * step, [(3, 1)], ends=False, length=1) for step in range(4)]).start_s == pytest.approx(3)


def test_persistence_is_no_fix_if_the_loop_changes_the_dataset():
    def reason(*states):
        loader = Loader(TRAINING, {0: [epoch(0, [(1, 1)], state={"epoch": state}, workers=1) for state in states]})
        return foreseen(loader, Setting(1, True, 2, False))

    assert "`epoch` changes" in reason(0, 1)
    assert reason(0, 0) == ""


def test_waiting_for_another_ranks_batch_is_waiting():
    found = pace([epoch(0, [(3, 1), (0, 4)] * 5)], [epoch(0, [(0, 4), (3, 1)] * 5)])
    assert (found.waiting, found.samples_per_batch) == (pytest.approx(0.75), 20)


def test_a_gpu_that_is_still_busy_is_not_waiting():
    one = epoch(0, [(4, 0)] * 10)
    one.idle = {batch.asked: 1 for batch in one.batches}
    assert (pace([one]).waiting, pace([one]).work_s) == pytest.approx((0.25, 3))


def test_a_timed_batch_stands_for_those_that_were_not():
    fetches = [FETCH, FETCH._replace(stages={"rest": 2.0}), FETCH._replace(weight=9), FETCH._replace(stages=None)]
    [stage] = stages_of(Loader(TRAINING, {0: [epoch(0, [(1, 1)] * 4, fetches=fetches)]}))
    assert (stage.name, stage.ms_per_sample) == ("rest of D.__getitem__", pytest.approx(110))


@pytest.mark.parametrize(
    ("cpu", "queued", "quota", "limit"),
    [(0.9, 0, None, "computing"), (0.5, 0.5, None, "cores"), (0.2, 0, None, "storage"), (0.2, 0, 0.4, "cores")],
)
def test_what_the_workers_are_short_of(cpu, queued, quota, limit):
    fetches = [FETCH._replace(cpu_s=cpu, process_cpu_s=cpu, queued_s=queued)] * 10
    epochs = [epoch(0, [(0.4, 0.1)] * 10, fetches=fetches, workers=2)]
    assert workers_of(Loader(TRAINING, {0: epochs}), pace(epochs), quota).limit == limit


@pytest.mark.parametrize(
    ("decoding", "wait", "command"),
    [(0.6, 1, "loaderbench advise '/my data' --batch-size 10 --step-ms 1000"), (0.1, 1, ""), (0.6, 0.01, "")],
)
def test_advise_is_next_if_the_loop_waits_for_decoding(decoding, wait, command):
    stages = {"decoding": decoding, "rest": 1 - decoding}
    fetches = [FETCH._replace(stages=stages, folder=f"/my data/{name}") for name in "abababab"]
    epochs = [epoch(0, [(wait, 1)] * 8, fetches=fetches)]
    assert judge(Loader(TRAINING, {0: epochs}), pace(epochs), None).advise == command


@given(st.randoms(use_true_random=True), st.integers(2, 8), st.integers(100, 2000), st.floats(0.05, 5))
def test_drawing_with_replacement_is_within_chance(random, streams, drawn, pool):
    found = Overlap("", [random.choices(range(int(pool * drawn * streams)), k=drawn) for _ in range(streams)])
    assert not found.twins
    assert not found.is_beyond_chance


@given(st.randoms(use_true_random=True), st.integers(2, 8), st.integers(100, 500))
def test_parts_of_different_shuffles_are_beyond_chance(random, streams, drawn):
    assert Overlap("", [random.sample(range(drawn * streams), drawn) for _ in range(streams)]).is_beyond_chance
