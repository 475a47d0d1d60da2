"""loaderbench's wheel, built as pip builds it from a clone, a git URL or an sdist."""

import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

from workspace import ROOT

# Where each part of the repository goes in the wheel.
PLACES = {"scripts/loaderbench": "loaderbench"} | {
    part: f"loaderbench/bundled/{part}" for part in ("Snakefile", "config", "envs", "loaderkit", "profiles", "rules")
}


@pytest.fixture
def clone(tmp_path):
    """Return a copy of the sources, without the bytecode that running them has left."""
    clone = tmp_path / "clone"
    clone.mkdir()
    for part in (*PLACES, "pyproject.toml", "README.md", ".gitignore"):
        if (ROOT / part).is_dir():
            shutil.copytree(ROOT / part, clone / part, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / part, clone)
    return clone


def expected_files(project):
    names = set()
    for part, place in PLACES.items():
        source = project / part
        files = [path for path in (source, *source.rglob("*")) if path.is_file()]
        names.update(str(Path(place, path.relative_to(source))) for path in files)
    return names


def files_in_wheel(project, folder):
    [wheel] = WheelBuilder(str(project)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if ".dist-info/" not in name}


def test_the_wheel_has_the_workflow_and_loaderkits_project_but_no_bytecode(clone, tmp_path):
    expected = expected_files(clone)
    assert "loaderbench/bundled/loaderkit/pyproject.toml" in expected
    for package in ("scripts/loaderbench", "loaderkit/src/loaderkit", "config/studies/adapters"):
        (clone / package / "__pycache__").mkdir()
        (clone / package / "__pycache__" / "left.cpython-311.pyc").touch()
    assert files_in_wheel(clone, tmp_path) == expected


def test_the_sdist_gives_the_same_wheel(clone, tmp_path):
    [sdist] = SdistBuilder(str(clone)).build(directory=str(tmp_path))
    with tarfile.open(sdist) as archive:
        archive.extractall(tmp_path / "unpacked", filter="data")
    [project] = (tmp_path / "unpacked").iterdir()
    assert files_in_wheel(project, tmp_path) == expected_files(clone)
