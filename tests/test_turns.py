"""Real processes that take turns."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from loaderbench.timing.turns import TURN_S
from loaderbench.timing.waiting import WaitSampler
from workspace import PROBES, PYTHONPATH


def play(folder, own, reference):
    """Return why the run went on alone, its exit status and its turns. The arguments say how each side behaves."""
    command = [sys.executable, PROBES / "turns_referee.py", own, reference]
    return json.loads(subprocess.check_output(command, cwd=folder, env={"PYTHONPATH": PYTHONPATH}, timeout=200))


def stamps(path):
    return [tuple(map(float, line.split())) for line in path.read_text().splitlines()[:-1]]


def test_nothing_works_outside_its_turn_and_its_clock_stands_still(tmp_path):
    why_alone, status, own_turns = play(tmp_path, "works", "works")
    assert (why_alone, status) == (None, 0)
    own = [stamp for stamp in stamps(tmp_path / "own") if own_turns[0][0] < stamp[1] < own_turns[-1][1]]
    on_the_wall = [[wall for wall, at in own if start + 0.005 < at < end - 0.005] for start, end in own_turns]
    spans = [(inside[0], inside[-1]) for inside in on_the_wall if inside]
    assert len(spans) >= 3
    for name in ("reference", "reference.helper"):
        during = [wall for wall, _ in stamps(tmp_path / name) if spans[0][0] < wall < spans[-1][1]]
        assert during
        # One that was stopped may still finish the line that it was writing.
        assert sum(start < wall < end for wall in during for start, end in spans) <= len(spans)
    assert own[-1][0] - own[0][0] - (own[-1][1] - own[0][1]) >= (len(spans) - 1) * TURN_S


def test_a_thread_that_only_polls_is_no_reason_to_go_on_alone(tmp_path):
    assert play(tmp_path, "polls", "works")[:2] == [None, 0]


def test_a_sleep_after_the_warm_up_is_paid_for(tmp_path):
    assert play(tmp_path, "naps", "works")[:2] == [None, 0]
    assert float((tmp_path / "nap").read_text()) >= 1 - 1.1 * TURN_S  # a freeze may come just as it falls asleep


@pytest.mark.parametrize(("second_rank", "may_end"), [("pass", True), ("time.sleep(100)", False)])
def test_a_turn_waits_for_a_sleeping_rank_and_not_for_their_launcher(second_rank, may_end):
    launcher = f"""
import os, time
for work in ("pass", {second_rank!r}):
    if not os.fork():
        exec("while True: " + work)
print(flush=True)
time.sleep(100)
"""
    with subprocess.Popen([sys.executable, "-c", launcher], stdout=subprocess.PIPE, process_group=0) as process:
        try:
            process.stdout.readline()
            waits = WaitSampler(process.pid, ranks=2)
            looks = []
            while looks[-20:] != [may_end] * 20 and len(looks) < 500:  # until all have fallen asleep
                time.sleep(0.02)
                looks.append(waits.is_computing())
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    assert looks[-20:] == [may_end] * 20


@pytest.mark.parametrize(
    ("own", "reference", "why"),
    [
        ("sleeps", "works", "waits"),
        ("works", "sleeps", "waits"),
        ("has sleepy workers", "works", "waits"),
        ("works", "crashes", "no_reference"),
    ],
)
def test_a_run_goes_on_alone_where_turns_would_be_unfair_or_its_reference_fails(tmp_path, own, reference, why):
    why_alone, status, own_turns = play(tmp_path, own, reference)
    assert (why_alone, status) == (why, 0)
    assert why != "waits" or not own_turns
