"""The timed window, on simulated loaders whose true rate is known."""

import itertools
import random
from collections import deque
from dataclasses import dataclass, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loaderbench.report import metrics
from loaderbench.schema.parts import Bound
from loaderbench.schema.records import Timeline
from loaderbench.timing.drained_window import DrainedWindow
from loaderbench.timing.window import Mark, Window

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


@dataclass
class Training:
    """A DataLoader and its consumer. Workers take turns, and each gets a new batch when one of its own is taken."""

    workers: int = 16
    prefetch: int = 2
    step_s: float = 0.1
    ratio: float = 0.7  # the loader's rate over the consumer's
    first_step_s: float = 3
    pickup_s: float = 0  # what taking a ready batch costs
    epoch_steps: int = 10**7
    reads_on: bool = False  # into the next epoch, instead of starting its workers anew
    jitter: float = 0
    hiccup_at: int = 0

    @property
    def wanted(self):
        return BATCH / (self.step_s + self.pickup_s)

    @property
    def truth(self):
        return self.wanted * min(self.ratio, 1)

    def run(self, bound=Bound(seconds=2), drained=True):  # noqa: B008
        """The rate, the window and the skipped steps. The loop is the timed one's."""
        now, skipped, noise = 0.0, [], random.Random(0)
        depth, work_s = self.workers * self.prefetch, self.workers * BATCH / self.wanted / self.ratio
        settings = (bound, 1, self.epoch_steps * BATCH, depth * BATCH, Mark(0, 0, 0, 0), lambda opening: (now, 0))
        window = DrainedWindow(*settings, self.workers) if drained else Window(*settings)
        ready_at = deque()

        def order():
            free_at = ready_at[-self.workers] if len(ready_at) >= self.workers else now
            ready_at.append(max(free_at, now) + work_s * (1 + noise.uniform(-self.jitter, self.jitter)))

        while not window.finished:
            assert window.steps < 10**5, "the window never closes"
            if not self.reads_on:
                ready_at.clear()
            while len(ready_at) < depth:
                order()
            for _ in range(self.epoch_steps):
                asked, now = now, max(now, ready_at[0])
                order()
                ready_at.popleft()
                now += self.pickup_s + 0.03 * (window.steps == self.hiccup_at > 0)
                waited = now - asked
                if window.draining and window.skips(now, BATCH, waited):
                    skipped.append(window.steps - 1)
                    continue
                now += self.step_s + self.first_step_s * (window.steps == 0)
                window.step(now, BATCH, waited)
                if window.finished:
                    break
            else:
                window.end_epoch()
        opened, closed, steady = window.ends()
        assert steady
        assert all(step < opened.steps for step in skipped)
        self.took_s = now
        return (closed.samples - opened.samples) / (closed.time - opened.time), window, skipped


def trainings(ratio=None, **fields):
    return st.builds(
        Training,
        workers=st.integers(1, 32),
        prefetch=st.sampled_from([1, 2, 3, 8, 30]),
        step_s=st.floats(0.002, 0.5),
        ratio=st.floats(0.05, 5) | st.floats(0.85, 1.05) if ratio is None else ratio,
        first_step_s=st.floats(0, 30),
        pickup_s=st.sampled_from([0, 0.0005]),
        **fields,
    )


MANY = settings(max_examples=300)


def test_a_slow_first_step_does_not_make_a_slow_loader_look_fast_enough():
    """16 workers give 112 samples/s to a model that wants 160, and takes 3 s over its first step."""
    training = Training(workers=16, step_s=BATCH / 160, ratio=112 / 160, first_step_s=3)
    assert training.run()[0] == pytest.approx(112, rel=0.02)
    assert training.run(drained=False)[0] > 150


@MANY
@given(trainings())
def test_the_rate_is_that_of_the_slower_of_loader_and_consumer(training):
    assert training.run()[0] == pytest.approx(training.truth, rel=0.02)


@MANY
@given(trainings(epoch_steps=st.integers(1, 300)))
def test_a_small_dataset_gets_the_rate_of_its_later_epochs(training):
    rate, window, _ = training.run()
    truth = training.run(Bound(epochs=3), drained=False)[0] if window.whole_epochs else training.truth
    assert rate == pytest.approx(truth, rel=0.02)


@MANY
@given(trainings(epoch_steps=st.integers(1, 300), reads_on=st.just(True)))
def test_a_queue_that_holds_several_epochs_is_drained_too(training):
    assert training.run()[0] == pytest.approx(training.truth, rel=0.02)


@MANY
@given(trainings(ratio=st.floats(1.1, 50)))
def test_a_fed_consumer_is_not_kept_much_longer(training):
    before = replace(training)
    before.run(drained=False)
    assert training.run()[0] == pytest.approx(training.wanted, rel=0.01)
    assert training.took_s < 1.5 * before.took_s


def test_a_fed_window_needs_no_larger_dataset_than_an_undrained_one():
    training = Training(step_s=0.035, ratio=3, epoch_steps=128)
    rate, window, _ = training.run()
    assert (rate, window.whole_epochs) == (pytest.approx(training.wanted), 0)


@pytest.mark.parametrize("epoch_steps", [1, 2, 5])
def test_a_few_epochs_are_enough_for_a_tiny_dataset(epoch_steps):
    _, window, _ = Training(step_s=0.5, ratio=3, epoch_steps=epoch_steps).run()
    assert window.steps <= 5 * epoch_steps


@given(st.integers(1, 200), st.sampled_from([0.7, 0.9, 0.97, 1.5]))
def test_a_hiccup_is_not_taken_for_an_empty_queue(step, ratio):
    training = Training(prefetch=8, ratio=ratio, first_step_s=30, hiccup_at=step)
    assert training.run()[0] == pytest.approx(training.truth, rel=0.02)


@given(st.floats(0.5, 2), st.floats(0, 10))
def test_uneven_workers_leave_the_rate_true(ratio, first_step_s):
    training = Training(ratio=ratio, first_step_s=first_step_s, jitter=0.02)
    assert training.run()[0] == pytest.approx(training.truth, rel=0.02)


@pytest.mark.parametrize(
    ("training", "bound", "doubtful"),
    [
        (Training(ratio=0.9, first_step_s=5), Bound(batches=100), True),
        (Training(ratio=0.9, first_step_s=5, epoch_steps=150), Bound(epochs=1), True),
        (Training(ratio=0.9, first_step_s=5, epoch_steps=20, reads_on=True), Bound(epochs=3), True),
        (Training(ratio=0.9, first_step_s=5, epoch_steps=20), Bound(epochs=3), False),
        (Training(ratio=0.7, first_step_s=0), Bound(batches=200), False),
        (Training(ratio=2), Bound(batches=2000), False),
    ],
)
def test_a_run_that_takes_every_step_says_if_it_may_have_lived_on_the_queue(training, bound, doubtful):
    _, window, skipped = training.run(bound, drained=False)
    assert (window.may_be_queued(), skipped) == (doubtful, [])


def test_skipped_batches_leave_the_early_rate_and_the_papers_alone():
    stamps = [1, 2, 3, 3, 3, 8, 9, 10]
    rank = Timeline(stamps, stamps, [BATCH] * 8, skipped=[3, 4])
    assert metrics._early_rate(rank) == metrics.paper_estimate(*metrics._without_drains(rank)) == BATCH
