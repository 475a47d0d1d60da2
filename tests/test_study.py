"""Study files: good ones however they are saved, and one clear line for bad ones."""

import re
import unicodedata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import standins
from loaderbench.errors import UserError
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.jobs import ConvertJob
from loaderbench.study import identity
from loaderbench.study import plan as planning
from loaderbench.study.entries import shipped_loaders
from loaderbench.study.selection import select
from workspace import PAPER_LOADERS, ROOT

MODEL = ROOT / "docs" / "examples" / "small_model.py"
AUGMENT = ROOT / "docs" / "examples" / "augment.py"
MERGES = "a0: &a0 {k: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 9}]}}\n" for n in range(11))
STUDY = """\
datasets:
  noise: {kind: random, samples: 64, size: 32}
  pets: {kind: folder, path: photos}
repeats: 2
device: cpu
experiments:
  first:
    dataset: noise
    loader: [pytorch, ffcv]
    workers: [0, 2]
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("repeats", "repeat", "unknown key 'repeat'; did you mean 'repeats'?"),
        ("workers", "worker", "experiments.first: unknown key 'worker'; did you mean 'workers'?"),
        ("loader:", "loaders:", "unknown key 'loaders'; did you mean 'loader'?"),
        ("ffcv", "fcv", "unknown loader 'fcv'; did you mean 'ffcv'?"),
        ("pytorch", "PyTorch", "did you mean 'pytorch'?"),
        ("kind: random", "kind: randon", "did you mean 'random'?"),
        ("samples", "sample", "datasets.noise: unknown key 'sample'; did you mean 'samples'?"),
        ("dataset: noise", "dataset: nose", "did you mean 'noise'?"),
        ("[0, 2]", "[0, -2]", "experiments.first.workers: -2 is less than the minimum of 0"),
        ("[0, 2]", "0, 2", "write a list in brackets"),
        ("[0, 2]", "", "experiments.first.workers: has no value"),
        ("[0, 2]", "[0, 2", "line 11"),
        ("    workers", "\tworkers", "indent with spaces"),
        ("repeats: 2", "repeats: 2\nrepeats: 3", 'line 5: found duplicate key "repeats"'),
        ("repeats: 2", "seconds: .nan", "seconds: 'nan' is not of type 'number'"),
        ("repeats: 2", "repeats: 20000", "80,000 runs, and the limit is 50,000"),
        ("repeats: 2", "extends: mine.yaml", "circle"),
        ("repeats: 2", "only: {loader: dali}", "only: unknown loader 'dali'"),
        ("workers: [0, 2]", "consumer: resnet-18", "did you mean 'resnet18'?"),
        ("workers: [0, 2]", "consumer: step:20", "did you mean 'step:20ms'?"),
        ("workers: [0, 2]", "consumer: fasterrcnn", "fasterrcnn is for detection"),
        ("workers: [0, 2]", "consumer: h100_resnet50", "did you mean 'h100-resnet50'?"),
        ("workers: [0, 2]", "consumer: gone.py:build", "no such file"),
        ("workers: [0, 2]", f"consumer: {MODEL}", "add the function"),
        ("workers: [0, 2]", f"consumer: {MODEL}:biuld", "did you mean 'build'?"),
        ("workers: [0, 2]", "transform: imagnet", "did you mean 'imagenet'?"),
        ("workers: [0, 2]", "transform: gone.py:train", "no such file"),
        ("workers: [0, 2]", f"transform: {AUGMENT}", "add the name"),
        ("workers: [0, 2]", f"transform: {AUGMENT}:train_transfrom", "did you mean 'train_transform'?"),
        (
            "path: photos}",
            "path: photos}\n  boxes: {kind: random, task: detection}\nextends: base.yaml",
            "'imagenet' is for classification",
        ),
        ("repeats: 2", "packages: [pip install timm]", "is not a pip requirement"),
        ("repeats: 2", "packages: ['mine @ https://me:pw@127.0.0.1/a.whl']", "put that in ~/.netrc"),
        ("repeats: 2", "packages: ['mine @ git+https://token@127.0.0.1/a']", "put that in ~/.netrc"),
        ("workers: [0, 2]", "target_accuracy: 0.5", "`target_accuracy` needs `epochs`"),
        ("workers: [0, 2]", "target_accuracy: 70", "greater than the maximum of 1"),
        ("workers: [0, 2]", "target_accuracy: .5\n    epochs: 2\n    consumer: vgg11", "a `holdout` on the dataset"),
        ("repeats: 2", "loaders: {ffcv: {adapter: ffcv, version: 1.10}}", "put the version in quotes"),
        ("workers: [0, 2]", "storage: wam", "did you mean 'wan'?"),
        ("workers: [0, 2]", "filter: [[0, 20]]", "unknown class '20'"),
        ("workers: [0, 2]", "filter: 2024-02-30", "unknown class '2024-02-30'"),
        ("repeats: 2", "repeats: !!int two", "line 4: this value can't be read"),
        ("repeats: 2", "repeats: &again [*again]", "an alias is inside itself"),
        pytest.param("repeats: 2", MERGES, "more than a million values", id="merge keys"),
        ("workers: [0, 2]", "epochs: 1\n    seconds: 3", "one bound"),
        ("dataset: noise", "dataset: pets\n    filter: cat", "unknown class 'cat'; did you mean 'cats'?"),
        ("kind: random, samples: 64", "kind: folder, path: fotos", "fotos; did you mean 'photos'?"),
        ("kind: random, samples: 64", "kind: folder, path: photos, split: val", "has no split 'val'"),
        ("kind: random, samples: 64", "kind: coco, path: photos", "has no COCO annotations"),
        ("kind: random, samples: 64", "kind: cifar10, url: gone.tgz", "no such archive"),
        ("kind: random, samples: 64", "kind: cifar10, url: 'http://me:pw@127.0.0.1/a'", "put it in ~/.netrc"),
    ],
)
def test_mistake_is_named_in_one_line(space, old, new, message):
    standins.photo_folder(space.folder / "photos", count=6)
    space.study.write_text(STUDY.replace(old, new))
    (space.folder / "base.yaml").write_text("experiments: {e: {dataset: boxes, loader: pytorch, transform: imagenet}}")
    with pytest.raises(UserError) as error:
        space.plan()
    assert message in str(error.value)
    assert str(space.study) in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "saved",
    [
        STUDY.replace("\n", "\r\n").encode("utf-8-sig"),
        STUDY.encode("utf-16"),
        f"---\n# mine\n{STUDY}\n\n".replace("[0, 2]", "[0, 2.0, 2]").encode(),
    ],
)
def test_however_it_is_saved_the_plan_is_the_same(space, saved):
    space.study.write_text(STUDY)
    clean = space.plan()
    space.study.write_bytes(saved)
    assert space.plan() == clean
    assert len(clean.rows) == 4


def test_class_names_match_as_people_type_them(space):
    decomposed = unicodedata.normalize("NFD", "café")
    odd = ["007", "1.0", "1e3", "1_1", "0x10", "no", "true", "2024-02-30"]
    classes = (decomposed, *odd, "7", "1", "1000", "11", "16")
    standins.photo_folder(space.folder / "photos", classes=classes, count=len(classes))
    for typed in (f"filter: [[café, {', '.join(odd)}]]", f"<<: {{filter: [[café, {', '.join(odd)}]]}}"):
        space.study.write_text(STUDY.replace("dataset: noise", f"dataset: pets\n    {typed}"))
        assert space.plan().rows[0].cell.filter == tuple(sorted([decomposed, *odd]))


def test_a_class_with_a_plus_is_not_taken_for_two(space):
    standins.photo_folder(space.folder / "photos", classes=("a", "b", "a+b"), count=3)
    space.study.write_text(STUDY.replace("dataset: noise", "dataset: pets\n    filter: [[a, b], a+b]"))
    assert {row.cell.columns()["filter"] for row in space.plan().rows} == {"a+b", '"a+b"'}
    assert {row.cell.filter for row in select(space.plan().rows, ['filter="a+b"'], "--only")} == {("a+b",)}


def test_nothing_is_written_into_a_users_folder(space):
    standins.photo_folder(space.folder / "photos", count=3)
    space.study.write_text(STUDY.replace("dataset: noise", "dataset: pets"))
    with pytest.raises(UserError, match="inside the dataset"):
        space.plan(data_dir=str(space.folder / "photos" / "cache"))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("study=qiuck", "did you mean 'quick'?"),
        ("datadir=x", "did you mean 'data_dir'?"),
        ("device=cuda", "no working GPU"),
    ],
)
def test_the_command_says_it_without_a_traceback(space, setting, message):
    space.study.write_text(STUDY)
    space.variables["CUDA_VISIBLE_DEVICES"] = ""
    output = space.run(config=[setting], succeeds=False)
    assert message in output.splitlines()[-1]
    assert "Traceback" not in output
    assert not (space.folder / "resources").exists()


def test_more_ranks_than_gpus_is_unsupported(space, monkeypatch):
    monkeypatch.setattr(planning, "visible_gpus", lambda: ["a pretended GPU"])
    plan = space.write({"e": {"dataset": "noise", "loader": "pytorch", "ranks": [1, 2]}}, device="auto").plan()
    assert [row.unsupported for row in plan.rows] == [
        None,
        Finding(Code.TOO_FEW_GPUS, "2 ranks need 2 GPUs, and this machine has 1"),
    ]
    assert Path(plan.jobs[plan.rows[0].audit].env).name == "pytorch-cuda.yaml"


def test_another_version_is_another_env_and_only_used_envs_are_planned(space):
    loaders = {"old": {"adapter": "webdataset", "version": "0.2.111"}, "same": {"adapter": "hub", "version": "2.8.5"}}
    plan = space.write({"e": {"dataset": "noise", "loader": ["old", "same"]}}, loaders=loaders, ceilings=True).plan()
    envs = {Path(job.env).stem: Path(job.env).read_text() for job in plan.jobs.values()}
    assert envs.keys() == {"webdataset-0.2.111", "hub", "data", "report"}
    assert envs["webdataset-0.2.111"] == (ROOT / "envs/webdataset.yaml").read_text().replace("1.0.2", "0.2.111")


def forget_code():
    for cached in (identity.own_code_digest, identity.file_digest):
        cached.cache_clear()


def test_a_module_beside_a_users_model_counts_as_its_code(space):
    (space.folder / "model.py").write_text("from layers import build\n")
    space.write({"e": {"dataset": "noise", "loader": "pytorch", "consumer": "model.py:build"}})
    rows = []
    for width in (8, 16):
        (space.folder / "layers.py").write_text(f"def build(classes): return {width}\n")
        forget_code()
        rows += space.plan().rows
    assert (rows[0].audit == rows[1].audit, rows[0].runs == rows[1].runs) == (True, False)


def test_a_transform_reruns_its_own_cells_and_no_conversion(space):
    (space.folder / "mine.py").write_text("from steps import train\n")
    space.write({"e": {"dataset": "noise", "loader": "webdataset", "transform": ["paper", "mine.py:train"]}})
    plans = []
    for size in (8, 16):
        (space.folder / "steps.py").write_text(f"train = {size}\n")
        forget_code()
        plans.append(space.plan())
    new = [job.stage for name, job in plans[1].jobs.items() if name not in plans[0].jobs]
    assert sorted(new) == sorted(["transform", "weights", "audit", "measure", *plans[1].reports])


def test_packages_go_into_the_loaders_envs_and_change_no_store(space):
    grid = {"e": {"dataset": "noise", "loader": "webdataset"}}
    plain, more = (space.write(grid, packages=packages).plan() for packages in ([], ["kornia==0.8.1"]))
    env = Path(more.jobs[more.rows[0].audit].env).read_text()
    assert all(f"- {pin}\n" in env for pin in ("kornia==0.8.1", "webdataset==1.0.2"))
    [torch] = map(Requirement, re.findall(r"- (torch=.*)", env))
    assert list(torch.specifier.filter(["2.13.0", "2.13.0+cpu", "2.13.0+cu130", "2.13.1"])) == ["2.13.0"]
    assert [job.id for job in plain.jobs_of(ConvertJob)] == [job.id for job in more.jobs_of(ConvertJob)]
    assert plain.rows[0].runs != more.rows[0].runs


@pytest.mark.parametrize("study", sorted(path.stem for path in (ROOT / "config" / "studies").glob("*.yaml")))
def test_every_shipped_study_can_be_planned(space, study):
    loaders = {row.cell.loader for row in space.plan(study=study, device="cpu").rows}
    assert (loaders >= set(shipped_loaders())) == (
        study in ("accuracy", "calibrate", "contract", "gpu", "landscape", "resume")
    )


def test_the_fewest_repeats_are_one_in_turns_and_two_apart(space):
    grid = {"dataset": "noise", "loader": ["pytorch", "webdataset"], "cache": ["warm", "cold"], "repeats": "fewest"}
    rows = space.write({"fewest": grid}).plan(device="cpu").rows
    assert {(row.cell.cache, len(row.runs)) for row in rows} == {("warm", 1), ("cold", 2)}
    with pytest.raises(UserError, match="repeats: 'few' is not a whole number or `fewest`"):
        space.write({"few": grid | {"repeats": "few"}}).plan()


def test_the_fewest_repeats_are_two_for_a_cell_with_no_other_to_take_turns_with(space):
    grid = {"dataset": "noise", "loader": "pytorch", "workers": [0, 2], "repeats": "fewest"}
    assert [len(row.runs) for row in space.write({"alone": grid}).plan(device="cpu").rows] == [2, 2]


def test_experiments_that_share_a_cell_show_the_same_runs_and_add_none(space):
    pair = {"dataset": "noise", "loader": ["pytorch", "webdataset"]}
    other_reference = {"dataset": "noise", "loader": ["dali", "webdataset"], "repeats": 1}
    experiments = {"long": pair | {"repeats": 3}, "short": pair | {"repeats": "fewest"}, "other": other_reference}
    runs = [row.runs for row in space.write(experiments).plan(device="cpu").rows]
    assert runs[:2] == runs[2:4]
    assert list(map(len, runs)) == [3, 3, 3, 3, 1, 1]


@pytest.mark.parametrize("study", ["smoke", "quick", "landscape"])
def test_a_shipped_study_has_intervals_where_no_cell_can_take_turns(space, study):
    space.study.write_text(f"{{extends: {study}, turns: false}}")
    assert min(len(row.runs) for row in space.plan(device="cpu").rows if not row.unsupported) >= 2


@pytest.mark.parametrize("study", ["smoke", "quick", "landscape"])
def test_no_shipped_study_rests_on_one_run_of_a_ceiling(space, study):
    space.study.write_text(f"{{extends: {study}}}")
    assert min(len(each.jobs) for each in space.plan(device="cpu").ceilings) >= 2


@pytest.mark.parametrize("study", ["quick", "paper"])
def test_shipped_study_has_every_library_in_every_mode(space, study):
    rows = space.plan(study=str(ROOT / "config" / "studies" / f"{study}.yaml"), device="cpu").rows
    for in_mode in (
        lambda row: row.cell.filter,
        lambda row: row.cell.ranks > 1,
        lambda row: row.storage,
        lambda row: row.task == "detection",
    ):
        assert sorted({row.cell.loader for row in rows if in_mode(row)}) == PAPER_LOADERS


def test_only_the_papers_study_keeps_its_step_and_a_compiled_model_is_another_consumer(space):
    assert {row.consumer.paper_step for row in space.plan(study="paper", device="cpu").rows if row.consumer.real} == {
        True
    }
    grid = {"dataset": "noise", "loader": "pytorch", "consumer": ["none", "resnet18"]}
    rows = space.write({"eager": grid, "compiled": grid | {"compile": True}}).plan().rows
    assert [(row.cell.consumer, row.consumer.compile, row.consumer.paper_step) for row in rows] == [
        ("none", None, None),
        ("resnet18", None, None),
        ("none", None, None),
        ("resnet18 (compiled)", True, None),
    ]


def test_the_nvjpeg_recipe_is_pytorchs_and_needs_a_gpu(space):
    rows = space.write({"e": {"dataset": "noise", "loader": ["pytorch", "dali"], "recipe": "nvjpeg"}}).plan().rows
    assert [row.unsupported.message for row in rows] == ["nvJPEG needs a GPU", "its adapter has no nvjpeg recipe"]


def test_a_cell_on_several_nodes_gets_a_twin_on_one_with_its_own_options(space):
    one = {"dataset": "noise", "loader": "datasets"}
    space.write({"one": one, "many": one | {"nodes": 2, "ranks": [3, 4], "resume": True}})
    rows = space.plan(cluster={"gpus_per_node": 0}).rows
    assert [(row.experiment, row.cell.ranks, row.cell.nodes, bool(row.unsupported), row.options) for row in rows] == [
        ("one", 1, 1, False, {}),
        ("many", 3, 2, True, {"stateful": True}),
        ("many", 4, 2, False, {"stateful": True}),
        ("many", 2, 1, False, {"stateful": True}),
    ]
    assert [row.unsupported and row.unsupported.code for row in space.plan().rows] == [None, "other", "no_cluster"]
