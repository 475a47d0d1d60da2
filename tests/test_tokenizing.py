"""The race of tokenizing libraries: whichever runs, the ids are right, and the export trains with the one timed."""

import json
import os
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from packaging.requirements import Requirement

from loaderbench.advise.export_requirements import requirements_of
from loaderbench.advise.export_script import script_text
from loaderbench.advise.export_settings import Export
from loaderbench.advise.tokenizer_warnings import tokenizer_warnings
from loaderbench.ceilings import timing
from loaderbench.report.repeated_text import repeated_text
from loaderbench.study.entries import resolve_loader
from loaderbench.study.transforms import resolve_transform
from loaderkit.dataset.source import Source
from loaderkit.errors import Unsupported, UserError
from loaderkit.feeding.request import Feed
from loaderkit.media.medium import medium_of
from loaderkit.media.text import race
from loaderkit.media.text.packing import Packer
from loaderkit.media.text.tokenizing import LIBRARIES
from workspace import PROBES, PYTHONPATH, Workspace

KINDS = ["bytes", "prefix", "added", "truncating", "pieces", "unigram", "wordpiece"]
RACED = {
    race.SETTING: {
        "tokenizers": {"rate": 1e6, "repeated_rate": 1e6},
        "fastokens": {"rate": 20e6, "repeated_rate": 60e6},
        "tokie": {"rate": 10e6, "repeated_rate": 90e6},
    }
}
REFUSED = {race.SETTING: RACED[race.SETTING] | {"fastokens": {"refusal": "it can't load this tokenizer"}}}


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("tokenizing"))
    datasets = {"text": {"kind": "random", "medium": "text"}}
    pythons = space.write({"text": {"dataset": "text", "loader": "pytorch"}}, datasets=datasets).pythons()
    process = subprocess.run(
        [pythons["data-text"], PROBES / "tokenizing_libraries.py"],
        cwd=tmp_path_factory.mktemp("tokenizers"),
        env=os.environ | {"PYTHONPATH": str(PYTHONPATH)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr[-3000:]
    return json.loads(process.stdout.splitlines()[-1])


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_library_gives_the_right_ids_for_odd_text(seen, kind):
    assert seen[kind]["counts"]
    assert seen[kind]["shrunk"]
    assert "tokenizers" in seen[kind]["libraries"]
    assert [name for name, library in seen[kind]["libraries"].items() if not library["right"]] == []


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bytes", "truncating"])
def test_the_fast_libraries_do_the_work_themselves(seen, kind):
    libraries = seen[kind]["libraries"]
    assert set(libraries) == set(LIBRARIES)
    assert max(library["redone"] for library in libraries.values()) < 24  # of 1,200 documents


@pytest.mark.slow
def test_dropout_is_refused(seen):
    assert "BPE dropout" in seen["dropout"]


@pytest.mark.slow
def test_a_faulty_library_changes_no_token(seen):
    assert seen["faulty"]["right"]
    [warning] = seen["faulty"]["warnings"]
    assert "fastokens gives other ids" in warning
    refusals = seen["faulty"]["refusals"]
    assert seen["faulty"]["refusal"] is None
    assert "other ids" in refusals["fastokens"]
    assert refusals["tokie"] == "it crashed"


@pytest.mark.slow
def test_the_cache_that_has_no_limit_is_emptied(seen):
    assert seen["reloading"]["unigram"] > 1
    assert seen["reloading"]["bytes"] == 1


@pytest.fixture
def installed(monkeypatch):
    versions = dict.fromkeys(LIBRARIES, "0.23.3")
    monkeypatch.setattr(race, "installed_version", versions.get)
    return versions


def test_the_tuned_recipe_takes_the_fastest_on_new_documents(installed):
    assert race.chosen_library(RACED, tuned=False, options={}) == "tokenizers"
    assert race.chosen_library({}, tuned=True, options={}) == "tokenizers"
    assert race.chosen_library(RACED, tuned=True, options={}) == "fastokens"
    assert race.chosen_library(REFUSED, tuned=True, options={}) == "tokie"
    del installed["fastokens"]
    assert race.chosen_library(RACED, tuned=True, options={}) == "tokie"
    installed["tokenizers"] = "1.0.1"
    assert race.chosen_library(RACED, tuned=True, options={}) == "tokenizers"


def test_a_named_library_runs_or_the_reason_is_given(installed):
    def choose(name):
        return race.chosen_library(REFUSED, tuned=True, options={"tokenizer_library": name})

    assert choose("tokie") == "tokie"
    with pytest.raises(Unsupported, match="can't load this tokenizer"):
        choose("fastokens")
    with pytest.raises(UserError, match="one of tokenizers, fastokens"):
        choose("tiktoken")
    del installed["tokie"]
    with pytest.raises(UserError, match="pip install tokie"):
        choose("tokie")


def test_an_export_names_the_timed_library_and_leaves_transformers_its_tokenizers(installed, tmp_path):
    source = Source(
        kind="text", path=str(tmp_path), task="language", size=0, mean=[], std=[], classes=["-"], encoding=""
    )
    loader = resolve_loader("pytorch", {}).for_medium("text")
    transform = resolve_transform("tokenise", "language", "text")
    export = Export(source, loader, "tuned", 2, 8, "cpu", transform, []).with_steps(race.describe_step("fastokens"))

    def requirements(export):
        lines = requirements_of(export).files["loading/requirements.txt"].splitlines()[2:]
        parsed = [Requirement(line.partition("#")[0].strip()) for line in lines]
        return {requirement.name: requirement.specifier for requirement in parsed}

    assert '"tokenizer_library": "fastokens"' in script_text(export, None, "")
    needed = requirements(export)
    assert set(needed) & set(LIBRARIES) == {"tokenizers", "fastokens"}
    assert str(needed["fastokens"]).startswith("==")
    assert all(version in needed["tokenizers"] for version in ("0.19.1", "0.22.2", "0.23.3", "1.0.1"))
    assert str(requirements(replace(export, packages=["tokenizers==1.0.1"]))["tokenizers"]) == "==1.0.1"


def test_the_advice_tells_of_version_1_and_of_transformers():
    def warnings_for(library, version):
        steps = f"tokenising with {library} {version}"
        pick = SimpleNamespace(transform_steps=steps, versions=f"torch=2.13.0 {library}={version}", bottleneck="CPU")
        return " ".join(tokenizer_warnings(pick))

    assert not warnings_for("fastokens", "0.3.5")
    assert "--with tokenizers==1" in warnings_for("tokenizers", "0.23.3")
    assert "would break an env that has transformers" in warnings_for("tokenizers", "1.0.1")


@pytest.mark.parametrize(
    ("steps", "whole_epochs", "bottleneck", "is_doubted"),
    [
        ("tokenising with fastokens 0.3.5", 3, "CPU", True),
        ("tokenising with tokenizers 1.0.1", 1, "", True),
        ("tokenising with fastokens 0.3.5", 0, "CPU", False),
        ("tokenising with fastokens 0.3.5", 3, "consumer", False),
        ("tokenising with tokenizers 0.23.3", 3, "CPU", False),
        ("per document: nothing", 3, "CPU", False),
    ],
)
def test_a_rate_on_repeated_documents_is_doubted(steps, whole_epochs, bottleneck, is_doubted):
    cell = SimpleNamespace(transform_steps=steps, bottleneck=bottleneck)
    record = SimpleNamespace(result=SimpleNamespace(window=SimpleNamespace(whole_epochs=whole_epochs)))
    assert [finding.code for finding in repeated_text(cell, [record])] == (["repeated_text"] if is_doubted else [])


def test_a_state_resumes_only_with_tasks_of_its_own_size():
    loaded = []

    def packer(options, window=100):
        dataset = SimpleNamespace(settings={"window": window}, encoding="", units_per_sample=50, count=10**6)
        request = SimpleNamespace(dataset=dataset, batch_size=2, ranks=1, workers=2, tuned=True, options=options)
        return Packer(Feed(list, 0, state_dict=lambda: "place", load_state_dict=loaded.append), request)

    of_first_release = {"tokens": torch.zeros(0), "library": "place"}
    of_large_tasks = packer({"task_tokens": 5000}).state_dict()
    for state, documents_per_task in [(of_first_release, 4), (of_large_tasks, 100)]:
        resumed = packer({"task_tokens": 900} | medium_of("text").options_of_state(state))
        resumed.load_state_dict(state)
        assert resumed.documents_per_task == documents_per_task
    assert loaded == ["place", "place"]
    assert medium_of("text").options_of_state(of_first_release | {"library": None}) == {}
    with pytest.raises(UserError, match="`window`"):
        packer({}, window=200).load_state_dict(packer({}).state_dict())


def test_a_ceiling_sets_its_work_up_before_each_pass_and_off_the_clock(monkeypatch):
    clock = [0.0]

    def taking(seconds):
        return lambda: clock.append(clock[-1] + seconds)

    monkeypatch.setattr(timing, "now", lambda: clock[-1])
    assert timing.on_this_core([timing.WithSetUp(taking(0.25), taking(0.125))]) == [8]
    assert clock == [0, 0.125, 0.375, 0.5, 0.75, 0.875]
