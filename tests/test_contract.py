"""What every shipped loader must do, with its real library in its own env: the cells of the `contract` study."""

import gzip
import json
from pathlib import Path

import psutil
import pytest

from loaderbench.results.records import read_record
from loaderbench.schema.records import AuditResult, CopyResult
from loaderbench.study.entries import resolve_loader, shipped_loaders
from loaderbench.study.yaml_files import read_yaml
from network import Recorder
from workspace import ROOT, Workspace, for_release

pytestmark = pytest.mark.slow

LOADERS = shipped_loaders()
CONTRACT = read_yaml(ROOT / "config" / "studies" / "contract.yaml")
CASES = CONTRACT["experiments"]
TUNED_ON_BOXES = CASES["tuned, on boxes"]
DECODING_LOADERS = ["pytorch", "ffcv", "dali", "hub", "deeplake", "tfdata", "ray"]  # the others pass bytes on
# These are not in the contract, as an outside adapter need not read raw pixels.
SHRUNK = {
    "raw pixels": TUNED_ON_BOXES | {"dataset": "photos", "shrink": "raw:40", "batch_size": 8},
    "raw pixels with boxes": TUNED_ON_BOXES | {"shrink": "raw:48", "recipe": "default", "loader": DECODING_LOADERS},
}
CASES |= SHRUNK
UNSUPPORTED = {"ffcv": ("S3", "PNG"), "grain": ("S3",), "tfdata": ("S3",)}  # by a word of the case's name
# The slowest cases, in which each rank starts S3 clients or compiles, and the loaders that run them only for a release.
FOR_RELEASE = {
    "tuned, on boxes from S3 with two ranks and a filter": set(LOADERS) - {"pytorch", "webdataset", "dali"},
    "boxes, two ranks and a filter": {"ffcv", "loaderkit", "ray"},
}
COUNTS = {"photos": 67, "pngs": 37, "noise": 141, "boxes": 43}
FILTERED_COUNTS = {"noise": 22, "boxes": 19}


def all_cells():
    cells = []
    for case, grid in CASES.items():
        for loader in grid["loader"]:
            cells.append(for_release(case, loader) if loader in FOR_RELEASE.get(case, ()) else (case, loader))
    return cells


def chosen_experiments(chosen_parameters, chosen_loaders):
    """Return the cases for the chosen loaders, without the release tier's cells unless those are selected."""
    experiments = {}
    for case, grid in CASES.items():
        loaders = [
            loader
            for loader in chosen_loaders
            if loader not in FOR_RELEASE.get(case, ()) or {"case": case, "loader": loader} in chosen_parameters
        ]
        loaders = [loader for loader in loaders if loader in grid["loader"]]
        if loaders:
            experiments[case] = grid | {"loader": loaders}
    return experiments


@pytest.fixture(scope="module")
def audited(tmp_path_factory, chosen_parameters, chosen_loaders):
    space = Workspace(tmp_path_factory.mktemp("contract with spaces é"))
    space.write(chosen_experiments(chosen_parameters, chosen_loaders), datasets=CONTRACT["datasets"])
    space.pythons()  # makes the envs, as the recorder leaves no network
    space.recorder = Recorder(space.folder)
    space.wrapper = space.recorder.wrapper
    space.output = space.audit(succeeds=None)
    plan = space.plan()
    space.jobs = {(row.cell.loader, row.experiment): row.unsupported or plan.jobs[row.audit] for row in plan.rows}
    return space


@pytest.fixture(scope="module")
def timed(audited, chosen_loaders):
    """Time one case of each loader. These runs start their processes in the usual way, without preloading."""
    space = audited.with_study("timed")
    only = {"loader": chosen_loaders, "experiment": "varied sizes"}
    space.study.write_text(json.dumps({"extends": "mine.yaml", "only": only}))
    space.tabulate(succeeds=None)
    return space.table().set_index("loader")


def audit_of(space, loader, case):
    assert Path(space.jobs[loader, case].output).exists(), space.output
    return read_record(space.jobs[loader, case].output, AuditResult)


@pytest.mark.parametrize(("case", "loader"), all_cells())
def test_delivers_every_sample_rightly(audited, loader, case):
    refused = [word for word in UNSUPPORTED.get(loader, ()) if word in case]
    if refused:
        assert refused[0] in audited.jobs[loader, case].message
        return
    grid = CASES[case]
    audit = audit_of(audited, loader, case).result
    assert (audit.status, audit.reason) == ("ok", "")
    assert audit.expected == (FILTERED_COUNTS if "filter" in grid else COUNTS)[grid["dataset"]]
    assert audit.missing + audit.duplicates <= (2 * grid["batch_size"] - 1 if "ranks" in grid else 0)
    assert audit.pixel_error < 3
    assert (audit.filter_method in ("query", "index list", "stream predicate")) == ("filter" in grid)


@pytest.mark.parametrize("loader", [loader for loader in LOADERS if loader not in UNSUPPORTED])
def test_really_reads_from_s3(audited, loader):
    record = audit_of(audited, loader, "S3")
    assert record.storage.bytes_fetched > record.result.dataset.dataset.total_bytes


@pytest.mark.parametrize("loader", LOADERS)
def test_runs_the_pinned_library_on_the_common_torch(audited, loader):
    versions = audit_of(audited, loader, "tuned").packages
    env = resolve_loader(loader, {}).env.read_text()
    libraries = versions.keys() - {"python", "torch", "torchvision", "numpy", "pillow"}
    assert libraries
    assert all(f"{name}=={versions[name]}" in env for name in libraries)
    assert (versions["torch"], versions["pillow"]) == ("2.10.0" if loader == "ffcv" else "2.13.0", "12.3.0")


@pytest.mark.parametrize("loader", LOADERS)
def test_store_keeps_the_encoded_bytes_and_is_only_read(audited, loader):
    job = audited.jobs[loader, "varied sizes"]
    files = [path for path in Path(job.store).rglob("*") if path.is_file()]
    content = b"".join(
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes() for path in files
    )
    photos = list(Path(job.dataset.record).parent.rglob("*.jpg"))
    split = len(content) // 2**16 if loader == "grain" else 0  # ArrayRecord puts a header into every 64 KiB
    assert sum(photo.read_bytes() in content for photo in photos) >= COUNTS["photos"] - split
    assert read_record(job.conversion, CopyResult).result.bytes == sum(path.stat().st_size for path in files)


@pytest.mark.parametrize("loader", LOADERS)
def test_is_timed(timed, loader):
    cell = timed.loc[loader]
    assert cell.status == "ok", cell.reason
    assert (cell[["samples_per_s", "first_batch_s", "cpu_s_per_sample", "peak_memory_mb"]] > 0).all()
    assert ("workers are threads" in str(cell.notes)) == (loader in ("dali", "ffcv", "spdl", "tfdata"))


@pytest.mark.parametrize("loader", LOADERS)
def test_reaches_for_no_outside_host(audited, timed, loader):
    """The loaders share one recorder. To learn which of them it was, select one with -k."""
    assert timed.status[loader] == "ok"
    assert audited.recorder.hosts() == set()


def test_leaves_no_process_and_no_shared_memory(audited):
    assert audited.processes() == []
    owners = [int(path.name[1:8]) for path in Path("/dev/shm").glob("9*_locals")]  # other tests' jobs may be running
    assert all(map(psutil.pid_exists, owners))
