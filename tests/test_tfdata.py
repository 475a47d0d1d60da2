"""tf.data's operators against torchvision's, its errors and its threads. One run of a probe serves all these tests."""

import json

import pytest

from exports import run_outside
from workspace import PROBES, PYTHONPATH, Workspace

# With the parameter, `-k tfdata` selects these tests even without `--slow`.
pytestmark = [pytest.mark.slow, pytest.mark.parametrize("loader", ["tfdata"], scope="module")]


@pytest.fixture(scope="module")
def process(tmp_path_factory, loader):
    space = Workspace(tmp_path_factory.mktemp("tfdata"))
    python = space.write({"e": {"dataset": "noise", "loader": loader}}).pythons()[loader]
    return run_outside(python, space.folder, "-P", PROBES / "tfdata_checks.py", PYTHONPATH=PYTHONPATH)


@pytest.fixture(scope="module")
def seen(process):
    assert process.returncode == 0, process.stderr[-3000:]
    return json.loads(process.stdout)


def above(limit, values):
    assert values
    return {name: value for name, value in values.items() if not value <= limit}


def test_tensorflow_prints_nothing(process):
    assert process.stderr == ""


def test_decoding_and_resizing_give_torchvisions_pixels(seen):
    assert above(0.6, seen["pixel errors"]) == {}


def test_a_jpeg_whose_sides_are_no_multiples_of_its_scale_is_only_slightly_shifted(seen):
    assert seen["error at an uneven scale"] < 1.2  # the faster forms have 0.8


def test_the_order_is_the_same_whatever_seed_the_script_gives_tensorflow(seen):
    unseeded, *seeded = seen["orders"]
    assert seeded == [unseeded, unseeded]


def test_colour_changes_are_torchvisions(seen):
    assert above(0.6, seen["colour errors"]) == {}


def test_regions_are_distributed_as_in_python(seen):
    assert above(0.05, seen["region distances"]) == {}


def test_a_damaged_shard_is_an_error_and_not_a_short_epoch(seen):
    for damage, error in seen["store errors"].items():
        assert error and error.startswith("UserError: a shard in "), damage


def test_a_steps_own_error_reaches_the_script(seen):
    assert seen["step error"] == "RuntimeError: generator raised StopIteration"  # Python's word for it


def test_no_more_samples_are_worked_on_at_once_than_there_are_workers(seen):
    assert seen["steps at once"]["0"] == 1
    assert seen["steps at once"]["3"] <= 3
