"""Tuned audio's shortcuts change nothing that is delivered: groups of files, several batches in a task, and slots."""

import json

import pytest

from exports import run_outside
from workspace import PROBES, PYTHONPATH

pytestmark = pytest.mark.slow

COUNT = 403


@pytest.fixture(scope="module")
def seen(media_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    process = run_outside(media_python, folder, PROBES / "short_clips.py", PYTHONPATH=PYTHONPATH)
    assert process.returncode == 0, process.stderr[-3000:]
    return json.loads(process.stdout.splitlines()[-1])


def test_kept_batches_are_right_and_the_same_with_and_without_workers(seen):
    without_workers, *with_workers = seen["one rank"]
    assert without_workers["right"]
    assert with_workers == [without_workers] * 2
    assert len(without_workers["ids"]) == 2 * without_workers["len"] == 202
    assert seen["largest group"] > 4  # so a task had several batches


def test_ranks_take_the_same_steps_and_share_the_recordings(seen):
    first_epochs = []
    for without_workers, with_workers in seen["two ranks"]:
        assert with_workers == without_workers
        assert (with_workers["right"], with_workers["len"], len(with_workers["ids"])) == (True, 51, 102)
        first_epochs += with_workers["ids"][:51]
    assert {sample_id for batch in first_epochs for sample_id in batch} == set(range(COUNT))


def test_a_file_that_is_damaged_later_costs_only_itself(seen):
    assert len(seen["after damage"]) == COUNT
    assert set(seen["after damage"]) == set(range(COUNT)) - {9, 200}
