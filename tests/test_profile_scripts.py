"""`profile` on each kind of script, and the changes that it tries."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from profiles import TORCHRUN, by_case, cases_in, codes, expected_of, furnish, line_of, losses, profile, unwatched
from workspace import PROBES, Workspace, require

pytestmark = pytest.mark.slow

KINDS = {
    "torchrun": ("pytorch", [*TORCHRUN, "plain.py", "photos", "EPOCHS"], "return DataLoader", 2),
    "spawned, persistent": ("pytorch", ["plain.py", "photos", "EPOCHS", "spawn", "persistent"], "return DataLoader", 1),
    "torch 2.4": ("oldest", ["plain.py", "photos", "EPOCHS", "forkserver", "persistent"], "return DataLoader", 1),
    "lightning": ("trainers", ["with_lightning.py", "photos", "EPOCHS", "2"], "training = DataLoader", 2),
    "trainer": ("trainers", ["with_trainer.py", "photos", "EPOCHS"], ".train()", 1),
}


@pytest.fixture(scope="module")
def pythons(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("envs"))
    space.study.write_text(f"extends: {PROBES / 'users.yaml'}")
    return space.pythons()


def kinds(*in_ci):
    """Returns all kinds as parameters. Those that are not named run only before a release."""
    return [pytest.param(kind, marks=() if kind in in_ci else pytest.mark.release) for kind in KINDS]


def command_of(pythons, kind, epochs):
    env, words, _, _ = KINDS[kind]
    return [pythons[env], *(word.replace("EPOCHS", str(epochs)) for word in words)]


@pytest.mark.parametrize("kind", kinds("torchrun"))
def test_each_kind_of_script_is_stopped_cleanly(space, pythons, kind):
    found = profile(furnish(space), *command_of(pythons, kind, epochs=9999), options="--budget=2s --watch-only")
    assert (found["ending"], found["notes"]) == ("stopped", [])
    assert not any(words in found["said"] for words in ("saved the final model", "Traceback"))


@pytest.mark.parametrize("kind", kinds("torch 2.4", "trainer"))
def test_each_kind_of_script_is_watched_unchanged(space, pythons, kind):
    _, words, builds, ranks = KINDS[kind]
    command = command_of(pythons, kind, epochs=2)
    found = profile(furnish(space), *command, options="--budget=10m --watch-only")
    assert (found["ending"], found["notes"]) == ("finished", [])
    assert sorted(losses(found["said"])) == sorted(losses(unwatched(space, *command))) != []

    training, validation = found["loaders"]
    assert (training["role"], validation["role"], training["ranks"]) == ("training", "validation", ranks)
    assert training["line"] == line_of(space, next(word for word in words if word.endswith(".py")), builds)
    assert codes(training) == codes(validation) == []
    assert "poorly_shuffled" in training["passed"]
    if ranks > 1:
        assert {"duplicates_across_ranks", "uneven_ranks"} <= set(training["passed"])
    assert {"reading", "decoding", "RandomResizedCrop", "collating"} <= {each["name"] for each in training["stages"]}


@pytest.mark.parametrize(
    "cases",
    [
        pytest.param(["duplicates_across_workers", "same_randomness_across_workers", "poorly_shuffled"], id="some"),
        pytest.param(list(cases_in("faults.py")), id="all", marks=pytest.mark.release),
    ],
)
def test_the_findings_with_the_oldest_torch(space, pythons, cases):
    found = profile(furnish(space), pythons["oldest"], "faults.py", *cases, options="--budget=9m --watch-only")
    loaders = by_case(found, "faults.py")
    assert {case: codes(loader) for case, loader in loaders.items()} == {case: expected_of(case) for case in cases}


def test_workers_are_the_fix_for_slow_storage(space, pythons):
    found = profile(furnish(space), pythons["pytorch"], "slow_storage.py", "indexed", options="--budget=2s")
    [loader] = found["loaders"]
    fix = loader["fixes"][0]
    assert (loader["workers"]["limit"], loader["advise"]) == ("storage", "")
    assert "num_workers=" in fix["change"]
    assert 1 < fix["gain_low"] <= fix["gain"] <= fix["gain_high"] <= 2 / (1 - loader["waiting_fraction"])
    assert fix["line"] == line_of(space, "slow_storage.py", "DataLoader(data")
    assert (space.folder / "starts").read_text() == "once"


@pytest.mark.parametrize(
    ("data", "why"),
    [
        ("file", "storage.py open"),
        pytest.param("stream", "several workers", marks=pytest.mark.release),
        pytest.param("locked", "fails with PermissionError", marks=pytest.mark.release),
    ],
)
def test_workers_are_no_fix_if_they_would_break_the_data(space, pythons, data, why):
    found = profile(furnish(space), pythons["pytorch"], "slow_storage.py", data, options="--budget=3s")
    [loader] = found["loaders"]
    assert all("num_workers=1" in fix["change"] and data == "stream" for fix in loader["fixes"])
    assert why in str(loader["avoid"])
    assert "hunter2" not in str(found)


def test_the_page(space, pythons):
    require(chromium := shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    name = "<b>bold&amp;.py"
    shutil.copy(furnish(space).folder / "plain.py", space.folder / name)
    profile(space, pythons["pytorch"], name, "photos", "3", options="--watch-only --page=mine.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 375, "height": 700})
        page.goto((space.folder / "mine.html").as_uri())
        assert page.inner_text("h1").startswith(name)
        assert page.locator("svg[aria-label='worker 1'] rect.make").count() == 6  # in the second and third epochs
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
