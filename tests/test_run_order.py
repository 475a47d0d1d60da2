"""The order of a study's runs, on a machine that drifts."""

import math

import pytest

from workspace import PAPER_LOADERS


def in_order(plan):
    return sorted((job for job in plan.jobs.values() if job.timed), key=lambda job: -job.priority)


def test_drift_between_settings_is_in_the_intervals_of_their_rates(space, report):
    """One interval in twenty may miss. With each setting in one stretch, most would."""
    space.write({"e": {"dataset": "noise", "loader": PAPER_LOADERS, "batch_size": list(range(8, 28))}})
    order = in_order(space.plan())
    speeds = {job.id: math.exp(0.5 * ((at + 0.5) / len(order) - 0.5)) for at, job in enumerate(order)}
    summary = report(lambda cell: 1000, turns=True, drift=speeds).query("loader == 'pytorch'")
    held = (summary.ci_low < 1000) & (summary.ci_high > 1000)
    assert (len(held), held.sum() >= 17) == (20, True)


def test_apart_the_loaders_of_a_setting_run_together_and_repeat_by_repeat(space):
    space.write({"e": {"dataset": "noise", "loader": PAPER_LOADERS, "workers": [0, 1, 2]}}, repeats=3, turns=False)
    order, count = in_order(space.plan()), len(PAPER_LOADERS)
    stretches = [order[at : at + count] for at in range(0, len(order), count)]
    assert [len({job.cell.workers for job in stretch}) for stretch in stretches] == [1] * 9
    assert [job.repeat for job in order] == sorted(job.repeat for job in order)
    assert len({tuple(job.cell.loader for job in stretch) for stretch in stretches}) == 9


def test_spare_runs_come_last_and_the_ceilings_lie_among_the_others(space):
    space.write({"e": {"dataset": "noise", "loader": PAPER_LOADERS}}, precision="5%", ceilings=True)
    kinds = [job.stage if not getattr(job, "precision", None) else "spare" for job in in_order(space.plan())]
    planned = kinds[: kinds.index("spare")]
    assert (planned.count("measure"), planned.count("ceiling")) == (len(PAPER_LOADERS), 3)
    first, *_, last = (at for at, kind in enumerate(planned) if kind == "ceiling")
    assert "measure" in planned[first:last]


def test_calibration_holds_each_short_window_against_the_long_run_next_to_it(space, report):
    order = in_order(space.plan(study="calibrate", device="cpu"))
    speeds = {job.id: math.exp(at / len(order)) for at, job in enumerate(order)}
    report(lambda cell: 1000, study="calibrate", device="cpu", turns=True, drift=speeds)
    checks = space.table("calibration").query("check == 'short window ÷ long run'")
    assert [float(text.partition("×")[0]) for text in checks.measured] == pytest.approx([1] * 16, abs=0.02)
