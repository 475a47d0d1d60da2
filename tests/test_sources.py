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
from loaderbench.schema.jobs import DatasetJob
from standins import encoded, picture, write_files
from workspace import PROBES, Workspace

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
    before = {path: path.stat().st_ctime_ns for root in space.roots.values() for path in root.rglob("*")}
    space.write(experiments, datasets=datasets).run()
    assert before == {path: path.stat().st_ctime_ns for root in space.roots.values() for path in root.rglob("*")}
    space.found = space.pythons()
    return space


PHONES = [(60, "HEIC", "HEIF"), (61, "avif", "AVIF")]


def test_every_source_is_audited_and_timed(studied):
    summary = studied.table().set_index("experiment")
    assert set(summary.status) == {"ok"}
    assert (summary.samples_per_s > 0).all()
    others = {"unlabelled": 50, "a sample": 30, "ranks": 32}
    assert list(summary.delivered) == [others.get(name, 48) for name in summary.index]


def test_the_decoders_for_phones_go_with_the_pillow_that_every_env_has(studied):
    version = subprocess.check_output([studied.found["data"], "-c", "import PIL; print(PIL.__version__)"], text=True)
    assert version.strip() == pins(ENVS / "pytorch.yaml")["pillow"]


def test_shards_and_parquet_are_raced_as_they_are(studied):
    conversions = studied.table("conversions").set_index(["dataset", "loader"])
    for cell in [("shards", "webdataset"), ("some shards", "webdataset"), ("parquet_files", "datasets")]:
        assert tuple(conversions.loc[cell, ["format", "seconds", "bytes"]]) == ("source", 0, 0)
    assert conversions.bytes["shards", "pytorch"] > 0
    assert not [path for ending in ("tar", "arrow") for path in studied.folder.glob(f"resources/**/*.{ending}")]


@pytest.mark.parametrize("name", CASES)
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
