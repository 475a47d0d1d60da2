"""Each source, from its files to an audited run, and to an export that passes the audit too."""

import shutil
import subprocess

import pillow_heif
import pytest

import layouts
from exports import TORCHRUN, add_requirements, export, judge, run_outside
from loaderbench.envs.environments import pins
from loaderbench.inspect.survey import survey
from loaderbench.locations import ENVS
from loaderbench.results.records import read_record
from loaderbench.schema.jobs import DatasetJob
from loaderbench.schema.records import AuditResult
from standins import encoded, picture, write_files
from workspace import PROBES, Workspace, for_release

pytestmark = pytest.mark.slow

# Each layout, with the loader that is exported for it and how Python is started.
CASES = {
    "folder": ("pytorch", []),
    "unlabelled": ("pytorch", []),
    "kaggle": ("pytorch", []),
    "shards": ("webdataset", TORCHRUN),
    "parquet_files": ("datasets", []),
    "roboflow": ("pytorch", []),
    "ultralytics": ("pytorch", []),
}
EXPORTED_IN_CI = ("shards", "ultralytics")
PHONES = [(60, "HEIC", "HEIF"), (61, "avif", "AVIF")]


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("sources"))
    space.roots = {name: layouts.BY_NAME[name](space.folder / f"my [{name}] #2") for name in CASES}
    pillow_heif.register_heif_opener()
    phones = {f"train/{index}.{ending}": encoded(picture(index), kind) for index, ending, kind in PHONES}
    write_files(space.roots["unlabelled"], phones)
    datasets = {name: survey(str(root)).entry | {"size": 32} for name, root in space.roots.items()}
    datasets["some shards"] = datasets["shards"] | {"samples": 30}
    short = {"batch_size": 8, "batches": 3}
    experiments = {name: {"dataset": name, "loader": loader, **short} for name, (loader, _) in CASES.items()}
    experiments["unpacked"] = {"dataset": ["shards", "parquet_files"], "loader": "pytorch", **short}
    experiments["a sample"] = experiments["shards"] | {"dataset": "some shards", "cache": "cold", "recipe": "tuned"}
    experiments["ranks"] = experiments["parquet_files"] | {"ranks": 2, "workers": 1, "filter": [["cat", "dog"]]}
    before = change_times(space)
    space.write(experiments, datasets=datasets).audit()
    assert change_times(space) == before
    space.found = space.pythons()
    return space


@pytest.fixture(scope="module")
def timed(studied):
    before = change_times(studied)
    studied.tabulate()
    assert change_times(studied) == before
    return studied


def change_times(space):
    """Return when each of the user's files was last changed."""
    return {path: path.stat().st_ctime_ns for root in space.roots.values() for path in root.rglob("*")}


def test_every_source_passes_its_audit(studied):
    plan = studied.plan()
    other_counts = {"unlabelled": 50, "a sample": 30, "ranks": 32}
    assert {row.experiment for row in plan.rows} == {*CASES, "unpacked", "a sample", "ranks"}
    for row in plan.rows:
        audit = read_record(plan.jobs[row.audit].output, AuditResult).result
        assert (audit.status, audit.delivered) == ("ok", other_counts.get(row.experiment, 48)), row.experiment


@pytest.mark.release
def test_every_source_is_timed(timed):
    summary = timed.table()
    assert set(summary.status) == {"ok"}
    assert (summary.samples_per_s > 0).all()


def test_the_decoders_for_phones_go_with_the_pillow_that_every_env_has(studied):
    version = subprocess.check_output([studied.found["data"], "-c", "import PIL; print(PIL.__version__)"], text=True)
    assert version.strip() == pins(ENVS / "pytorch.yaml")["pillow"]


@pytest.mark.release
def test_shards_and_parquet_are_raced_as_they_are(timed):
    conversions = timed.table("conversions").set_index(["dataset", "loader"])
    for cell in [("shards", "webdataset"), ("some shards", "webdataset"), ("parquet_files", "datasets")]:
        assert tuple(conversions.loc[cell, ["format", "seconds", "bytes"]]) == ("source", 0, 0)
    assert conversions.bytes["shards", "pytorch"] > 0
    assert not [path for ending in ("tar", "arrow") for path in timed.folder.glob(f"resources/**/*.{ending}")]


@pytest.mark.parametrize("name", [name if name in EXPORTED_IN_CI else for_release(name) for name in CASES])
def test_its_export_passes_the_audit_and_validates_on_the_other_split(studied, name):
    (loader, launcher), root = CASES[name], studied.roots[name]
    what = export(root, folder := studied.folder / f"export of {name}", loader, transform="paper")
    add_requirements(folder, studied.found["data"])
    process = run_outside(studied.found[loader], folder, *launcher, shutil.copy(PROBES / "dump.py", folder))
    assert process.returncode == 0, process.stderr[-3000:]
    scan = next(job for job in studied.plan().jobs_of(DatasetJob) if job.source.path == str(root))
    [seen] = judge(studied.found["pytorch"], [(folder, scan.reference, what)])
    assert (seen["findings"], seen["classes"][0]) == ([], seen["classes"][1])
    assert len({count for rank in seen["steps"] for count in rank}) == 1
    own = layouts.VAL[:: 2 if launcher else 1]
    if what.source.task == "detection":
        assert seen["validation labels"] == [[label for label, _ in layouts.boxes_of(index)] for index in own]
    else:
        labels = [layouts.label_of(index) * (name != "unlabelled") for index in own]
        assert seen["validation labels"] == (sorted(labels) if name == "folder" else labels)
    if loader != "pytorch":  # only the first image, and the one that had to be converted
        assert len(list(folder.glob("stores/*/*/listed/*/*.jpg"))) == 2
        assert "Converting" not in process.stderr
