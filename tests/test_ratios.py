"""Ratios, their intervals and the stopping rule, on simulated runs."""

import math
import random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaderbench.report.statistics import Estimate, Outcome, interval, outcome, product
from loaderbench.study.cell_jobs import SPARE_PAIRS, SPARE_RUNS
from loaderbench.timing.pace import Pace
from loaderbench.timing.precision import after_stopping, next_run_length, separate_runs_suffice
from loaderbench.timing.ratios import LogEstimate, estimate_mean, estimate_paired_ratio
from simulated import BATCH, Loader, pair, run_of

REFERENCE = Loader(800, start_s=0.15)
TRIES = 300


def ratios(own, runs, seed=0):
    generator = random.Random(seed)
    return [
        interval(estimate_paired_ratio([pair(own, REFERENCE, generator) for _ in range(runs)])) for _ in range(TRIES)
    ]


@pytest.mark.parametrize("own", [REFERENCE, Loader(3000, burst=1), Loader(400, 0.3, 4), Loader(900, buffer_steps=30)])
def test_the_drift_cancels_and_the_interval_covers_the_truth(own):
    found = ratios(own, runs=2)
    truth = own.epoch_rate() / REFERENCE.epoch_rate()
    assert fmean(math.log(each.value / truth) ** 2 for each in found) ** 0.5 < 0.04  # apart, it would be 0.15
    assert fmean(each.low <= truth <= each.high for each in found) >= 0.93


def test_twins_are_seldom_called_different_and_a_slowed_one_is_caught():
    twins, slowed = (list(map(outcome, ratios(own, 2))) for own in (REFERENCE, Loader(680, 0.15 / 0.85)))
    assert sum(each in (Outcome.FASTER, Outcome.SLOWER) for each in twins) <= 0.05 * TRIES
    assert slowed.count(Outcome.SLOWER) >= 0.95 * TRIES


@given(
    st.lists(
        st.builds(LogEstimate, st.floats(-1, 1), st.floats(1e-5, 0.02), st.integers(1, 30)), min_size=1, max_size=2
    )
)
def test_a_rate_is_no_sharper_than_the_ratio_that_it_rests_on(terms):
    rate = product(terms)
    assert all(rate.high / rate.value >= 0.999 * each.high / each.value for each in map(interval, terms))
    assert math.isnan(product([*terms, LogEstimate(0, math.nan, 0)]).high)


def test_measuring_on_in_turns_keeps_the_interval_honest():
    generator = random.Random(1)
    found = []
    for _ in range(TRIES):
        runs = [pair(REFERENCE, REFERENCE, generator, seconds=2)]
        while len(runs) <= SPARE_PAIRS and (times := next_run_length(runs, 2, 0.05)):
            runs.append(pair(REFERENCE, REFERENCE, generator, seconds=2 * times))
        found.append(interval(after_stopping(estimate_paired_ratio(runs))))
    assert fmean(each.low <= 1 <= each.high for each in found) >= 0.93
    assert fmean(each.high / each.value <= 1.05 for each in found) >= 0.95


@pytest.mark.parametrize("noise", [0.01, 0.03, 0.05, 0.1])
def test_measuring_on_apart_keeps_the_interval_honest(noise):
    generator = random.Random(2)
    found = []
    for _ in range(3000):
        rates = [generator.lognormvariate(0, noise) for _ in range(3)]
        while len(rates) < 3 + SPARE_RUNS and not separate_runs_suffice(rates, 0.1):
            rates.append(generator.lognormvariate(0, noise))
        found.append(interval(after_stopping(estimate_mean(rates))))
    assert fmean(each.low <= 1 <= each.high for each in found) >= 0.945


@given(st.floats(300, 3000), st.floats(0, 0.5), st.integers(1, 4))
def test_a_sample_predicts_the_whole_epoch_from_its_steady_rate_and_its_start(steady, start_s, burst):
    loader = Loader(steady, start_s, burst, epoch_steps=64)
    pace = Pace(run_of(loader, [1] * 120)[0])
    assert pace.steady_and_start() == (pytest.approx(steady, rel=0.01), pytest.approx(start_s, abs=0.02))
    assert pace.rate(100_000) == pytest.approx(loader.epoch_rate(100_000), rel=0.01)
    assert pace.rate(64 * BATCH) == pace.rate(None) == pytest.approx(loader.epoch_rate(), rel=0.01)


def test_a_small_sample_does_not_flatter_a_loader_that_reads_on_into_the_next_epoch():
    reads_on = Loader(1000)
    restarts = Loader(1200, start_s=0.5)
    generator = random.Random(3)
    on_sample, on_whole = (
        interval(estimate_paired_ratio([pair(reads_on, restarts, generator, 6, whole) for _ in range(3)]))
        for whole in (None, 10**5)
    )
    assert (outcome(on_sample), outcome(on_whole)) == (Outcome.FASTER, Outcome.SLOWER)
    assert on_whole.value == pytest.approx(1000 / restarts.epoch_rate(10**5), rel=0.05)


@given(st.integers(0, 39))
def test_a_buffer_that_empties_is_never_taken_for_the_steady_rate(buffer_steps):
    pace = Pace(run_of(Loader(1000, buffer_steps=buffer_steps), [1] * 60)[0])
    assert pace.rate(10**6) == pytest.approx(1000, rel=0.02)
    slow_to_start = Pace(run_of(Loader(1000, 0.6, buffer_steps=buffer_steps), [1] * 90)[0])
    assert slow_to_start.rate(10**6) <= 1020
    assert slow_to_start.rate(10**6) * slow_to_start.headroom(10**6) >= 980


@pytest.mark.parametrize(
    ("ratio", "expected"),
    [
        ((1.0, 0.95, 1.05), "tie"),
        ((1.03, 1.01, 1.05), "tie"),
        ((0.93, 0.91, 0.95), "slower"),
        ((1.0, 0.8, 1.25), "not known"),
        ((0.55, 0.2, 1.5), "not known"),
        ((0.6, math.nan, math.nan), "not known"),
        ((1.0, math.nan, math.nan), "not known"),
        ((2.5, math.nan, math.nan), "faster"),
    ],
)
def test_a_tie_is_shown_to_be_close(ratio, expected):
    assert outcome(Estimate(*ratio)) == expected


def test_a_pool_that_fills_at_each_start_has_an_even_pace_whatever_its_first_batch_holds():
    result, turns = run_of(Loader(1e6, start_s=0.7, burst=1, epoch_steps=8), [1] * 40)
    generator = random.Random(0)
    samples = result.ranks[0].samples
    samples[:] = [generator.uniform(1, 60) for _ in samples]
    result.uneven = True
    assert [Pace(result).speed(*turn) for turn in turns[:30]] == pytest.approx([1] * 30, rel=0.02)
