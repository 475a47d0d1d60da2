"""The timed window, on simulated loaders whose true rate is known."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaderbench.measuring.window import Mark, Window
from loaderbench.model.parts import Bound

BATCH = 32


def simulate(gaps_of_epoch, bound, steps_per_epoch=10**7, read_ahead=0):
    now = 0.0
    window = Window(bound, 1, steps_per_epoch * BATCH, read_ahead * BATCH, Mark(0, 0, 0, 0), lambda opening: (now, 0))
    for epoch in itertools.count():
        for gap in itertools.islice(gaps_of_epoch(epoch), steps_per_epoch):
            now += gap
            window.step(now, BATCH)
            if window.finished:
                break
        else:
            window.end_epoch()
        if window.finished:
            opened, closed, steady = window.ends()
            return (closed.samples - opened.samples) / (closed.time - opened.time), steady, window


@given(st.integers(1, 16), st.floats(0.002, 0.2), st.floats(0, 30))
def test_bursts_and_a_slow_start_leave_the_rate_true(burst, seconds_per_batch, start_up):
    def gaps(epoch):
        return itertools.chain([start_up], itertools.cycle([burst * seconds_per_batch] + [0] * (burst - 1)))

    rate, steady, _ = simulate(gaps, Bound(seconds=2), read_ahead=burst)
    assert steady
    assert rate == pytest.approx(BATCH / seconds_per_batch, rel=0.02)


@given(st.integers(20, 280))
def test_a_queue_that_empties_slowly_is_waited_for(queue):
    """The consumer is twice as fast as the loader, so it takes twice the queue's length in batches."""
    now = 0.0
    window = Window(Bound(seconds=2), 1, 10**9, queue * BATCH, Mark(0, 0, 0, 0), lambda opening: (now, 0))
    for made in itertools.count(1):
        waited = max(0.01 * max(made, queue) - now, 0) + 0.008 * (made == 210)  # and one hiccup
        now += waited + 0.005
        window.step(now, BATCH, waited)
        if window.finished:
            break
    opened, closed, _ = window.ends()
    assert (closed.samples - opened.samples) / (closed.time - opened.time) == pytest.approx(BATCH / 0.01, rel=0.01)


def test_a_full_queue_is_drained_before_the_window():
    def gaps(epoch):  # 300 batches are ready, and the consumer takes 5 ms over each
        return itertools.chain([0.005] * 300, itertools.repeat(0.05))

    assert simulate(gaps, Bound(seconds=2), read_ahead=300)[0] == pytest.approx(BATCH / 0.05, rel=0.01)


@given(st.integers(2, 60), st.sampled_from([Bound(seconds=3), Bound(epochs=3)]))
def test_a_buffer_as_large_as_the_dataset_cannot_inflate_the_rate(steps, bound):
    def gaps(epoch):  # all the work comes before the first batch
        return itertools.chain([0.05 * steps], itertools.repeat(1e-6))

    rate, steady, window = simulate(gaps, bound, steps, read_ahead=steps)
    assert steady
    assert window.whole_epochs
    assert rate == pytest.approx(BATCH / 0.05, rel=0.001)


def test_one_epoch_stops_timing_before_the_queues_empty():
    def gaps(epoch):
        return itertools.chain([5], [0.05] * 199, itertools.repeat(1e-6))

    rate, steady, window = simulate(gaps, Bound(epochs=1), 250, read_ahead=50)
    assert (steady, window.steps) == (True, 250)
    assert rate == pytest.approx(BATCH / 0.05)


def test_the_first_of_several_epochs_is_warm_up():
    rate, _, window = simulate(lambda epoch: itertools.repeat(0.01 if epoch else 1), Bound(epochs=3), 10)
    assert (rate, window.steps) == (pytest.approx(BATCH / 0.01), 30)


@pytest.mark.parametrize(("batches", "steady"), [(10, False), (200, True)])
def test_too_few_batches_are_said_to_be(batches, steady):
    rate, found, window = simulate(lambda epoch: itertools.repeat(0.05), Bound(batches=batches))
    assert (found, window.steps, rate) == (steady, batches, pytest.approx(BATCH / 0.05))
