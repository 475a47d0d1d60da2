"""In a read-only folder, a command that writes says so before any work, and the others succeed."""

import subprocess

import pytest

import standins
from workspace import PYTHONPATH, ROOT, require

STORE = "resources/stores/noise/files-0123456789abcd/lock"


def make_read_only(space, folder):
    """For the workspace's commands only, and for root too."""
    require(subprocess.run(["unshare", "-rm", "true"], check=False).returncode == 0, "mount namespaces")
    (space.folder / folder).mkdir(exist_ok=True)
    mount = 'mount --bind "$0" "$0" && mount -o remount,ro,bind "$0" && cd "$PWD" && exec "$@"'
    space.wrapper = ["unshare", "-rm", "sh", "-c", mount, space.folder / folder, ROOT / "run", "loaderbench"]


@pytest.fixture
def project(space):
    standins.photo_folder(space.folder / "photos", count=6)
    standins.write_files(space.folder, {STORE: b""})
    return space.write({"e": {"dataset": "noise", "loader": "pytorch"}})


@pytest.mark.parametrize(
    ("folder", "command", "remedy"),
    [
        (".", "run mine.yaml", "run from another folder"),
        (".", "report mine.yaml", "run from another folder"),
        (".", "fetch mine.yaml", "run from another folder"),
        (".", "advise photos", "run from another folder"),
        (".", "check pytorch", "run from another folder"),
        (".", "init --from photos", "run from another folder"),
        (".", "profile -- echo started", "give --page a file in another folder"),
        (".", "clean stores", "nothing was freed"),
        ("results", "advise photos", "run from another folder"),
        ("results", "report mine.yaml", "--config results_dir="),
        ("resources", "run mine.yaml", "--config data_dir="),
    ],
)
def test_a_command_that_writes_says_in_one_line_what_to_do(project, folder, command, remedy):
    make_read_only(project, folder)
    process = project.start_command(*command.split())
    [line] = process.communicate(timeout=300)[0].splitlines()
    assert process.returncode
    assert all(words in line for words in ("cannot write", "Read-only file system", remedy)), line


def test_the_other_commands_succeed(project, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    standins.write_files(elsewhere, {"loaderbench/envs/old/python": b"1"})
    tools = subprocess.check_output([ROOT / "run", "which", "python"], text=True).strip()
    make_read_only(project, ".")
    project.wrapper[-2:] = [tools, "-m", "loaderbench"]
    project.variables |= {"XDG_CACHE_HOME": str(elsewhere), "PYTHONPATH": PYTHONPATH}
    assert "Freed 0 MB of records" in project.command("clean", "envs", "records")
    assert list(elsewhere.glob("loaderbench/envs/*")) == []
    project.command("init", elsewhere / "study.yaml", "--from", "photos")
    assert (elsewhere / "study.yaml").exists()
