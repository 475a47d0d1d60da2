"""`profile` on how real code reads its data: endlessly, on a thread, in long epochs, or with no loader."""

import re

import pytest

from profiles import codes, furnish, line_of, losses, profile, unwatched
from workspace import Workspace


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return furnish(Workspace(tmp_path_factory.mktemp("patterns")))


@pytest.fixture(scope="module")
def patterns(folder, torch_python):
    return profile(folder, torch_python, "patterns.py")


def built_in(folder, found, function):
    """Returns the loaders that this function of patterns.py builds."""
    lines = (folder.folder / "patterns.py").read_text().splitlines()
    first = lines.index(f"def {function}():")
    numbers = range(first, lines.index("", first) + 1)
    return [loader for loader in found["loaders"] if int(loader["line"].partition(":")[2]) in numbers]


@pytest.mark.parametrize("function", ["endless_by_iter", "endless_by_get_iterator"])
def test_an_endless_loader_has_its_epochs_and_its_role(folder, patterns, function):
    loaders = built_in(folder, patterns, function)
    assert [(each["role"], each["epochs"], each["batches"]) for each in loaders] == [
        ("training", 4, 52),
        ("validation", 4, 16),
    ]
    assert [codes(loader) for loader in loaders] == [[], []]
    assert {"same_order_every_epoch", "poorly_shuffled"} <= set(loaders[0]["passed"])


@pytest.mark.parametrize("function", ["thread_that_falls_behind", "thread_that_keeps_up"])
def test_behind_a_thread_the_loops_own_waiting_counts(folder, patterns, function):
    [loader] = built_in(folder, patterns, function)
    by_stopwatch = float(re.search(rf"{function} waited (\S+)", patterns["said"])[1])
    assert loader["waiting_fraction"] == pytest.approx(by_stopwatch, abs=0.1)
    assert loader["is_bottleneck"] is not None


def test_a_peek_is_no_loader(folder, patterns):
    assert [loader["role"] for loader in built_in(folder, patterns, "peek_and_train")] == ["training"]


def test_a_loader_that_takes_little_of_the_time_is_no_bottleneck(folder, patterns):
    [loader] = built_in(folder, patterns, "brief_validation")
    assert loader["waiting_fraction"] > 0.1 > loader["time_share"]
    assert loader["is_bottleneck"] is False


@pytest.fixture(scope="module")
def long_epochs(folder, torch_python):
    found = profile(folder, torch_python, "long_epochs.py", options="--budget=1s")
    lines = (folder.folder / "long_epochs.py").read_text().splitlines()
    by_name = {lines[int(each["line"].partition(":")[2]) - 1].split()[0]: each for each in found["loaders"]}
    return by_name, found


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("forgotten", "findings"),
        ("constant", "findings"),
        ("once", "findings"),
        ("counted", "passed"),
        ("shuffling", "passed"),
        ("stream", "passed"),
        ("anew", "not_checked"),
    ],
)
def test_the_next_of_long_epochs_is_rehearsed(long_epochs, name, outcome):
    loader = long_epochs[0][name]
    assert loader["epochs"] == 1
    assert [key for key in ("findings", "passed", "not_checked") if "same_order" in str(loader[key])] == [outcome]


def test_loaders_that_were_only_built_are_read(long_epochs):
    loaders, found = long_epochs
    unread = [loaders[name] for name in ("val_loader", "test_loader", "later")]
    assert [(each["role"], each["batches"]) for each in unread] == [
        ("validation", 0),
        ("validation", 0),
        ("unknown", 0),
    ]
    assert [codes(each) for each in unread] == [["duplicates_across_workers"], [], []]
    assert "PermissionError" in str(loaders["test_loader"]["not_checked"])
    assert "hunter2" not in str(found)


def test_a_rehearsal_leaves_the_script_as_it_was(long_epochs):
    said = long_epochs[1]["said"]
    assert "state kept: True" in said
    assert "reached the checkpoint" not in said
    assert "to finish writing" not in said


def test_with_watch_only_what_was_not_reached_is_not_checked(folder, torch_python):
    found = profile(folder, torch_python, "long_epochs.py", options="--budget=1s --watch-only")
    assert [codes(loader) for loader in found["loaders"]] == [[]] * 10
    assert all("--watch-only" in str(loader["not_checked"]) for loader in found["loaders"][-3:])


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("function", "get_batch"),
        pytest.param("method", "Windows.next_batch", marks=pytest.mark.slow),
        pytest.param("generator", "no_loader:batches", marks=pytest.mark.slow),
    ],
)
def test_a_batch_function_is_watched_like_a_loader(folder, torch_python, kind, name):
    found = profile(folder, torch_python, "no_loader.py", kind, options=f"--batch-function={name}")
    training, validation = found["loaders"]
    assert (training["role"], training["batches"], training["epochs"]) == ("training", 30, 1)
    assert (validation["role"], validation["batches"], validation["epochs"]) == ("validation", 9, 3)
    assert training["hot_lines"][0]["line"] == line_of(folder, "no_loader.py", "# storage")
    assert codes(training) == codes(validation) == found["notes"] == []
    assert losses(found["said"]) == losses(unwatched(folder, torch_python, "no_loader.py", kind)) != []


@pytest.mark.slow
def test_a_batch_function_that_is_not_there_is_named(folder, torch_python):
    found = profile(folder, torch_python, "no_loader.py", "function", options="--batch-function=get_bach", status=1)
    assert "no function `get_bach`" in found["said"]
