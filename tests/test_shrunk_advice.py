"""The lossy half of the advice: what is tried, when it runs, what is said of it, and what is lost."""

import json
import math
import subprocess
from argparse import ArgumentParser
from dataclasses import fields, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import standins
from loaderbench.advise import shrinks
from loaderbench.advise.machine import machine_of
from loaderbench.advise.planning import add_race
from loaderbench.advise.race import MOST_ROUNDS, Candidate
from loaderbench.advise.shrunk_race import FIRST_SHARE, next_of_both
from loaderbench.advise.shrunk_verdict import add_shrunk, rank_shrunk
from loaderbench.advise.types import Ending, Loss, LossResult, Pick, Race, WholeFacts
from loaderbench.advise.verdict import advise
from loaderbench.advise.wording import advice_text
from loaderbench.cli import advise as command
from loaderbench.errors import UserError
from loaderbench.inspect.survey import survey
from loaderbench.report.verdict import decide
from loaderbench.results.records import without_nan, write_record
from loaderbench.schema.jobs import DatasetJob, LossJob, MeasureJob, TransformJob, job_to_json
from loaderbench.schema.records import Record, TransformResult
from loaderbench.schema.serial import to_json
from loaderbench.study.yaml_files import write_yaml
from madeup import MACHINE, cell
from workspace import OWN_TRANSFORMS, PROBES, PYTHONPATH

BOTH = ["jpeg:256", "raw:256"]
WHOLE = WholeFacts("photos", 100_000, 5e9, "jpeg")
RACE = Race(0, 1e4, "", [4, 2, 8], None, WHOLE, shrinks=BOTH)
LOSS = Loss(
    **{"pixels_kept": 0.4, "enlarged": 0.7, "enlarged_before": 0.2, "crops": 64, "psnr_db": 33, "worst_psnr_db": 25},
    unchanged=False,
    wider_view=None,
)
ORIGINALS = [cell("pytorch", "default", 500), cell("pytorch", "tuned", 1000)]


def shrunk(loader, shrink, rate, **more):
    """1,000 images take 3 s to shrink, and 2 s more to convert."""
    size = 1e8 if shrink.startswith("raw") else 2e7
    return cell(loader, "tuned", rate, shrink=shrink, shrink_s=3, shrunk_bytes=size, store_bytes=size, **more)


def of_originals(cells):
    return next(each for each in decide(cells).rankings if cells[each.pick.index]["shrink"] == "none")


def advice_on(cells, loss=LOSS, **race):
    ranking, race = of_originals(cells), replace(RACE, **race)
    advice = advise(cells, ranking, race, "imagenet", Ending())
    add_shrunk(advice, cells, ranking, race, LossResult(losses=dict.fromkeys(BOTH, loss)))
    return advice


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
    command.configure(parser := ArgumentParser())
    arguments = parser.parse_args(["photos", "--transform", f"{OWN_TRANSFORMS}:jitter"])
    whole = survey(str(standins.photo_folder(space.folder / "photos", count=6)))
    study = command._study(arguments, {"pytorch": "pytorch", "ffcv": "ffcv"}, whole, machine_of(None), space.folder)
    write_yaml(space.study, study)
    [check] = (plan := space.plan(amend=add_race)).jobs_of(TransformJob)
    write_record(space.folder / check.output, Record(provenance=MACHINE, result=TransformResult(shape=[3, 14, 21])))
    command._add_shrunk(study, None, command._output_side(plan, 224), whole, machine_of(None))
    write_yaml(space.study, study)
    plan = space.plan(amend=add_race)
    runs = [run for run in plan.jobs_of(MeasureJob) if run.cell.shrink != "none"]
    assert {run.cell.shrink for run in runs} == {"jpeg:24", "raw:24"}
    [baseline] = {run.beside for run in runs}
    assert (plan.jobs[baseline].cell, plan.jobs[baseline].dataset.original) == (plan.rows[0].cell, "")
    assert [each.shrink for each in plan.ceilings] == ["none"]


def simulate(budget, step_rate=None, made_envs=True):
    """A run takes 10 s, and halves the variance of its candidate's ratio."""
    race = replace(RACE, deadline=budget, has_consumer=bool(step_rate))
    speeds = {"pytorch": 500, "a": 600, "b": 1000, "c": 700}
    everyone = [
        Candidate(loader=name, recipe=recipe, workers=workers, shrink=how, has_env=made_envs or name == "pytorch")
        for recipe, how in [("default", "none"), *(("tuned", how) for how in ("none", *BOTH))]
        for name in speeds
        for workers in (4, 2, 8)
    ]
    left, rounds = budget, []
    while (chosen := next_of_both(everyone, race, left)) and all(each.has_env for each in chosen):
        rounds.append([(each.loader, each.shrink) for each in chosen])
        assert len(rounds) < MOST_ROUNDS
        for each in chosen:
            each.run_s.append(each.next_run_s(race) if each.runs else 10)
            left, each.in_turns = left - each.run_s[-1], True
        ran, cells = [each for each in everyone if each.runs], []
        for each in ran:
            rate = speeds[each.loader] * {"none": 1, "jpeg:256": 2, "raw:256": 3}[each.shrink]
            rate *= (1 if each.recipe == "tuned" else 0.5) * (1 if each.workers == 4 else 0.7)
            more = {"stall": max(1 - rate / step_rate, 0)} if step_rate else {"consumer": "none"}
            more |= {"shrink": each.shrink, "shrink_s": 1, "shrunk_bytes": 1, "workers": each.workers}
            cells.append(
                cell(each.loader, each.recipe, min(rate, step_rate or rate), 0.04 / 2 ** (each.runs / 2), **more)
            )
        for ranking in filter(None, (of_originals(cells), rank_shrunk(cells, race))):
            for standing in ranking.standings:
                each = ran[standing.index]
                each.standing, each.is_pick, each.worth = standing, standing is ranking.pick, standing.samples_per_s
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


def test_the_first_answer_has_pytorch_on_each_copy():
    assert simulate(600, made_envs=False)[2][1:] == [[("pytorch", shrink) for shrink in BOTH]]


@pytest.mark.parametrize(("step_rate", "raced"), [(450, False), (950, False), (5000, True)])
def test_nothing_is_shrunk_if_a_lossless_loader_feeds_the_accelerator(step_rate, raced):
    assert any(each.runs for each in simulate(600, step_rate)[0] if each.shrink != "none") == raced


@pytest.mark.parametrize(
    ("loader", "conversion_s", "disk_bytes", "epochs"), [("pytorch", 300, 2e9, 4), ("ffcv", 500, 4e9, 7)]
)
def test_the_shrunk_choice_is_apart_and_its_costs_include_the_copy(loader, conversion_s, disk_bytes, epochs):
    advice = advice_on([*ORIGINALS, shrunk(loader, "jpeg:256", 4000), shrunk(loader, "raw:256", 4050)])
    best, text = advice.shrunk, advice_text(advice)
    assert (advice.pick, advice.conclusive) == (advice_on(ORIGINALS).pick, True)
    assert (best.shrink, best.why, best.ties[0].shrink) == ("jpeg:256", "tie", "raw:256")
    assert (best.conversion_s, best.disk_bytes, best.pays_off_after_epochs) == (conversion_s, disk_bytes, epochs)
    assert (best.gain.value, best.gain_over_pick.value) == (pytest.approx(8), pytest.approx(4))
    assert without_nan(advice)["shrunk"].keys() > {each.name for each in fields(Pick)}
    assert "8.00× the 500 of torchvision's tutorial DataLoader on the originals (95%:" in text
    assert "40% of the pixels are kept; 70% of the crops are enlarged (20% from the originals)" in text
    assert ([each.verdict for each in best.raced], best.conclusive) == (["best", "tie"], loader == "pytorch")
    assert advice.not_shrunk == ["the budget didn't allow for pytorch on jpeg:256, pytorch on raw:256"] * (
        loader == "ffcv"
    )


@pytest.mark.parametrize(("epochs", "kept"), [(3, True), (4, False), (None, False)])
def test_the_originals_are_kept_if_training_ends_before_the_copy_pays_off(epochs, kept):
    advice = advice_on([*ORIGINALS, shrunk("pytorch", "jpeg:256", 4000)], epochs=epochs)
    assert ("Keep the originals" in advice_text(advice)) == kept


def test_a_gain_that_is_not_shown_never_pays_off():
    advice = advice_on([*ORIGINALS, shrunk("pytorch", "jpeg:256", 1200, error=0.2)], loss=None)
    text = advice_text(advice)
    assert (advice.shrunk.pays_off_after_epochs, advice.shrunk.conclusive) == (None, False)
    assert all(said in text for said in ("Keep the originals", "could not be measured", "didn't allow for raw:256"))


@pytest.mark.parametrize(
    ("race", "memory_gb", "why"), [({"free_bytes": 9e9}, 16, "this disk has 9.0 GB"), ({}, 8, "won't stay in memory")]
)
def test_a_copy_that_has_no_room_is_never_advised_in_silence(race, memory_gb, why):
    jpeg, raw = (
        shrunk("pytorch", name, rate, memory_gb=memory_gb) for name, rate in zip(BOTH, (2000, 4000), strict=True)
    )
    assert advice_on([*ORIGINALS, jpeg, raw | {"memory_gb": 16}]).shrunk.shrink == "raw:256"
    both, alone = (advice_on([*ORIGINALS, *cells], **race) for cells in ([jpeg, raw], [raw]))
    assert (both.shrunk.shrink, why in both.not_shrunk[0], why in alone.shrunk.warnings[0]) == ("jpeg:256", True, True)


def test_with_a_number_of_epochs_shrinking_counts():
    cells = [*ORIGINALS, shrunk("pytorch", "jpeg:256", 2000), shrunk("pytorch", "raw:256", 4000) | {"shrink_s": 6}]
    assert [advice_on(cells, epochs=epochs).shrunk.shrink for epochs in (2, 200)] == BOTH
    assert "pays off after 6 epochs, and you train for 2" in advice_text(advice_on(cells, epochs=2))


def test_without_a_shrunk_choice_the_text_says_why():
    fed = advice_on([cell("pytorch", "default", 500, stall=0.01), shrunk("pytorch", "jpeg:256", 505, stall=0)])
    assert (fed.shrunk, "Not shrunk: the pick keeps the accelerator fed" in advice_text(fed)) == (None, True)
    assert advice_text(advice_on(ORIGINALS)).endswith("Not shrunk: the budget didn't allow for jpeg:256, raw:256.")
    crashed = advice_on([*ORIGINALS, shrunk("pytorch", "raw:256", 1, status="failed", reason="disk full")])
    assert (crashed.out, crashed.not_shrunk[0]) == ([], "pytorch on raw:256 is out: disk full")


def test_what_is_lost(space):
    files = {f"{at % 2}/{at}.jpg": standins.encoded(standins.picture(at, 96, 96)) for at in range(6)}
    photos = {"kind": "folder", "path": str(standins.write_files(space.folder / "photos", files))}
    space.write({"e": {"dataset": "photos", "loader": "pytorch"}}, datasets={"photos": photos})
    [scan], run = (plan := space.plan()).jobs_of(DatasetJob), plan.jobs_of(MeasureJob)[0]
    space.run(scan.output)
    job = LossJob(title="", dataset=scan.reference, transform=run.transform, shrinks=["raw:48", "raw:32", "jpeg:96"])
    job.output = str(space.folder / "loss" / "record.json")
    probe = [space.pythons()["pytorch"], PROBES / "losing.py", json.dumps(job_to_json(job), default=to_json)]
    found = json.loads(subprocess.check_output(probe, env={"PYTHONPATH": PYTHONPATH}))

    half, tiny, same = found["cropped"].values()
    assert (half["pixels_kept"], half["enlarged_before"], half["enlarged"], half["wider_view"]) == (0.25, 0, 1, None)
    assert 35 < half["worst_psnr_db"] < half["psnr_db"] < math.inf, "smooth pictures lose little, if the crops match"
    assert tiny["psnr_db"] < half["psnr_db"]
    assert (same["unchanged"], same["psnr_db"], same["enlarged"]) == (True, None, 0)
    assert found["function"]["raw:48"]["psnr_db"] == pytest.approx(half["psnr_db"], abs=0.01)
    assert [found["function"]["raw:48"][key] for key in ("enlarged", "wider_view")] == [None, None]
    assert [found["own_scale"]["raw:48"][key] for key in ("wider_view", "psnr_db")] == [2, None]
    assert found["unseedable"]["raw:48"]["psnr_db"] is None
    assert Image.open(job.data / "raw-48.png").width > 1000
