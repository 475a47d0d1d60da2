"""The checks of values find each kind of fault and none of its look-alikes, in any batch, and explain a crash."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from batch_kinds import ONE_LOADER, TWO_LOADERS
from loaderbench.profile.agent import event_log
from loaderbench.profile.agent.events.snapshot_events import Snapshot
from loaderbench.profile.agent.values import snapshots
from loaderbench.profile.analysis.batch_values import fields_in
from loaderbench.profile.analysis.field_summaries import summarise
from loaderbench.profile.analysis.loaders import TRAINING, VALIDATION
from loaderbench.profile.checks import values
from loaderbench.profile.types import Fault
from profiles import by_case, cases_in, codes, expected_of, furnish, line_of, profile
from workspace import Workspace

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def fields_of(batches, batch_size, is_free=True):
    """Returns the fields that the agent's events give for these batches."""
    events = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(event_log, "write", events.append)
        taker = snapshots.Snapshots(batch_size, is_free)
        for position, batch in enumerate(batches):
            taker.take(batch, 1, position)
    assert [event for event in events if not isinstance(event, Snapshot)] == []
    return fields_in(events)


def loader_of(make_sample, role=TRAINING, seed=0, batches=4):
    samples = [make_sample(np.random.default_rng([seed, index])) for index in range(16 * batches)]
    collated = [torch.utils.data.default_collate(samples[start : start + 16]) for start in range(0, len(samples), 16)]
    return SimpleNamespace(
        role=role,
        fields=fields_of(collated, 16),
        settings=SimpleNamespace(iterable=False, places={}, site="train.py:1", dataset_length=1000, instance=seed),
        epochs=[SimpleNamespace(pid=1, start=SimpleNamespace(number=1))],
    )


def outcomes_of(*loaders):
    recording = SimpleNamespace(of_process=lambda kind, pid: [], all=lambda kind: [])
    context = SimpleNamespace(loaders=loaders, recording=recording)
    return [outcome for loader in loaders for outcome in values.run_checks(loader, context)]


def faults_of(*loaders):
    return [outcome.code for outcome in outcomes_of(*loaders) if isinstance(outcome, Fault)]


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
