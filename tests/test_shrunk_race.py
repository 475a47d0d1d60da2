"""Which shrunk copies a race tries, and when their candidates run."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaderbench.advise import shrinks
from loaderbench.advise.advice import WholeFacts
from loaderbench.advise.advising import rank_originals, rank_shrunk
from loaderbench.advise.budget import REPORTING_S
from loaderbench.advise.candidates import Candidate
from loaderbench.advise.race_types import Race
from loaderbench.advise.session import output_side
from loaderbench.advise.shrunk_rounds import FIRST_SHARE, choose_next_runs
from loaderbench.errors import UserError
from loaderbench.results.records import write_record
from loaderbench.schema.jobs import LossJob, MeasureJob, TransformJob
from loaderbench.schema.records import Record, TransformResult
from madeup import MACHINE, cell
from racing import planner_of
from workspace import OWN_TRANSFORMS

BOTH = ["jpeg:256", "raw:256"]
WHOLE = WholeFacts("photos", 100_000, 5e9, "jpeg")
RACE = Race(budget_s=1e4, workers=[4, 2, 8], epochs=None, whole=WHOLE, shrinks=BOTH)
MOST_ROUNDS = 24


@pytest.mark.parametrize(
    ("side", "size", "room", "names", "why"),
    [
        (224, (500, 375), (1e12, None), BOTH, ""),
        (640, (640, 480), (1e12, None), ["raw:731"], "jpeg:731 would keep 100% of the pixels"),
        (224, (512, 512), (1e10, None), BOTH[:1], "raw:256 would take about 19.7 GB, and this disk has 10.0 GB free"),
        (224, (512, 512), (1e12, 1e10), BOTH[:1], "raw:256 would take about 19.7 GB, which won't stay in memory"),
    ],
)
def test_the_usual_copies_suit_the_transform_and_the_machine(side, size, room, names, why):
    chosen, reasons = shrinks.usual(side, [size], WHOLE, shrinks.Room(*room))
    assert (chosen, [each[: len(why)] for each in reasons]) == (names, [why] * bool(why))


def test_the_option():
    assert (shrinks.named(["None"]), shrinks.named(["raw:96,jpeg:96", "raw:96"])) == ([], ["raw:96", "jpeg:96"])
    for typed in (["none", "raw:96"], ["raw:0"], ["jpeg"], [""]):
        with pytest.raises(UserError, match="--shrink"):
            shrinks.named(typed)


def test_the_size_that_a_users_transform_returns_counts_and_the_baseline_reads_the_originals(space):
    planner = planner_of(space, loaders=["ffcv"], transform=f"{OWN_TRANSFORMS}:jitter")
    race = planner.race()
    plan = planner.plan(race)
    [check] = plan.jobs_of(TransformJob)
    write_record(space.folder / check.output, Record(provenance=MACHINE, result=TransformResult(shape=[3, 14, 21])))
    plan = planner.plan(planner.with_shrinks(race, output_side(plan, 224)))
    assert [job.output for job in plan.jobs_of(TransformJob)] == [check.output], "the transform isn't tried twice"
    assert [job.shrinks for job in plan.jobs_of(LossJob)] == [["jpeg:24", "raw:24"]]
    runs = [run for run in plan.jobs_of(MeasureJob) if run.cell.shrink != "none"]
    assert {run.cell.shrink for run in runs} == {"jpeg:24", "raw:24"}
    [baseline] = {run.beside for run in runs}
    assert (plan.jobs[baseline].cell, plan.jobs[baseline].dataset.original) == (plan.rows[0].cell, "")
    assert [each.shrink for each in plan.ceilings] == ["none"]


def simulate(budget, step_rate=None, made_envs=True):
    """A run takes 10 s, and halves the variance of its candidate's ratio."""
    race = replace(RACE, budget_s=budget + REPORTING_S, has_consumer=bool(step_rate))
    speeds = {"pytorch": 500, "a": 600, "b": 1000, "c": 700}
    everyone = [
        Candidate(loader=name, recipe=recipe, workers=workers, shrink=how, has_env=made_envs or name == "pytorch")
        for recipe, how in [("default", "none"), *(("tuned", how) for how in ("none", *BOTH))]
        for name in speeds
        for workers in (4, 2, 8)
    ]
    left, rounds = budget, []
    while (chosen := choose_next_runs(everyone, race, left)) and all(each.has_env for each in chosen):
        rounds.append([(each.loader, each.shrink) for each in chosen])
        assert len(rounds) < MOST_ROUNDS
        for each in chosen:
            each.run_s.append(each.next_run_s(race) if each.runs else 10)
            left, each.interleaved = left - each.run_s[-1], True
        ran, cells = [each for each in everyone if each.runs], []
        for each in ran:
            rate = speeds[each.loader] * {"none": 1, "jpeg:256": 2, "raw:256": 3}[each.shrink]
            rate *= (1 if each.recipe == "tuned" else 0.5) * (1 if each.workers == 4 else 0.7)
            more = {"stall": max(1 - rate / step_rate, 0)} if step_rate else {"consumer": "none"}
            more |= {"shrink": each.shrink, "shrink_s": 1, "shrunk_bytes": 1, "workers": each.workers}
            cells.append(
                cell(each.loader, each.recipe, min(rate, step_rate or rate), 0.04 / 2 ** (each.runs / 2), **more)
            )
        for ranking in filter(None, (rank_originals(cells), rank_shrunk(cells, race))):
            for standing in ranking.standings:
                each = ran[standing.index]
                each.standing, each.is_pick, each.score = standing, standing is ranking.pick, standing.samples_per_s
    return everyone, budget - left, rounds


def test_only_pytorch_and_the_leader_read_shrunk_copies():
    everyone, *_ = simulate(600)
    ran = {(each.loader, each.shrink, each.workers) for each in everyone if each.runs and each.shrink != "none"}
    assert ran == {(loader, shrink, 4) for loader in ("pytorch", "b") for shrink in BOTH}
    picks = [(each.loader, each.shrink, each.error <= 0.05) for each in everyone if each.is_pick]
    assert picks == [("b", "none", True), ("b", "raw:256", True)]


@given(st.integers(30, 600))
def test_shrunk_candidates_keep_to_the_budget_and_to_their_share_while_the_pick_is_open(budget):
    everyone, took, rounds = simulate(budget)
    last = max(place for place, chosen in enumerate(rounds) if any(shrink == "none" for _, shrink in chosen))
    meanwhile = [run for chosen in rounds[: last + 1] for run in chosen]
    spent = sum(sum(each.run_s[: meanwhile.count((each.loader, each.shrink))]) for each in everyone[24:])
    assert (took <= budget, spent <= FIRST_SHARE * (budget + 15)) == (True, True)


def test_no_shrunk_run_holds_up_the_provisional_result():
    assert simulate(600, made_envs=False)[2] == [[("pytorch", "none")] * 2]


@pytest.mark.parametrize(("step_rate", "raced"), [(450, False), (950, False), (5000, True)])
def test_nothing_is_shrunk_if_a_lossless_loader_feeds_the_accelerator(step_rate, raced):
    assert any(each.runs for each in simulate(600, step_rate)[0] if each.shrink != "none") == raced
