"""What every shipped loader must do, with its real library in its own env."""

import gzip
import json

import pytest

import standins
from loaderbench.planning.entries import shipped_loaders
from workspace import NOISE, Workspace

LOADERS = shipped_loaders()
STREAMING = [loader for loader in LOADERS if loader != "ffcv"]
# No count divides by ranks × workers × batch size.
CASES = {
    "varied sizes": ({"dataset": "photos", "workers": 2, "batch_size": 8}, 67),
    "fixed size, filtered": ({"dataset": "noise", "workers": 0, "batch_size": 4, "filter": [[0, 7, 13]]}, 22),
    "ranks, filtered": ({"dataset": "photos", "ranks": 2, "batch_size": 11, "filter": [["cats", "dogs"]]}, 45),
    "boxes": ({"dataset": "coco", "workers": 1, "batch_size": 3}, 23),
    "boxes, ranks, filtered": ({"dataset": "coco", "ranks": 2, "batch_size": 2, "filter": [["cat", "pizza"]]}, 11),
    "s3": ({"dataset": "noise", "storage": "s3", "batch_size": 16}, 141),
}


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("contract with spaces é"))
    datasets = {
        "photos": {"kind": "folder", "path": str(standins.photo_folder(space.folder / "photos")), "size": 32},
        "noise": NOISE | {"samples": 141},
        "coco": {"kind": "coco", "path": str(standins.coco_folder(space.folder / "coco")), "split": "val2017"},
    }
    experiments = {name: grid | {"loader": LOADERS} for name, (grid, _) in CASES.items()}
    # The hardest case also reads from S3, for the libraries that can.
    hardest = experiments.pop("boxes, ranks, filtered")
    experiments["boxes, ranks, filtered"] = hardest | {"loader": STREAMING, "storage": "s3"}
    experiments["boxes, ranks, filtered, local"] = hardest | {"loader": "ffcv"}
    space.output = space.write(experiments, datasets=datasets).run("audits", succeeds=None)
    return space


def audit_of(space, loader, case):
    grid = CASES[case][0]
    for record in space.records("audits"):
        cell = record["cell"]
        if (cell["loader"], cell["dataset"], cell["batch_size"]) == (loader, grid["dataset"], grid["batch_size"]):
            return record
    pytest.fail(f"no audit:\n{space.output}")


@pytest.mark.parametrize(
    ("loader", "case"), [(loader, case) for case in CASES for loader in (STREAMING if case == "s3" else LOADERS)]
)
def test_delivers_every_sample_rightly(audited, loader, case):
    grid, expected = CASES[case]
    audit = audit_of(audited, loader, case)["result"]
    assert (audit["status"], audit["reason"]) == ("ok", "")
    assert (audit["expected"], audit["missing"]) == (expected, 0)
    assert audit["duplicates"] <= (2 * grid["batch_size"] - 1 if "ranks" in grid else 0)
    assert audit["pixel_error"] < 3
    assert (audit["filter_method"] in ("query", "index list", "stream predicate")) == ("filter" in grid)


@pytest.mark.parametrize("loader", STREAMING)
def test_really_reads_from_s3(audited, loader):
    record = audit_of(audited, loader, "s3")
    assert record["storage"]["bytes_fetched"] > record["result"]["dataset"]["dataset"]["total_bytes"]


@pytest.mark.parametrize("loader", LOADERS)
def test_runs_the_pinned_library_on_the_common_torch(audited, loader):
    versions = audit_of(audited, loader, "boxes")["packages"]
    env = (audited.checkout / "envs" / f"{loader}.yaml").read_text()
    own = versions.keys() - {"python", "torch", "torchvision", "numpy", "pillow"}
    assert own
    assert all(f"{name}=={versions[name]}" in env for name in own)
    assert (versions["torch"], versions["pillow"]) == ("2.10.0", "12.3.0")


@pytest.mark.parametrize("loader", LOADERS)
def test_store_keeps_the_encoded_bytes(audited, loader):
    plan = audited.plan()
    row = next(row for row in plan["rows"] if (row["cell"]["loader"], row["cell"]["dataset"]) == (loader, "photos"))
    store = audited.folder / plan["jobs"][row["audit"]]["store"]
    files = [path for path in store.rglob("*") if path.is_file()]
    content = b"".join(
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes() for path in files
    )
    assert all(photo.read_bytes() in content for photo in (audited.folder / "photos").rglob("*.jpg"))
    assert json.loads((store.parent / "record.json").read_text())["result"]["bytes"] == sum(
        path.stat().st_size for path in files
    )


def test_leaves_no_process(audited):
    assert audited.processes() == []
