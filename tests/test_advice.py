"""The race and its verdict, on simulated candidates and for real."""

import base64
import json
import os
import random
import re
import shlex
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import standins
from loaderbench.advise.advice import WholeFacts
from loaderbench.advise.budget import REPORTING_S
from loaderbench.advise.candidates import Candidate
from loaderbench.advise.machine import Machine
from loaderbench.advise.race_types import Race
from loaderbench.advise.rounds import next_round
from loaderbench.advise.terminal import advice_text
from loaderbench.errors import UserError
from loaderbench.locations import user_cache
from loaderbench.report.collect import collect
from loaderbench.report.verdict import decide, read_verdict
from loaderbench.results.records import write_record
from loaderbench.schema.jobs import CeilingJob, ConvertJob, MeasureJob
from loaderbench.schema.records import Record, Result
from loaderbench.workflow.named_jobs import WorkflowFailed, with_wanted
from loaderbench.workflow.outlook import look_ahead
from loaderbench.workflow.telling import EnvFacts
from madeup import MACHINE, cell, write_records
from racing import MadeUpWorkflow, planner_of
from workspace import wait_for

LOADERS = ["pytorch", *"abcdefghijkl"]
RACE = Race(budget_s=1e4, workers=[4, 2, 8], epochs=None, whole=WholeFacts("photos", 100_000, 5e9, "jpeg"))
RUN_S, PREPARATION_S = 10, 10
MOST_ROUNDS = 24


def simulate(speed_of, budget=1e4, step_rate=None, own=(), interleaved=False):
    """Each run halves the variance of a candidate's ratio. With a `step_rate`, an accelerator takes no more."""
    race = replace(RACE, budget_s=budget + REPORTING_S, own=list(own), has_consumer=bool(step_rate))
    candidates = [
        Candidate(loader=name, recipe=recipe, workers=workers, converts=name > "c" and name != "pytorch")
        for name in LOADERS
        for recipe in ("default", "tuned")
        for workers in (4, 2, 8)
    ]
    left, rounds = budget, []
    while chosen := next_round(candidates, race, left):
        rounds.append([(each.loader, each.recipe, each.workers) for each in chosen])
        assert len(rounds) < MOST_ROUNDS
        left -= 2
        for each in chosen:
            each.run_s.append(each.next_run_s(race) if each.runs else RUN_S)
            left -= each.run_s[-1] + PREPARATION_S / 2 * (each.runs == 1)
            each.preparation_s, each.interleaved = PREPARATION_S, interleaved or not step_rate
        finishers = [each for each in candidates if each.runs and speed_of(each)]
        cells = [measured(each, speed_of(each), step_rate, own) for each in finishers]
        for ranking in decide(cells).rankings:
            for standing in ranking.standings:
                each = finishers[standing.index]
                each.standing, each.is_pick, each.score = standing, standing is ranking.pick, standing.samples_per_s
    return candidates, budget - left, rounds


def measured(each, rate, step_rate, own):
    more = {"stall": max(1 - rate / step_rate, 0), "repeats": each.runs} if step_rate else {"consumer": "none"}
    more |= {"own": each.loader in own, "format": each.loader if each.converts else "files", "workers": each.workers}
    error = 0 if each.is_plain and each.workers == 4 and not step_rate else 0.04 / 2 ** (each.runs / 2)
    return cell(each.loader, each.recipe, min(rate, step_rate or rate), error, **more)


def speeds(seed):
    generator = random.Random(seed)
    base = {name: generator.uniform(500, 3000) for name in LOADERS}
    scale = {2: 0.6, 4: 1, 8: generator.uniform(0.8, 1.3)}
    return lambda each: base[each.loader] * scale[each.workers] * (1 if each.recipe == "tuned" else 0.4)


def pick_of(candidates):
    return next(each for each in candidates if each.is_pick)


@given(st.integers(0, 10_000))
def test_the_race_picks_within_5_percent_of_the_best_in_a_fifth_of_the_grids_time(seed):
    candidates, took, _ = simulate(speed_of := speeds(seed), budget=600)
    assert speed_of(pick := pick_of(candidates)) >= 0.95 * max(map(speed_of, candidates))
    assert pick.error <= 0.05
    assert took < len(candidates) * (PREPARATION_S + 3 * RUN_S) / 4


@given(st.integers(0, 10_000), st.integers(30, 500), st.sampled_from([None, 2000, 10**5]))
def test_the_race_keeps_to_its_budget(seed, budget, step_rate):
    assert simulate(speeds(seed), budget, step_rate)[1] <= budget


def test_nothing_else_is_raced_once_a_plain_dataloader_feeds_the_accelerator():
    assert simulate(lambda each: 1000, step_rate=900)[2] == [[("pytorch", "default", 4)]] * 3


def test_no_other_library_is_raced_once_pytorchs_settings_feed_it():
    candidates, _, rounds = simulate(lambda each: 1000 if each.recipe == "tuned" else 400, step_rate=900)
    assert {loader for chosen in rounds for loader, *_ in chosen} == {"pytorch"}
    assert (pick_of(candidates).recipe, pick_of(candidates).workers) == ("tuned", 4)


def test_a_baseline_that_nearly_feeds_the_accelerator_runs_again():
    candidates, *_ = simulate(lambda each: 840 if each.loader == "pytorch" else 500, step_rate=1000, interleaved=True)
    [baseline] = (each for each in candidates if each.is_plain and each.workers == 4)
    assert baseline.runs > 1


def test_pytorchs_env_gives_the_first_answer():
    assert simulate(speeds(0))[2][0] == [("pytorch", "default", 4), ("pytorch", "tuned", 4)]
    assert simulate(speeds(0), step_rate=10**5)[2][:2] == [[("pytorch", "default", 4)], [("pytorch", "tuned", 4)]]


def test_a_loader_that_takes_too_much_memory_gets_fewer_workers():
    pick = pick_of(simulate(lambda each: each.workers == 2 and (2000 if each.loader == "c" else 500))[0])
    assert (pick.loader, pick.recipe, pick.workers) == ("c", "tuned", 2)


@pytest.mark.parametrize(("epochs", "picked"), [(5, "pytorch"), (None, "ffcv"), (100, "ffcv")])
def test_with_a_number_of_epochs_the_conversion_counts(space, epochs, picked):
    plan = space.write({"e": {"dataset": "noise", "loader": ["pytorch", "ffcv"]}}, repeats=3).plan()
    write_records(plan, lambda cell: 2000 if cell.loader == "ffcv" else 1000)  # 96 samples take a second to convert
    assert decide(collect(replace(plan, epochs=epochs)).cells).rankings[0].pick.loader == picked


def test_a_users_own_loader_is_repeated():
    candidates, *_ = simulate(lambda each: 100 if each.loader == "l" else 1000, own=["l"])
    assert min(each.error for each in candidates if each.loader == "l") <= 0.05


def test_a_race_pauses_for_a_provisional_result_and_its_verdict_claims_no_more(space, monkeypatch):
    workflow = MadeUpWorkflow(space, monkeypatch, lambda cell: 350 * (1 + cell.tuned + (cell.loader == "ffcv")))
    answers = workflow.race(planner_of(space, loaders=["ffcv"]))

    first = next(answers)
    assert (first.first_answer, first.pick.recipe, first.not_raced, first.envs_s) == (True, "tuned", ["ffcv"], 60)
    assert not first.conclusive

    verdicts = []
    run = workflow.run

    def run_after_reading_the_verdict(*arguments):
        verdicts.append(read_verdict(space.folder / "results/advice"))
        return run(*arguments)

    workflow.run = run_after_reading_the_verdict
    [final] = answers
    assert not verdicts[0].rankings[0].conclusive
    assert (final.first_answer, final.pick.loader, final.not_raced, final.envs_s) == (False, "ffcv", [], 120)
    asked = [job.id for jobs in workflow.rounds for job in jobs]
    assert len(asked) == len(set(asked))
    assert 10 * len(asked) <= workflow.clock.spent_s < 10 * len(asked) + 60, "making the envs doesn't count"


def loaders_of_rounds(workflow):
    """Returns the loader, recipe and shrink of each round's timed runs."""
    runs = [[job.cell for job in jobs if isinstance(job, MeasureJob)] for jobs in workflow.rounds]
    return [sorted((cell.loader, cell.recipe, cell.shrink) for cell in cells) for cells in runs if cells]


def test_the_provisional_result_comes_from_our_loader_after_no_more_runs_or_envs(space, monkeypatch):
    rates = {"pytorch": 500, "loaderkit": 1500}
    workflow = MadeUpWorkflow(space, monkeypatch, lambda cell: rates.get(cell.loader, 2000))
    first = next(workflow.race(planner_of(space)))
    assert (first.first_answer, first.pick.loader, first.pick.ours, first.envs_s) == (True, "loaderkit", True, 60)
    assert loaders_of_rounds(workflow) == [[("loaderkit", "tuned", "none"), ("pytorch", "default", "none")]]


@pytest.mark.parametrize(("rival", "rate", "pick"), [("pytorch", 1500, "pytorch"), ("ffcv", 2000, "ffcv")])
def test_our_loader_gets_no_favour_in_the_final_advice(space, monkeypatch, rival, rate, pick):
    rates = {"loaderkit": 1500, rival: rate}
    workflow = MadeUpWorkflow(space, monkeypatch, lambda cell: rates.get(cell.loader, 600) if cell.tuned else 500)
    first, final = workflow.race(planner_of(space, loaders=["loaderkit", "ffcv"]))
    assert (first.pick.loader, final.pick.loader, final.pick.ours) == ("loaderkit", pick, False)


def test_tuned_pytorch_gives_the_provisional_result_if_our_loader_fails():
    names = ("pytorch", "loaderkit", "ffcv")
    candidates = [
        Candidate(loader=name, recipe=recipe, workers=4, has_env=name != "ffcv")
        for name in names
        for recipe in ("default", "tuned")
    ]
    for candidate in next_round(candidates, RACE, 600):
        candidate.run_s.append(RUN_S)  # and it gets no rate
    assert [(rival.loader, rival.recipe) for rival in next_round(candidates, RACE, 600)] == [("pytorch", "tuned")]


def test_a_race_ends_when_its_clock_has_run_out(space, monkeypatch):
    workflow = MadeUpWorkflow(space, monkeypatch, lambda cell: 500)
    [advice] = workflow.race(planner_of(space, loaders=["ffcv"], budget_s=25))
    assert (len(workflow.rounds), advice.pick.loader, advice.not_raced) == (1, "pytorch", ["ffcv"])


def test_a_race_whose_tables_fail_gives_its_advice_before_it_fails(space, monkeypatch):
    def fail(*_):
        raise WorkflowFailed

    workflow = MadeUpWorkflow(space, monkeypatch, lambda cell: 350 * (1 + (cell.loader == "ffcv")))
    workflow.report = fail
    answers = workflow.race(planner_of(space, loaders=["ffcv"]))
    assert [next(answers).pick.loader, next(answers).pick.loader] == ["pytorch", "ffcv"]
    with pytest.raises(WorkflowFailed):
        next(answers)


def test_a_conversion_that_failed_in_one_round_is_not_tried_again_in_the_next(space):
    planner = planner_of(space, loaders=["ffcv"])
    plan = planner.plan(planner.race())
    run = next(job for job in plan.jobs_of(MeasureJob) if job.cell.loader == "ffcv")
    [store] = (job for job in plan.needs_of(run) if isinstance(job, ConvertJob))
    write_record(Path(store.output), Record(provenance=MACHINE, result=Result(status="failed", reason="it hung")))
    to_do = [job.id for job in look_ahead(with_wanted(plan, [run]), forced=set()).to_do]
    assert (run.id in to_do, store.id in to_do) == (True, False)


def test_a_race_stops_if_the_workflow_leaves_its_runs_unmade(space, monkeypatch):
    workflow = MadeUpWorkflow(space, monkeypatch, lambda cell: 500)
    workflow.run = lambda *_: EnvFacts()
    with pytest.raises(UserError, match="did not make the runs"):
        list(workflow.race(planner_of(space, loaders=["pytorch"])))


@pytest.mark.parametrize(("exact", "pick"), [({"grain", "dali"}, "dali"), ({"grain"}, "grain"), (set(), None)])
def test_a_resumable_race_picks_only_what_was_seen_to_resume_exactly(space, monkeypatch, exact, pick):
    rates = {"pytorch": 3000, "dali": 2000, "grain": 1000}
    workflow = MadeUpWorkflow(space, monkeypatch, lambda cell: rates[cell.loader] * (cell.workers == 4 or 0.5), exact)
    planner = planner_of(space, loaders=["ffcv,dali,grain"], resumable=True)
    [advice] = workflow.race(planner)
    assert list(planner.loaders) == list(rates)
    assert (advice.pick and (advice.pick.loader, advice.pick.resume)) == (pick and (pick, "exact"))
    assert {candidate.loader for candidate in advice.out} == {"dali", "grain"} - exact
    assert advice_text(advice).startswith("No loader was found that resumes exactly.") == (pick is None)
    space.results = space.folder / "results/advice"
    assert list(space.table().query("pick == True and resume == 'exact'").loader) == ([pick] if pick else [])


@pytest.mark.parametrize(("ffcv_rate", "env"), [(900, "ffcv"), (None, "pytorch")])
def test_the_ceilings_need_no_env_of_a_loader_that_was_not_raced(space, monkeypatch, ffcv_rate, env):
    # With a step that the baseline keeps up with, no other loader gets to run.
    monkeypatch.setattr(Candidate, "keeps_accelerator_busy", ffcv_rate is None)
    workflow = MadeUpWorkflow(space, monkeypatch, lambda cell: ffcv_rate if cell.loader == "ffcv" else 500)
    list(workflow.race(planner_of(space, loaders=["ffcv"])))
    assert [Path(job.env).stem for jobs in workflow.rounds for job in jobs if isinstance(job, CeilingJob)] == [env]


def test_the_plan_times_what_would_be_exported_and_limits_only_the_loaders(space):
    planner = planner_of(space, loaders=["pytorch"], max_memory_mb=500, budget_s=750)
    plan = planner.plan(planner.race())
    assert [job.options for job in plan.jobs_of(ConvertJob)] == [{"in_place": True}]
    assert {job.stage for job in plan.jobs.values() if job.limits.memory_mb} == {"measure"}
    baseline, *_, interleaved = ([plan.jobs[name].bound.seconds for name in row.runs[:4]] for row in plan.rows)
    assert (baseline, interleaved) == ([2.5, 2.5, 2.5, 10], [2.5, 10, 10, 10])
    assert {run.whole_samples for run in plan.jobs_of(MeasureJob)} == {6}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fotos"], "did you mean 'photos'?"),
        (["photos", "--split", "val"], "has no split 'val'"),
        (["."], "which is only read"),
        (["photos", "--loaders", "dali,fcv"], "did you mean 'ffcv'?"),
        (["photos", "--model", "resnet-50"], "did you mean 'resnet50'?"),
        (["photos", "--transform", "image-net"], "did you mean 'imagenet'?"),
        (["photos", "--loaders", "mine.py"], "no such file"),
        (["photos", "--with", "a b"], "is not a pip requirement"),
        (["photos", "--budget", "10"], "is not like 90s, 10m or 1h"),
        (["photos", "--max-memory", "8"], "is not like 8GB"),
        (["photos", "--shrink", "jpeg:256,png:256"], "--shrink: 'png:256' is neither"),
        (["photos", "--json", "no/such.json"], "not a file in a folder that exists"),
    ],
)
def test_a_mistake_is_named_before_any_work(space, arguments, message):
    standins.photo_folder(space.folder / "photos", count=6)
    output = space.command("advise", *arguments, status=2)
    assert message in output.splitlines()[-1]
    assert not (space.folder / "results").exists()


@pytest.mark.release
def test_a_folder_of_pngs_is_raced_as_pngs(space):
    files = {f"{index % 2}/{index}.png": standins.encoded(standins.picture(index), "PNG") for index in range(200)}
    standins.write_files(space.folder / "pngs", files)
    before = sorted(space.folder.glob("pngs/**/*"))
    # The step is so long that it dwarfs the start of an epoch, even on a busy machine.
    options = ["--step-ms", 1200, "--batch-size", 8, "--size", 32, "--samples", 100, "--loaders", "ffcv", "dali"]
    output = space.command("advise", "pngs", *options, "--json", "advice.json", "--config", "device=cpu")
    advice = json.loads((space.folder / "advice.json").read_text())
    assert (advice["loader"], advice["recipe"], advice["why_keep"], advice["ties"]) == ("pytorch", "default", "fed", [])
    assert advice["epoch_s"] == pytest.approx(200 / advice["samples_per_s"])
    assert advice["conclusive"]
    assert advice["samples_per_s"] < 1.01 * 8 / 1.2
    assert "Ruled out: ffcv: FFCV stores JPEGs or raw pixels, and can't decode PNG." in output
    assert space.records("audits")[0]["result"]["dataset"]["headline"] == "100 images"  # and none converted
    assert (advice["shrunk"], "Not shrunk: the pick keeps the emulated GPU busy" in output) == (None, True)
    assert "Keep the plain PyTorch DataLoader" in (space.folder / advice["report"]).read_text()
    assert "make_loader" in (space.folder / advice["script"]).read_text()
    assert sorted(space.folder.glob("pngs/**/*")) == before

    def delivered():
        return {path: path.read_bytes() for path in space.folder.glob("results/advice/**/[!.]*") if path.is_file()}

    last = delivered()
    for number in (signal.SIGKILL, signal.SIGINT):  # the second start also shows that nothing is left locked
        audits = len(space.records("audits"))
        process = space.start_command("advise", "pngs", *options, "--config", "device=cpu")
        wait_for(lambda audits=audits: len(space.records("audits")) > audits)
        os.killpg(process.pid, number)
        assert ("The last advice is as it was" in process.communicate(timeout=120)[0]) == (number == signal.SIGINT)
        wait_for(lambda: not space.processes(), 30)
        assert delivered() == last
    space.command("clean", "old-stores")
    assert not list(space.folder.glob("resources/*"))


CONDA_THAT_LINKS = """#!/bin/sh
[ "$1 $2" = "env create" ] || exec {conda} "$@"
for made in {envs}/*.yaml; do cmp -s "$made" "$6" && exec ln -s "${{made%.yaml}}" "$8"; done
exit 1
"""


@pytest.mark.slow
def test_on_a_clean_machine_the_race_goes_on_after_its_provisional_result(space):
    standins.photo_folder(space.folder / "photos", count=60)
    advise = ["advise", "photos", "--loaders", "loaderkit,webdataset", "--batch-size", 4, "--size", 32]
    advise += ["--json", "a.json"]
    # An empty folder of envs, and a conda that makes each by linking to the real one.
    paths = {"conda": shutil.which("conda"), "envs": user_cache() / "envs"}
    script = CONDA_THAT_LINKS.format_map({name: shlex.quote(str(path)) for name, path in paths.items()})
    standins.write_files(space.folder, {"bin/conda": script.encode()})
    (space.folder / "bin/conda").chmod(0o755)
    space.variables["PATH"] = f"{space.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
    process = space.start_command(*advise, "--conda-prefix", "envs", "--config", "device=cpu")

    said = ""
    for line in process.stdout:
        said += line
        if "run 1 of webdataset" in line:
            os.killpg(process.pid, signal.SIGINT)
    steps = [
        "Making the env pytorch",
        "This is a provisional result",
        "Making the env webdataset",
        "run 1 of webdataset",
    ]
    assert re.search(".*".join([*steps, "The provisional result stands"]), said, re.DOTALL), said
    assert said.partition("provisional")[0].count("run 1 of") == 2  # the baseline and ours
    advice = json.loads((space.folder / "a.json").read_text())
    assert (advice["first_answer"], advice["not_raced"]) == (True, ["webdataset"])
    assert {(raced["loader"], raced["ours"]) for raced in advice["raced"]} == {("pytorch", False), ("loaderkit", True)}
    assert all(raced["audited"] for raced in advice["raced"])
    page = (space.folder / advice["report"]).read_text()
    assert all(part in page for part in ('id="decision"', "make_loader"))
    assert "make_loader" in said
    assert (space.folder / "results/advice/figures/speed.png").exists()
    wait_for(lambda: not space.processes(), 30)
    assert not list(space.folder.glob("resources/*"))


@pytest.mark.release
def test_the_shrunk_pick_is_audited_and_exported_with_its_loss(space):
    standins.photo_folder(space.folder / "photos", count=60)
    options = ["--loaders", "pytorch", "--batch-size", 4, "--size", 32, "--budget", "4m", "--json", "a.json"]
    space.command("advise", "photos", *options, "--config", "device=cpu")
    advice = json.loads((space.folder / "a.json").read_text())
    shrunk = advice["shrunk"]
    assert (shrunk["shrink"] in ("jpeg:37", "raw:37"), shrunk["audited"]) == (True, True)
    assert shrunk["loss"]["psnr_db"] > 25
    assert f'"{shrunk["shrink"]}"' in (space.folder / shrunk["script"]).read_text()
    picture = base64.b64encode((space.folder / shrunk["picture"]).read_bytes()).decode()
    assert picture in (space.folder / advice["report"]).read_text()


@pytest.mark.slow
def test_a_budget_too_short_for_any_run_still_gives_a_pick_and_says_what_would_do(space):
    standins.photo_folder(space.folder / "photos", count=6)
    output = space.command("advise", "photos", "--budget", "1s", "--size", 32, "--json", "advice.json")
    advice = json.loads((space.folder / "advice.json").read_text())
    assert (advice["loader"], advice["audited"]) == ("pytorch", True)
    assert (advice["conclusive"], len(advice["not_raced"])) == (False, 14)
    assert (space.folder / advice["script"]).exists()
    assert f"About --budget {advice['budget_to_settle_s'] // 60}m" in output


@pytest.mark.release
def test_ranks_race_cold_on_the_files_where_they_lie(space):
    standins.photo_folder(space.folder / "photos", count=60)
    standins.write_files(space.folder, {"results/advice/load_data.py": b"# mine\n"})
    options = ["--ranks", 2, "--cache", "cold", "--step-ms", 200, "--batch-size", 4, "--size", 32]
    options += ["--loaders", "pytorch", "--budget", "4m"]  # on a busy machine it would take all of a larger one
    process = space.start_command(
        "advise", "photos", *options, "--samples", 40, "--json", "a.json", "--config", "device=cpu"
    )
    wait_for(lambda: space.records("audits"))
    stored = list(space.folder.glob("resources/*/data/stores/*/*/data/*/*.jpg"))
    assert {file.is_symlink() for file in stored} == {True}  # nothing is copied
    output = process.communicate(timeout=600)[0]
    advice = json.loads((space.folder / "a.json").read_text())
    assert (advice["ranks"], advice["cache"], advice["timing"], advice["sample"]) == (2, "cold", "apart", 40)
    assert "read cold, by 2 ranks" in output
    # The user's file is in the way of the export.
    assert (space.folder / "results/advice/load_data.py").read_text() == "# mine\n"
    assert advice["script"] == "results/advice/export-2/load_data.py"
    assert "The new export is in results/advice/export-2." in output


@pytest.mark.parametrize(("memory", "cache"), [(10**12, "warm"), (1000, "cold")])
def test_the_race_is_cold_if_the_data_will_not_fit_and_ranks_share_the_cores(space, memory, cache):
    planner = planner_of(space, Machine(32, memory), loaders=["pytorch"], ranks=8)
    cells = [row.cell for row in planner.plan(planner.race()).rows]
    assert {(each.cache, each.ranks, each.workers) for each in cells} == {(cache, 8, workers) for workers in (4, 2, 8)}


@pytest.mark.release
def test_a_race_goes_on_past_failures(space):
    standins.coco_folder(space.folder / "coco")
    output = space.command("advise", "coco", "--loaders", "spdl", "--max-memory", "120MB", "--size", 32)
    assert "no candidate that was tried ran within --max-memory" in output
    assert "spdl, tuned recipe" in output.rpartition("The best guess")[2]
    assert "out of memory" in output
