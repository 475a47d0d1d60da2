"""A race always ends with an audited pick, and audits little else."""

import json
import random
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from advised import advice_on
from loaderbench.advise.chart import chart_of
from loaderbench.advise.question import named_loaders
from loaderbench.advise.terminal import advice_text
from loaderbench.report.statistics import Outcome
from loaderbench.report.verdict import against, decide
from loaderbench.schema.jobs import AuditJob, DatasetJob, MeasureJob
from loaderbench.workflow.named_jobs import WorkflowFailed
from madeup import cell
from racing import MadeUpWorkflow, planner_of
from workspace import OWN_TRANSFORMS

RIVALS = ["loaderkit", "grain", "ffcv"]


def rates(**tuned):
    """Returns the rate of a cell: these for the loaders' tuned recipes, and less with other settings."""

    def rate_of(cell):
        rate = tuned.get(cell.loader, 600) if cell.tuned else 500
        return rate if cell.workers == 4 else 0.7 * rate

    return rate_of


@settings(max_examples=12, deadline=None)
@given(budget_s=st.integers(1, 400), job_s=st.sampled_from([2, 15, 300]), seed=st.integers(0, 1000))
@example(budget_s=1, job_s=300, seed=0)
def test_any_budget_and_any_slowness_give_an_audited_pick(budget_s, job_s, seed):
    generator = random.Random(seed)
    names = ["pytorch", *RIVALS]
    speeds = {name: generator.uniform(400, 2000) for name in names}
    crashing, cheating = generator.sample(names, 2)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as monkeypatch:
        space = SimpleNamespace(folder=Path(folder))
        workflow = MadeUpWorkflow(
            space,
            monkeypatch,
            rate_of=lambda cell: None if cell.loader == crashing else rates(**speeds)(cell),
            job_s=job_s,
            cheats=lambda cell: cell.loader == cheating,
        )
        workflow.report = lambda *_: SimpleNamespace(making_s=0)
        answers = list(workflow.race(planner_of(space, loaders=RIVALS, budget_s=budget_s)))
    audited = {(cell.loader, cell.recipe, cell.workers) for cell in workflow.audited}
    assert answers
    for advice in answers:
        assert advice.pick.loader not in (crashing, cheating)
        assert advice.pick.raced[0].audited or advice.pick.keep_plain_pytorch
        assert not (advice.conclusive and advice.not_raced)
        for raced in (advice.pick, *advice.pick.raced):
            assert raced.audited == ((raced.loader, raced.recipe, raced.workers) in audited)


def test_losers_are_not_audited_and_every_output_says_so(space, monkeypatch):
    workflow = MadeUpWorkflow(space, monkeypatch, rates(grain=2000))
    planner = planner_of(space, loaders=["grain", "ffcv", "dali"])
    workflow.envs = {job.env for job in planner.plan(planner.race()).jobs.values()}
    [advice] = workflow.race(planner)
    # The baseline, the pick, and the loader against which the pick's conversion pays off.
    assert [cell.label for cell in workflow.audited] == ["pytorch", "grain (tuned)", "pytorch (tuned)"]
    assert (advice.pick.loader, advice.conclusive) == ("grain", True)
    assert workflow.clock.spent_s < 600

    unaudited = [not raced.audited for raced in advice.pick.raced]
    assert sum(unaudited) == 4  # two loaders, and the pick with two other numbers of workers
    assert ["not audited" in bar.remarks for bar in chart_of(advice.pick).bars] == unaudited
    space.results = space.folder / "results/advice"
    for table in (space.table(), space.table("runs")):
        marked = table.codes.fillna("").str.contains("not_audited")
        assert set(table[~marked].loader) == {"pytorch", "grain"}
        assert set(table[marked].loader) == {"grain", "ffcv", "dali"}
    assert "ffcv (tuned) [not audited]" in (space.results / "ranking.txt").read_text()
    [ranking] = json.loads((space.results / "verdict.json").read_text())["rankings"]
    assert ["not audited" in standing["label"] for standing in ranking["standings"]] == unaudited


def test_a_fast_cheat_is_found_before_it_gets_further_runs(space, monkeypatch):
    workflow = MadeUpWorkflow(
        space, monkeypatch, rates(ffcv=9000, grain=2000), cheats=lambda cell: cell.loader == "ffcv"
    )
    *_, advice = workflow.race(planner_of(space, loaders=RIVALS))
    assert (advice.pick.loader, advice.conclusive) == ("grain", True)
    assert {(out.loader, out.status) for out in advice.out} == {("ffcv", "invalid")}
    assert {raced.workers for raced in advice.pick.raced if raced.loader == "grain"} == {2, 4, 8}
    runs = [job for jobs in workflow.rounds for job in jobs if isinstance(job, MeasureJob)]
    assert {run.repeat for run in runs if run.cell.loader == "ffcv"} == {1}


def test_if_all_loaders_tie_only_those_that_the_advice_names_are_audited(space, monkeypatch):
    workflow = MadeUpWorkflow(space, monkeypatch, lambda cell: 500 + len(cell.loader) * cell.tuned)
    *_, advice = workflow.race(planner_of(space))
    assert (advice.pick.keep_plain_pytorch, advice.conclusive) == (True, True)
    assert len(advice.pick.ties) > 10
    assert [tie.audited for tie in advice.pick.ties[:2]] == [True, True]
    assert len(workflow.audited) <= 4  # also the baseline, and the tie that the provisional result named


def test_time_is_kept_for_the_last_audit(space, monkeypatch):
    workflow = MadeUpWorkflow(space, monkeypatch, lambda cell: 500 + 100 * len(cell.loader) * cell.tuned, job_s=20)
    *_, advice = workflow.race(planner_of(space, budget_s=200))
    assert advice.not_raced
    assert workflow.clock.spent_s <= 200


def test_with_a_step_the_provisional_result_comes_after_two_runs(space, monkeypatch):
    workflow = MadeUpWorkflow(space, monkeypatch, rates(loaderkit=1500))
    answers = workflow.race(planner_of(space, loaders=RIVALS, step_ms=1))
    assert next(answers).pick.loader == "loaderkit"
    runs = [job.cell for jobs in workflow.rounds for job in jobs if isinstance(job, MeasureJob)]
    assert [(cell.loader, cell.recipe) for cell in runs] == [("pytorch", "default"), ("loaderkit", "tuned")]


@pytest.mark.parametrize("budget_s", [5, 600])
def test_if_nothing_fits_in_memory_the_leanest_candidate_is_picked_with_a_warning(space, monkeypatch, budget_s):
    workflow = MadeUpWorkflow(space, monkeypatch, rates(), memory_mb=300)
    [advice] = workflow.race(planner_of(space, loaders=["grain"], max_memory_mb=100, budget_s=budget_s))
    assert (advice.pick.workers, advice.pick.audited, advice.conclusive) == (2, True, False)
    assert "Warning: no candidate that was tried ran within --max-memory" in advice_text(advice)


def test_there_is_no_pick_if_every_loader_fails(space, monkeypatch):
    [advice] = MadeUpWorkflow(space, monkeypatch, lambda cell: None).race(planner_of(space, loaders=["grain"]))
    assert (advice.pick, advice.not_raced) == (None, [])
    assert {out.loader for out in advice.out} == {"pytorch", "grain"}


def test_a_round_that_fails_leaves_the_pick_so_far(space, monkeypatch):
    workflow = MadeUpWorkflow(space, monkeypatch, rates(loaderkit=1500))
    run = workflow.run

    def run_until_grain(plan, jobs, time_limit_s=None):
        if any(job.cell.loader == "grain" for job in jobs):
            raise WorkflowFailed
        return run(plan, jobs, time_limit_s)

    workflow.run = run_until_grain
    answers = workflow.race(planner_of(space, loaders=RIVALS))
    final = [next(answers), next(answers)][-1]
    assert (final.first_answer, final.pick.loader, final.conclusive) == (False, "loaderkit", False)
    with pytest.raises(WorkflowFailed):
        next(answers)


@pytest.mark.parametrize("fails_at", [AuditJob, MeasureJob])
def test_a_workflow_that_fails_at_the_first_rival_leaves_the_audited_baseline(space, monkeypatch, fails_at):
    workflow = MadeUpWorkflow(space, monkeypatch, rates(loaderkit=1500))
    run = workflow.run

    def run_the_others(plan, jobs, time_limit_s=None):
        others = [job for job in jobs if not (isinstance(job, fails_at) and job.cell.loader == "loaderkit")]
        envs = run(plan, others, time_limit_s)
        if others != jobs:
            raise WorkflowFailed
        return envs

    workflow.run = run_the_others
    answers = workflow.race(planner_of(space, loaders=RIVALS))
    advice = next(answers)
    assert (advice.first_answer, advice.pick.loader, advice.conclusive) == (False, "pytorch", False)
    with pytest.raises(WorkflowFailed):
        next(answers)


def test_a_study_and_a_races_baseline_are_audited_before_they_are_timed(space):
    def waiting_for_an_audit(plan):
        runs = plan.jobs_of(MeasureJob)
        return {run.cell for run in runs if any(isinstance(job, AuditJob) for job in plan.needs_of(run))}

    study = space.write({"e": {"dataset": "noise", "loader": ["pytorch", "ffcv"]}}).plan()
    assert waiting_for_an_audit(study) == {row.cell for row in study.rows}
    planner = planner_of(space, loaders=RIVALS)
    plan = planner.plan(planner.race())
    assert waiting_for_an_audit(plan) == {plan.rows[0].cell}


@pytest.mark.parametrize(
    ("sample_s", "options", "samples"),
    [(0.002, {}, None), (0.02, {}, 1024), (1, {}, 512), (0.02, {"budget_s": 3600}, None), (1, {"samples": 900}, None)],
)
def test_a_slow_transform_gets_a_smaller_sample(space, sample_s, options, samples):
    planner = planner_of(space, loaders=["pytorch"], transform=f"{OWN_TRANSFORMS}:jitter", **options)
    planner.whole.samples = 100_000
    race = planner.with_affordable_sample(planner.race(), sample_s)
    assert race.samples == samples
    [dataset] = planner.plan(race).jobs_of(DatasetJob)
    assert dataset.sizes.count == (samples or options.get("samples", 4096))


@given(
    loader=st.sampled_from(["pytorch", "grain"]),
    gain=st.floats(0.95, 1.05),
    error=st.floats(0.001, 0.2),
    repeats=st.integers(1, 3),
    cpu_s=st.floats(0.5, 2),
)
@example(loader="grain", gain=1.01, error=0.005, repeats=3, cpu_s=0.9)  # a tie, which CPU time used to break
@example(loader="pytorch", gain=1.01, error=0.05, repeats=3, cpu_s=1)  # too noisy to be called a tie
def test_more_workers_win_only_if_they_are_shown_to_be_faster(loader, gain, error, repeats, cpu_s):
    fewer = cell(loader, "tuned", 1000, error, repeats, workers=4)
    more = cell(loader, "tuned", 1000 * gain, error, repeats, workers=8, cpu_s_per_sample=cpu_s)
    [ranking] = decide([cell("pytorch", "default", 300), fewer, more]).rankings
    assert ranking.pick.workers == (8 if against(fewer, more) == Outcome.SLOWER else 4)


def test_more_workers_win_by_a_clear_gain_and_a_doubtful_one_is_not_called_a_tie():
    def advice_with(rate, error):
        return advice_on([cell("grain", "tuned", 1000, error), cell("grain", "tuned", rate, error, workers=8)])

    assert advice_with(1080, 0.005).pick.workers == 8
    doubtful = advice_with(1080, 0.1)
    assert (doubtful.pick.workers, doubtful.conclusive) == (4, False)
    assert "4 workers: more workers were not shown to be clearly faster." in advice_text(doubtful)


def test_ray_is_raced_only_if_it_is_named():
    assert "ray" not in named_loaders(None)
    assert list(named_loaders(["ray"])) == ["pytorch", "ray"]
