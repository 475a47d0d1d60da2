"""`profile` on each kind of script, and the changes that it tries."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from profiles import TORCHRUN, by_case, codes, expected_of, furnish, line_of, losses, profile, unwatched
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


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_script_is_watched_unchanged_and_stopped(space, pythons, kind):
    env, words, builds, ranks = KINDS[kind]
    short, endless = ([pythons[env], *(word.replace("EPOCHS", epochs) for word in words)] for epochs in ("2", "9999"))
    found = profile(furnish(space), *endless, options="--budget=8s --watch-only")
    assert (found["ending"], found["notes"]) == ("stopped", [])
    assert not any(words in found["said"] for words in ("saved the final model", "Traceback"))
    assert set(losses(found["said"])) >= set(losses(unwatched(space, *short))) != set()

    training, validation = found["loaders"]
    assert (training["role"], validation["role"], training["ranks"]) == ("training", "validation", ranks)
    assert training["line"] == line_of(space, next(word for word in words if word.endswith(".py")), builds)
    assert codes(training) == codes(validation) == []
    assert {"poorly_shuffled", *["duplicates_across_ranks", "uneven_ranks"] * (ranks > 1)} <= set(training["passed"])
    assert {"reading", "decoding", "RandomResizedCrop", "collating"} <= {each["name"] for each in training["stages"]}


def test_the_findings_with_the_oldest_torch(space, pythons):
    loaders = by_case(
        profile(furnish(space), pythons["oldest"], "faults.py", options="--budget=9m --watch-only"), "faults.py"
    )
    assert {case: codes(loader) for case, loader in loaders.items()} == {case: expected_of(case) for case in loaders}


def test_workers_are_the_fix_for_slow_storage(space, pythons):
    [loader] = profile(furnish(space), pythons["pytorch"], "slow_storage.py", "indexed", options="--budget=2s")[
        "loaders"
    ]
    fix = loader["fixes"][0]
    assert (loader["workers"]["limit"], loader["advise"]) == ("storage", "")
    assert fix["change"].startswith("num_workers=")
    assert 1 < fix["gain_low"] <= fix["gain"] <= fix["gain_high"] <= 2 / (1 - loader["waiting_fraction"])
    assert fix["line"] == line_of(space, "slow_storage.py", "DataLoader(data")
    assert (space.folder / "starts").read_text() == "once"


@pytest.mark.parametrize(
    ("data", "why"),
    [("stream", "several workers"), ("locked", "fails with PermissionError"), ("file", "storage.py open")],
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
