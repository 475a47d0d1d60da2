"""The checks of values find each kind of fault and none of its look-alikes, in any batch, and explain a crash."""

import random
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from batch_kinds import ONE_LOADER, TWO_LOADERS, photo, usual
from loaderbench.profile.agent import event_log
from loaderbench.profile.agent.events.snapshot_events import Snapshot
from loaderbench.profile.agent.events.text_events import Vocabulary
from loaderbench.profile.agent.values import snapshots
from loaderbench.profile.analysis.batch_values import fields_in
from loaderbench.profile.analysis.field_summaries import summarise
from loaderbench.profile.analysis.loaders import TRAINING, VALIDATION
from loaderbench.profile.checks import text, values
from loaderbench.profile.failures import FailedCheck
from loaderbench.profile.types import Fault
from profiles import by_case, cases_in, codes, expected_of, furnish, line_of, profile
from workspace import Workspace

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SETTINGS = {
    "iterable": False,
    "places": {},
    "site": "train.py:1",
    "loop": "train.py:2",
    "stack": [],
    "builder": None,
    "libraries": [],
    "dataset_length": 1000,
}


def fields_of(batches, batch_size, is_free=True):
    """Returns the fields that the agent's events give for these batches."""
    events = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(event_log, "write", events.append)
        taker = snapshots.Snapshots(batch_size, is_free)
        for position, batch in enumerate(batches):
            taker.take(batch, 1, position)
    assert [event for event in events if not isinstance(event, Snapshot | Vocabulary)] == []
    return fields_in([event for event in events if isinstance(event, Snapshot)])


def loader_of(make_sample, role=TRAINING, seed=0, batches=4):
    samples = [make_sample(np.random.default_rng([seed, index])) for index in range(16 * batches)]
    collated = [torch.utils.data.default_collate(samples[start : start + 16]) for start in range(0, len(samples), 16)]
    return SimpleNamespace(
        role=role,
        fields=fields_of(collated, 16),
        settings=SimpleNamespace(**SETTINGS, instance=seed),
        epochs=[SimpleNamespace(pid=1, start=SimpleNamespace(number=1, began=seed), is_whole=True, workers=[])],
    )


def outcomes_of(*loaders):
    recording = SimpleNamespace(of_process=lambda kind, pid: [], all=lambda kind: [])
    context = SimpleNamespace(loaders=loaders, recording=recording)
    outcomes = []
    for loader in loaders:
        outcomes += values.run_checks(loader, context) + text.run_checks(loader, context)
    return outcomes


def faults_of(*loaders):
    outcomes = outcomes_of(*loaders)
    assert [outcome for outcome in outcomes if isinstance(outcome, FailedCheck)] == []
    return [outcome.code for outcome in outcomes if isinstance(outcome, Fault)]


def planted_in(case):
    code = case.partition("-")[0]
    return [] if code == "fine" else [code]


@pytest.mark.parametrize("case", ONE_LOADER)
def test_samples_have_their_own_fault_and_no_other(case):
    assert faults_of(loader_of(ONE_LOADER[case])) == planted_in(case)


@pytest.mark.parametrize("case", TWO_LOADERS)
def test_validation_is_compared_with_training(case):
    training, validation = TWO_LOADERS[case]
    assert faults_of(loader_of(training), loader_of(validation, VALIDATION, seed=1)) == planted_in(case)


def test_a_pass_for_the_mean_before_training_is_no_validation():
    unscaled = loader_of(lambda draw: photo(draw) / 255, VALIDATION, seed=0)
    assert faults_of(unscaled, loader_of(usual, seed=1)) == []


def test_a_pass_before_the_training_loader_is_built_is_no_validation_whatever_its_name():
    unscaled = loader_of(lambda draw: photo(draw) / 255, VALIDATION, seed=0)
    unscaled.settings.libraries = ["lightning"]
    training = loader_of(usual, seed=1)
    assert faults_of(unscaled, training) == []
    unscaled.epochs[0].start.began = 0.5
    assert faults_of(unscaled, training) == ["scaled_differently"]


def test_columns_of_two_values_leave_the_scale_unchecked():
    def flags(draw):
        return np.float32(draw.random(6) < 0.5)

    assert "scaled_differently" not in outcomes_of(loader_of(flags), loader_of(flags, VALIDATION, seed=1))


def test_a_check_that_fails_costs_only_its_own_result(monkeypatch):
    monkeypatch.setattr(values.constant_input, "check", lambda loader: 1 / 0)
    outcomes = outcomes_of(loader_of(usual))
    assert FailedCheck("constant_input", "the check failed with ZeroDivisionError") in outcomes
    assert "scaled_twice" in outcomes


def odd_array(draw, shape, dtype, filling):
    numbers = {"noise": draw.normal(size=shape) * 50, "sparse": draw.random(shape) < 0.01}.get(filling)
    return torch.from_numpy(np.array(np.full(shape, filling) if numbers is None else numbers).astype(dtype))


@pytest.mark.parametrize("seed", range(150))
def test_odd_batches_make_no_check_fail(seed):
    draw = np.random.default_rng(seed)
    pick = random.Random(seed).choice
    shapes = [(), (0,), (1,), (30,), (2500,), (0, 4), (3, 20), (20, 20), (3, 20, 20), (1, 1, 20, 20), (2, 3, 17, 17)]
    dtypes = ["float16", "float32", "float64", "int64", "int16", "uint8", "bool"]
    fillings = ["noise", "noise", "sparse", 0, 1, np.nan, np.inf, 2.0**62]
    names = ["image", "mask", "input_ids", "labels", "lengths"]
    layout = {pick(names): (pick(shapes), pick(dtypes)) for _ in range(3)}
    loaders = [loader_of(usual, role, seed, batches=0) for seed, role in enumerate((TRAINING, VALIDATION))]
    for loader in loaders:
        batches = [{}, {}]
        for name, (shape, dtype) in layout.items():
            filling = pick(fillings)
            for batch in batches:
                batch[name] = odd_array(draw, (16, *pick([shape] * 9 + shapes[:3])), dtype, filling)
        loader.fields = fields_of(batches, 16)
        summarise(loader.fields)
    faults_of(*loaders)


@dataclass(slots=True)
class Slotted:
    x: torch.Tensor


class Graph:
    def __init__(self):
        self._store = SimpleNamespace(_mapping={"x": torch.ones(9, 3)})

    def __call__(self):
        raise AssertionError


class Touchy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, *arguments, **options):
        raise AssertionError("the script's code must not run")


@pytest.mark.parametrize("has_dlpack", [True, False])
def test_any_batch_is_summarised(monkeypatch, has_dlpack):
    if not has_dlpack:
        monkeypatch.delattr(np, "from_dlpack")
    batch = {
        "half": torch.full((2, 3, 200, 200), 2, dtype=torch.bfloat16),
        "flags": torch.tensor([True, False]),
        "empty": torch.empty(0, 4),
        "scalar": torch.tensor(2.5, requires_grad=True),
        "complex": torch.full((2, 5), 3 + 4j),
        "sparse": torch.eye(2).to_sparse(),
        "subclass": torch.ones(2, 2).as_subclass(Touchy),
        "slots": Slotted(torch.ones(2)),
        "graph": Graph(),
        "targets": [{"boxes": torch.ones(count, 4), "labels": torch.arange(count)} for count in (0, 3)],
        "ori_shape": ((480, 640), (320, 200)),
        "cls": torch.tensor([[1.0], [1.0], [4.0]]),
        "files": ["a", "b"],
        "nothing": [],
    }
    summaries = {summary.name.removeprefix("batch"): summary for summary in summarise(fields_of([batch] * 2, 2))}
    assert {name: summary.max for name, summary in summaries.items()} == {
        "['half']": 2,
        "['flags']": 1,
        "['empty']": None,
        "['scalar']": 2.5,
        "['complex']": 5,
        "['subclass']": 1,
        "['slots'].x": 1,
        "['graph'].x": 1,
        "['targets'][*]['boxes']": 1,
        "['targets'][*]['labels']": 2,
        "['cls']": 4,
    }
    assert summaries["['cls']"].histogram == {"1": 4, "4": 2}
    batch["empty"].resize_(8, 4)


def test_a_scan_finds_one_lost_sample_and_counts_all_labels(monkeypatch):
    monkeypatch.setattr(snapshots, "MOST_BYTES", 0)  # so only the first batch is copied
    batches = [(torch.rand(8, 3, 100, 100), torch.arange(8) % 2) for _ in range(10)]
    batches[7][0][5] = torch.nan
    images, labels = fields_of(batches, 8, is_free=False)
    assert len(images.snapshots) == 1
    assert [scan.lost_rows for scan in images.scans] == [0] * 7 + [1, 0, 0]
    assert labels.label_counts == {0: 40, 1: 40}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return furnish(Workspace(tmp_path_factory.mktemp("values")))


def test_faults_are_found_in_a_script(folder, torch_python):
    loaders = by_case(profile(folder, torch_python, "values.py", options="--budget=10m --watch-only"), "values.py")
    assert {case: codes(loader) for case, loader in loaders.items()} == {
        case: expected_of(case) for case in cases_in("values.py")
    }


def test_the_origin_of_nan_is_named(folder, torch_python):
    cases = ("not_finite__after_a_step", "not_finite__by_a_division")
    loaders = by_case(profile(folder, torch_python, "values.py", *cases, options="--budget=10m"), "values.py")
    [after_a_step], [by_a_division] = (loaders[case]["findings"] for case in cases)
    assert "after the transform's step `Lambda`" in after_a_step["evidence"]
    assert by_a_division["line"] == line_of(folder, "values.py", "row /= row.std()")
    assert "index 37" in by_a_division["evidence"]


@pytest.mark.parametrize(
    ("case", "line", "words"),
    [
        ("labels", "cross_entropy", "the model has 4 outputs, which allows 0 to 3. No label 0 was seen"),
        ("tokens", "Embedding", "from 1 to 4, but the embedding has 4 rows"),
        ("sample", "raise OSError", "while its Dataset read the sample with index 21"),
    ],
)
def test_a_crash_is_explained(folder, torch_python, case, line, words):
    result = profile(folder, torch_python, "crashing.py", case, status=1)
    [note] = result["notes"]
    assert f"at {line_of(folder, 'crashing.py', line)}" in note
    assert words in note
    assert "secret" not in note
    assert result["loaders"][0]["fields"]
    assert "--budget" not in result["said"]
