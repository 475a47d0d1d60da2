"""What programs written against a release rely on."""

import importlib
import inspect
import json
import shutil
import subprocess
from pathlib import Path

import pytest

import loaderbench
import standins
from exports import install_wheel
from workspace import ROOT, Workspace

RELEASED = ROOT / "tests" / "released"
INTERFACE = json.loads((RELEASED / "interface.json").read_text())
ADAPTER = ROOT / "tests" / "adapters" / "released.py"

TRAIN = """
import json, torch
from load_data import make_loader
epoch = make_loader()
batches = [[(list(images.shape), str(images.dtype), labels.tolist()) for images, labels in epoch(n)] for n in (0, 1)]
print(json.dumps(batches))
"""


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("released"))
    grid = {"dataset": "noise", "loader": "own", "recipe": ["default", "tuned"], "batch_size": 8}
    experiments = {"own": grid, "refuses": grid | {"recipe": "default", "batch_size": 5}}
    space.write(experiments, loaders={"own": {"adapter": str(ADAPTER)}}, ceilings=True).command("run", "mine.yaml")
    return space


@pytest.mark.parametrize("command", INTERFACE["commands"])
def test_commands_and_flags(space, command):
    assert set(INTERFACE["commands"][command]) <= set(space.command(command, "--help").replace(",", " ").split())


def test_study_keys_and_settings(space):
    standins.photo_folder(space.folder / "photos", count=6)
    standins.coco_folder(space.folder / "coco")
    for path in (ADAPTER, ROOT / "envs" / "pytorch.yaml"):
        shutil.copy(path, space.folder)
    shutil.copy(RELEASED / "study.yaml", space.study)
    output = space.run("--dry-run", config=["results_dir=out", "data_dir=data", "stage_dir=.", "device=cpu"])
    assert "Study mine: 27 cells, 42 timed runs on cpu" in output


def test_rules_and_targets(space):
    space.write({"e": {"dataset": "noise", "loader": "pytorch"}})
    assert set(INTERFACE["rules"]) <= set(space.run("--list-rules").split())
    assert {rule for rule, *_ in space.planned("stores")} == {"build_dataset", "convert_dataset"}
    assert {rule for rule, *_ in space.planned("audits")} == {"build_dataset", "convert_dataset", "audit_cell"}
    assert Path(loaderbench.SNAKEFILE).samefile(ROOT / "Snakefile")


@pytest.mark.parametrize("table", INTERFACE["columns"])
def test_columns_keep_their_names_and_places(studied, table):
    columns = INTERFACE["columns"][table]
    assert list(studied.table(table))[: len(columns)] == columns


def test_an_outside_adapter_runs_as_it_did(studied):
    summary = studied.table()
    assert list(summary.status) == ["ok", "ok", "unsupported"]
    assert summary.reason[2] == "five is not a round number"
    assert "a note of its own" in summary.notes[0]
    assert [rule for rule, *_ in studied.planned("--forcerun", "measure_run")].count("measure_run") == 3


def test_records_keep_their_keys(studied):
    def keys(value, path=""):
        if isinstance(value, list):
            return {key for item in value for key in keys(item, path)}
        inner = value.items() if isinstance(value, dict) and path not in (".bound", ".packages") else ()
        return {path, *(key for name, item in inner for key in keys(item, f"{path}.{name}"))}

    record = next(record for record in studied.records("runs") if record["result"]["status"] == "ok")
    assert keys(json.loads((RELEASED / "run-format-1.json").read_text())) <= keys(record)


def shipped_names():
    return [(module, name) for module, names in INTERFACE["names"].items() for name in names]


@pytest.mark.parametrize(("module", "name"), shipped_names())
def test_a_name_that_adapters_import_takes_the_same_arguments(module, name):
    owner = importlib.import_module(module)
    class_name, _, attribute = name.rpartition(".")
    if class_name:
        owner = getattr(owner, class_name)
    assert hasattr(owner, attribute) or attribute in getattr(owner, "__dataclass_fields__", ())

    released = INTERFACE["names"][module][name]
    if released is None:  # it is not called
        return
    signature = inspect.signature(getattr(owner, attribute))
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "self"]
    assert [parameter.name for parameter in parameters[: len(released)]] == released
    for added in parameters[len(released) :]:
        assert added.default is not added.empty or added.kind == added.VAR_KEYWORD


@pytest.mark.slow
def test_advice_and_its_script(space, torch_python):
    standins.photo_folder(space.folder / "photos", count=40)
    options = ["--step-ms", 200, "--batch-size", 8, "--size", 32, "--loaders", "pytorch", "--json", "advice.json"]
    space.command("advise", "photos", *options, "--config", "device=cpu")
    advice = json.loads((space.folder / "advice.json").read_text())
    assert advice.keys() >= set(INTERFACE["advice"])
    assert advice["raced"][0].keys() >= {"loader", "recipe", "workers", "samples_per_s", "ci_low", "ci_high", "repeats"}
    assert advice["whole"].keys() >= {"path", "samples", "bytes", "encoding"}
    assert (advice["script"], advice["report"]) == ("results/advice/load_data.py", "results/advice/report.html")

    install_wheel(space.folder / "results" / "advice")
    run = {"cwd": space.folder / "results" / "advice", "env": {"HOME": str(space.folder)}, "text": True}
    assert "epoch 2: 40 samples" in subprocess.check_output([torch_python, "load_data.py"], **run)
    first, second = json.loads(subprocess.check_output([torch_python, "-c", TRAIN], **run))
    assert [batch[:2] for batch in first] == [[[8, 3, 32, 32], "torch.float32"]] * 5
    assert sorted(label for *_, labels in first for label in labels) == [0] * 14 + [1] * 13 + [2] * 13
    assert first != second
