"""`advise` never deletes or overwrites a file that the user has made or edited."""

import os
import shutil
import signal
from pathlib import Path

import pytest

import standins
from exports import write_export as export
from workspace import wait_for


@pytest.fixture
def photos(tmp_path):
    return standins.photo_folder(tmp_path / "photos", count=6)


@pytest.fixture
def transform(tmp_path):
    standins.write_files(tmp_path / "code", {"steps.py": b"from sizes import train\n", "sizes.py": b"train = 1\n"})
    return f"{tmp_path}/code/steps.py:train"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def add_a_line(path):
    with path.open("a") as file:
        file.write("# mine\n")


def as_the_first_release_wrote_it(out):
    (out / "loading" / "exported.json").unlink(missing_ok=True)


def link_to_the_project(out):
    (out / "loading").rename(out / "project")
    (out / "loading").symlink_to("project")


CHANGES = {
    "the script": lambda out: add_a_line(out / "load_data.py"),
    "the shrunk script": lambda out: add_a_line(out / "load_data_shrunk.py"),
    "the classes": lambda out: add_a_line(out / "loading" / "classes.json"),
    "the transform's copy": lambda out: add_a_line(out / "steps.py"),
    "a module of the transform": lambda out: add_a_line(out / "sizes.py"),
    "an own module": lambda out: add_a_line(out / "loading" / "mine.py"),
    "a copy of the script": lambda out: shutil.copy(out / "load_data.py", out / "load_flowers.py"),
    "a link": link_to_the_project,
    "no list": as_the_first_release_wrote_it,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_export_stays_whole_and_the_new_one_gets_a_folder(tmp_path, photos, transform, change):
    out = tmp_path / "out"
    export(photos, out, transform=transform, shrunk=("pytorch", "jpeg:30"))
    CHANGES[change](out)
    before = contents(out)
    for loader in ("grain", "webdataset"):  # the second replaces the first, which nobody has touched
        export(photos, out, loader, transform=transform)
        assert contents(out).items() >= before.items()
        assert f'library="{loader}"' in (out / "export-2" / "load_data.py").read_text()
    assert "grain" not in (out / "export-2" / "loading" / "requirements.txt").read_text()
    assert not (out / "export-3").exists()


def test_an_untouched_export_is_replaced_around_the_users_files(tmp_path, photos, transform):
    out = tmp_path / "out"
    export(photos, out, transform=transform)
    own = {"train.py": b"import load_data\n", "stores/a/b": b"converted", "loading/__pycache__/a.pyc": b""}
    standins.write_files(out, own)
    export(photos, out, "grain")
    assert 'library="grain"' in (out / "load_data.py").read_text()
    assert {name: (out / name).read_bytes() for name in own} == own
    assert {path.name for path in out.iterdir()} == {"load_data.py", "loading", "stores", "train.py"}


def test_a_file_with_the_transforms_name_is_not_overwritten(tmp_path, photos, transform):
    standins.write_files(out := tmp_path / "out", {"sizes.py": b"mine = 1\n"})
    export(photos, out, transform=transform)
    assert (out / "sizes.py").read_bytes() == b"mine = 1\n"
    assert (out / "export-2" / "sizes.py").read_bytes() == b"train = 1\n"


def test_a_transform_that_lives_in_the_exports_folder_is_never_taken_for_a_copy(tmp_path, photos, transform):
    export(photos, tmp_path / "code", transform=transform)
    export(photos, tmp_path / "code")
    assert {"steps.py", "sizes.py"} < {path.name for path in (tmp_path / "code").iterdir()}


def test_an_export_that_fails_half_way_leaves_the_last_one_whole(tmp_path, photos, monkeypatch):
    export(photos, out := tmp_path / "out")
    before = contents(out)
    open_file = Path.open

    def open_on_a_full_disk(path, mode="r", *arguments, **options):
        if "w" in mode and path.suffix == ".whl":
            raise OSError("No space left on device")
        return open_file(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_on_a_full_disk)
    with pytest.raises(OSError, match="No space"):
        export(photos, out, "grain")
    assert contents(out) == before


# A transform that passes its check, and then fails in every loader, as it only works in the checking job.
FAILS_IN_WORKERS = """
import inspect, torch

def transform(image):
    if not any(frame.filename.endswith("stages/transform.py") for frame in inspect.stack(0)):
        raise RuntimeError("broken")
    return torch.zeros(3, 8, 8)
"""


@pytest.mark.release
def test_an_advise_that_measures_nothing_leaves_the_last_export(space, photos):
    export(photos, out := space.folder / "results" / "advice")
    add_a_line(out / "load_data.py")
    add_a_line(out / "loading" / "mine.py")
    before = contents(out)
    (space.folder / "broken.py").write_text(FAILS_IN_WORKERS)
    said = space.command("advise", "photos", "--loaders", "pytorch", "--transform", "broken.py:transform", status=1)
    assert contents(out).items() >= before.items()
    assert "results/advice/load_data.py is from an earlier advice" in said


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_an_advise_that_is_ended_by_a_signal_leaves_no_folder(space, photos, number):
    process = space.start_command("advise", "photos", "--loaders", "pytorch")
    wait_for(lambda: list(space.folder.glob("resources/advice-*/.loaderbench-race")))
    os.killpg(process.pid, number)
    said = process.communicate(timeout=300)[0]
    assert list(space.folder.glob("resources/*")) == []
    assert "The last advice is as it was" in said
