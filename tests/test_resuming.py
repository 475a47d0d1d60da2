"""The audit of resuming: on simulated loaders with each known fault, and on a real adapter in fresh processes."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaderbench.audits.resuming import judging
from loaderbench.audits.resuming.cases import audit_resuming
from loaderbench.results.records import write_record
from loaderbench.schema.jobs import ResumeJob
from loaderbench.schema.resuming import Delivered, LegResult, Saved
from loaderbench.schema.serial import to_json
from madeup import audit_record
from workspace import NOISE, ROOT

FORGETFUL = str(ROOT / "tests" / "adapters" / "forgetful.py")


def simulated(job, count, fault):
    """What the job's processes would deliver. A state is how many samples all ranks have had."""
    leg, cell, ranks = job.leg, job.cell, []
    for rank in range(cell.ranks):
        delivered, start = Delivered([], first_batch_s=0.1), int(leg.states[rank]) if leg.states else 0
        for number in leg.epochs:
            resumed, first = bool(leg.states), number == leg.epochs[0]
            seed = 0 if fault == "first order" and resumed and first else number
            order = random.Random(seed + 100 * (fault == "unseeded" and leg.skip)).sample(range(count), count)
            offset = start if first or fault == "stays short" else 0
            own = [] if fault == "empties the next" and start >= count and not first else order[offset:]
            own = own[::-1] if fault == "reversed" and resumed else own
            own = own[rank :: cell.ranks]
            own = own[1:] if fault == "other ranks" and resumed and cell.ranks == 1 else own
            own = own[1:] if fault == "saving drops one" and not resumed else own
            batches = [own[at : at + cell.batch_size] for at in range(0, len(own), cell.batch_size)]
            for stop in (stop for stop in leg.stops if stop.epoch == number):
                step = len(batches) if stop.last else stop.step
                had = step * cell.batch_size * cell.ranks + offset * (fault != "second from zero")
                delivered.saved[stop.name] = Saved(step, str(had + 2 * cell.batch_size * (fault == "ahead")), step)
            delivered.epochs.append(batches[leg.skip :])
        delivered.first_batch_s += start / cell.batch_size / cell.ranks * (fault == "replays")
        delivered.error = "crashed with KeyError" * (fault == "raises" and bool(leg.states))
        refuses = fault == "refuses" and cell.ranks == 1
        ranks.append(Delivered([[], []], error="crashed with ValueError") if refuses else delivered)
    return json.loads(json.dumps(LegResult(ranks=ranks), default=to_json))


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    from workspace import Workspace

    space = Workspace(tmp_path_factory.mktemp("resuming"))
    [planned] = space.write({"e": {"dataset": "noise", "loader": "mosaic", "resume": True}}).plan().jobs_of(ResumeJob)

    def run(fault=None, count=160, ranks=2, batch_size=8, has_state=True):
        job = replace(planned, cell=replace(planned.cell, ranks=ranks, batch_size=batch_size))
        record = audit_record(job)
        record.result = replace(record.result, expected=count, delivered=count, has_state=has_state)
        write_record(Path(job.audit), record)
        return audit_resuming(job, lambda each: simulated(each, count, fault))

    return run


@given(st.integers(4, 40), st.integers(1, 4), st.integers(1, 9), st.integers(0, 8))
def test_a_right_loader_is_exact_whatever_the_sizes(audit, steps, ranks, batch_size, short):
    result = audit(count=ranks * 2 * (steps * batch_size - short % batch_size), ranks=ranks, batch_size=2 * batch_size)
    assert (result.verdict, len(result.cases)) == ("exact", 8)


@pytest.mark.parametrize(
    ("fault", "verdict", "case", "lost", "repeated"),
    [
        ("ahead", "lossy", "twice in a row", 32, 0),
        ("second from zero", "lossy", "twice in a row", 0, 112),
        ("empties the next", "lossy", "on an epoch's last batch", 160, 0),
        ("stays short", "lossy", "on an epoch's last batch", 160, 0),
        ("other ranks", "lossy", "to go on with 1 rank", 2, 0),
        ("raises", "lossy", "early", 0, 0),
    ],
)
def test_each_known_fault_is_found_where_it_shows(audit, fault, verdict, case, lost, repeated):
    worst = audit(fault).worst
    assert (worst.verdict, worst.name, worst.lost, worst.repeated) == (verdict, case, lost, repeated)


def test_a_position_on_the_first_epochs_order_shows_only_in_the_second(audit):
    assert {(case.epoch, case.verdict) for case in audit("first order").cases} == {(0, "exact"), (1, "lossy")}


def test_a_refusal_to_go_on_with_other_ranks_loses_nothing(audit):
    result = audit("refuses")
    assert (result.verdict, result.cases[-1].verdict, result.cases[-1].lost) == ("exact", "unsupported", 0)


def test_the_same_samples_in_another_order_are_reordered(audit):
    verdicts = {case.name: case.verdict for case in audit("reversed").cases}
    assert (verdicts["early"], verdicts["to go on with 1 rank"]) == ("reordered", "exact")


def test_a_loader_that_loses_samples_when_it_saves_does_not_agree_with_itself(audit):
    worst = audit("saving drops one").worst
    assert (worst.verdict, worst.name, worst.lost) == ("lossy", "only to take its state", 2)


def test_it_tells_whether_the_wait_grows(audit):
    assert (audit("replays").growth, audit().growth) == ("grows", "flat")
    assert judging.growth(1, [(1.1, 0.2)] * 3) == "not known"


def test_without_a_state_skipping_is_tried(audit):
    right, unseeded = audit(has_state=False), audit("unseeded", has_state=False)
    assert (right.verdict, right.worst, right.cases[0].verdict) == ("unsupported", None, "exact")
    assert (unseeded.verdict, unseeded.cases[0].lost > 0) == ("unsupported", True)


def test_too_short_an_epoch_is_not_checked(audit):
    result = audit(count=48)
    assert (result.verdict, "takes an epoch of 4 batches" in result.reason) == ("", True)


def test_what_ranks_drop_in_any_epoch_is_not_the_stops_loss():
    unstopped, other = [[[0], [2]], [[1], [3]]], [[[4]], [[3]]]
    case = judging.judge("", [unstopped], [[[0]], [[1]]], [other], expected=5)
    assert (case.verdict, case.lost) == ("reordered", 0)


def test_a_lossy_adapter_is_caught_and_keeps_its_rate(space):
    loaders = {"forgetful": {"adapter": FORGETFUL}}
    grid = {"dataset": "noise", "loader": "forgetful", "workers": 0, "batch_size": 8, "resume": True}
    output = space.write({"e": grid}, loaders=loaders, datasets={"noise": NOISE}).run()
    [row] = space.table().itertuples()
    assert (row.status, row.samples_per_s > 0, row.resume_s > 0) == ("ok", True, True)
    assert (row.resume, row.resume_lost, row.resume_repeated) == ("lossy", 16, 0)
    assert row.resume_case == "stopped early (epoch 1, batch 1)"
    assert list(space.table("resume").lost) == [16, 16, 0, 16, 16]
    assert "lossy (16 lost, 0 repeated), stopped early" in output
    assert "stopped early" in (space.results / "report.html").read_text()
