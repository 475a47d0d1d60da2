"""`profile` cuts off no file that is being written, and waits for no log."""

import json
import os
import shutil
import signal

import pytest

from profiles import TORCHRUN
from workspace import ROOT, Workspace, wait_for

WHOLE = 60_000
SCRIPT = ROOT / "tests" / "trainings" / "saving.py"
FILES = {
    "background": ["daemon thread.pt", "daemon process.pt", "child.pt", "orphan.csv", "link2.pt", "turn2.pt", "shards"],
    "finally": ["finally.pt"],
    "in the loop": ["in the loop.pt"],
    "on sigterm": ["on sigterm.pt"],
    "reader thread": ["main thread.pt"],
    "worker": ["cache.pt"],
}


def start(space, python, way):
    shutil.copy(SCRIPT, space.folder)
    (space.folder / "tmp").mkdir()
    space.variables["TMPDIR"] = str(space.folder / "tmp")
    launcher = TORCHRUN if way == "in the loop" else []
    options = ["--budget=0.5s", "--wait=5m", "--watch-only", "--json=profile.json"]
    return space.start_command("profile", *options, "--", python, *launcher, "saving.py", way)


def size_of(path):
    return sum(file.stat().st_size for file in [path, *path.glob("*")] if file.is_file())


def read_until(process, words):
    assert any(words in line for line in process.stdout), f"it never said {words!r}"


def notes_of(space):
    return " ".join(json.loads((space.folder / "profile.json").read_text())["notes"])


@pytest.fixture(scope="module")
def profiles(tmp_path_factory, torch_python):
    """Each way's workspace, exit status and output. They run side by side, as they mostly sleep."""
    spaces = {way: Workspace(tmp_path_factory.mktemp("saving")) for way in (*FILES, "logs")}
    try:
        processes = {way: start(space, torch_python, way) for way, space in spaces.items()}
        said = {way: process.communicate(timeout=300)[0] for way, process in processes.items()}
        yield {way: (spaces[way], processes[way].returncode, said[way]) for way in spaces}
    finally:
        for process in (process for space in spaces.values() for process in space.processes()):
            process.kill()


@pytest.mark.parametrize("way", FILES)
def test_every_file_is_written_to_its_end(profiles, way):
    space, status, said = profiles[way]
    assert {name: size_of(space.folder / name) for name in FILES[way]} == dict.fromkeys(FILES[way], WHOLE), said
    assert f"to finish writing {FILES[way][0]}" in said
    assert (status, space.processes()) == (0, []), said
    assert "incomplete" not in said


def test_logs_that_never_end_are_not_waited_for_for_ever(profiles):
    space, status, said = profiles["logs"]
    assert (status, space.processes()) == (0, []), said
    assert not any(name in said for name in ("gpu.log", "tfevents"))
    assert "may be incomplete: gpu.csv" in notes_of(space)  # it might have been a result
    assert "signal" not in notes_of(space)


def test_only_ctrl_c_cuts_the_wait_short_and_the_file_is_named(space, torch_python):
    process = start(space, torch_python, "endless")
    read_until(process, "to finish writing endless.pt")
    for number in (signal.SIGTERM, signal.SIGHUP):
        process.send_signal(number)
    size = size_of(space.folder / "endless.pt")
    wait_for(lambda: size_of(space.folder / "endless.pt") > size + 2000)
    os.killpg(process.pid, signal.SIGINT)
    said = process.communicate(timeout=120)[0]
    assert (process.returncode, space.processes()) == (130, []), said
    assert "may be incomplete: endless.pt." in notes_of(space)


def test_a_closed_terminal_cuts_off_no_file_and_leaves_no_folder(space, torch_python):
    process = start(space, torch_python, "child")
    wait_for((space.folder / "child.pt").exists)
    process.stdout.close()
    for _ in range(2):  # from the kernel and from the shell
        os.killpg(process.pid, signal.SIGHUP)
    process.wait(timeout=120)
    assert list((space.folder / "tmp").glob("loaderbench-*")) == []
    assert (size_of(space.folder / "child.pt"), space.processes()) == (WHOLE, [])
    assert json.loads((space.folder / "profile.json").read_text())["ending"] == "interrupted"
