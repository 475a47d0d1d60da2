"""Presets and users' own transforms, through real loaders and the audit."""

import json
import subprocess

import pytest

import standins
from loaderbench.report.outcomes import audit_of
from loaderbench.schema.findings import Code
from loaderbench.study.entries import shipped_loaders
from network import Recorder
from workspace import OWN_TRANSFORMS, PROBES, PYTHONPATH, ROOT, Workspace

WEAKENED = str(ROOT / "tests" / "adapters" / "weakened.py")
DATASETS = {
    "photos": {"kind": "random", "varied": True, "samples": 67, "size": 32},
    "boxes": {"kind": "random", "task": "detection", "samples": 43, "size": 32},
}
SEEDED = "image by image, seeded"
DISTRIBUTION = "by distribution"


def own(name):
    return f"{OWN_TRANSFORMS}:{name}"


def audits(space, experiments, **study):
    """Run the audits, and return their results by the experiment's name and the loader."""
    usual = {"dataset": "photos", "loader": "pytorch", "batch_size": 8}
    space.write({name: usual | grid for name, grid in experiments.items()}, datasets=DATASETS, **study)
    space.audit(succeeds=None)
    plan = space.plan()
    return {(row.experiment, row.cell.loader): audit_of(plan, row.audit) for row in plan.rows}


SOUND = {
    "preset": ({"transform": "randaugment", "recipe": "tuned"}, SEEDED, [3, 32, 32]),
    "hue": ({"transform": "jitter", "recipe": "tuned"}, SEEDED, [3, 32, 32]),
    "v1": ({"transform": own("oblong"), "recipe": "tuned"}, SEEDED, [1, 24, 36]),
    "function": ({"transform": own("function")}, SEEDED, [3, 20, 20]),
    "boxes": ({"transform": own("boxes"), "dataset": "boxes"}, SEEDED, [3, 32, 32]),
    "unseedable": ({"transform": own("unseedable")}, DISTRIBUTION, [3, 20, 20]),
}
CHANGED = {
    ("half the jitter", False): "pixels are off",
    ("nothing", True): "",
    ("larger crops", True): "the crop's area",
    ("no flip", True): "the share of flips",
    ("half the jitter", True): "brightness",
    ("no erasing", True): "the area of one colour",
}


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    return audits(Workspace(tmp_path_factory.mktemp("transforms")), {name: grid for name, (grid, *_) in SOUND.items()})


@pytest.fixture(scope="module")
def weakened(tmp_path_factory):
    loaders = {str(key): {"adapter": WEAKENED, "options": {"change": key[0], "own_code": key[1]}} for key in CHANGED}
    grid = {"loader": list(loaders), "transform": own("jitter"), "workers": 0}
    return audits(Workspace(tmp_path_factory.mktemp("weakened")), {"changed": grid}, loaders=loaders)


@pytest.mark.parametrize("kind", SOUND)
def test_each_kind_of_transform_passes_at_its_own_size(audited, kind):
    audit = audited[kind, "pytorch"]
    assert (audit.status, audit.reason, audit.pixel_check, audit.shape) == ("ok", "", *SOUND[kind][1:])
    assert bool(audit.not_checked) == (kind == "unseedable")


@pytest.mark.slow
@pytest.mark.parametrize(("change", "own_code"), CHANGED)
def test_a_skipped_or_weakened_step_is_invalid(weakened, change, own_code):
    audit = weakened["changed", str((change, own_code))]
    sign = CHANGED[change, own_code]
    assert (audit.status, audit.pixel_check) == ("invalid" if sign else "ok", DISTRIBUTION if own_code else SEEDED)
    assert sign in audit.reason
    assert {found.code for found in audit.findings} <= {Code.STEP_DIFFERS, Code.WRONG_PIXELS}


def test_a_faulty_transform_is_named_with_its_line_before_any_conversion(space):
    standins.photo_folder(space.folder / "photos", count=8)
    to_tensor = "from torchvision.transforms.functional import to_tensor\n"
    faults = {
        "imports": ("x = 1\nimport no_such_package\ntrain = x\n", "line 2: train can't be imported: ModuleNotFound"),
        "raises": ("def train(image):\n    x = 1\n    return x / 0\n", "line 3: train fails on dogs/003.jpg (24×24)"),
        "ragged": (f"{to_tensor}\ntrain = to_tensor\n", "line 3: train gives float32 3×24×24 for"),
    }
    standins.write_files(space.folder, {f"{name}.py": code.encode() for name, (code, _) in faults.items()})
    grid = {"dataset": "photos", "loader": "pytorch", "transform": [f"{name}.py:train" for name in faults]}
    (space.folder / "model.py").write_text("def build(classes):\n    return classes / 0\n")
    grid["consumer"] = "model.py:build"
    space.write({"e": grid}, datasets={"photos": {"kind": "folder", "path": "photos"}})
    output = space.audit(succeeds=False)
    for name, (_, message) in faults.items():
        assert f"{space.folder / name}.py, {message}" in output
    assert f"{space.folder}/model.py, line 2: build can't be built: ZeroDivisionError" in output
    assert "Traceback" not in output
    assert not list(space.folder.glob("resources/stores/*"))


# FFCV, DALI and tf.data run steps with their own operators, so each way of dividing a transform gets a case.
GRIDS = {
    "all": {"transform": own("hue")},
    "jitter": {"transform": own("jitter"), "recipe": "tuned"},
    "preset": {"transform": "randaugment"},
    "mild": {"transform": own("mild")},
    "boxes": {"transform": own("boxes"), "dataset": "boxes"},
}
DIVIDED = {
    ("all", "dali"): "operators: crop, flip; Python: ColorJitter",
    ("all", "ffcv"): "operators: crop, flip; Python: ColorJitter",
    ("jitter", "dali"): "operators: crop, flip, ColorJitter, normalising, RandomErasing",
    ("jitter", "ffcv"): "operators: crop, flip, ColorJitter, normalising; Python: RandomErasing",
    ("preset", "dali"): "operators: crop, flip, normalising, RandomErasing; Python: RandAugment",
    ("mild", "dali"): "operators: crop, flip, normalising",
    ("boxes", "dali"): "all in Python",
    ("boxes", "ffcv"): "all in Python",
    ("all", "tfdata"): "operators: crop, flip, ColorJitter; Python: ToDtype, Normalize, RandomErasing",
    ("jitter", "tfdata"): "operators: crop, flip, ColorJitter, RandomErasing; per batch: normalising",
    ("preset", "tfdata"): "operators: crop, flip, normalising, RandomErasing; Python: RandAugment",
    ("boxes", "tfdata"): "all in Python",
}


@pytest.fixture(scope="module")
def everywhere(tmp_path_factory, chosen_loaders):
    experiments = {}
    for case, grid in GRIDS.items():
        loaders = [loader for loader in chosen_loaders if case == "all" or (case, loader) in DIVIDED]
        if loaders:
            experiments[case] = grid | {"loader": loaders}
    return audits(Workspace(tmp_path_factory.mktemp("everywhere")), experiments)


@pytest.mark.slow
@pytest.mark.parametrize("loader", shipped_loaders())
def test_every_loader_runs_a_users_transform(everywhere, loader):
    audit = everywhere["all", loader]
    assert (audit.status, audit.reason) == ("ok", "")
    assert audit.pixel_check == (DISTRIBUTION if ("all", loader) in DIVIDED else SEEDED)


@pytest.mark.slow
@pytest.mark.parametrize(("case", "loader"), DIVIDED)
def test_the_row_says_which_steps_ran_where(everywhere, loader, case):
    audit = everywhere[case, loader]
    assert (audit.status, audit.reason) == ("ok", "")
    assert DIVIDED[case, loader] in audit.steps


@pytest.mark.slow
def test_albumentations_comes_in_as_a_package(space):
    study = PROBES / "albumentations.yaml"
    space.study.write_text(f"extends: {study}")
    [python] = [python for name, python in space.pythons().items() if name.startswith("pytorch")]
    recorder = Recorder(space.folder)
    space.wrapper = recorder.wrapper
    space.audit()
    plan = space.plan()
    results = [audit_of(plan, row.audit) for row in plan.rows]
    assert [(audit.status, audit.reason, audit.pixel_check) for audit in results] == [("ok", "", SEEDED)] * 2
    assert recorder.hosts() == set(), "it asks for a newer version at import"

    variables = {"PYTHONPATH": PYTHONPATH, "NO_ALBUMENTATIONS_UPDATE": "1"}
    for_validation = subprocess.check_output([python, PROBES / "validating.py"], env=variables)
    resized = dict.fromkeys(("usual", "fixed scale", "random scale"), "SmallestMaxSize CenterCrop Normalize")
    assert json.loads(for_validation) == resized | {"tiles": "CenterCrop Normalize", "always shrinks": "asks"}
