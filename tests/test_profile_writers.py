"""`profile` cuts off no file that is being written, and waits for no log."""

import json
import os
import shutil
import signal

import psutil
import pytest

from profiles import TORCHRUN
from workspace import ROOT, TOOLS_PYTHON, Workspace, wait_for

pytestmark = pytest.mark.slow

WHOLE = 60_000
SCRIPTS = [ROOT / "tests" / "trainings" / name for name in ("saving.py", "lingering.py")]
LINGERING = ["globals", "autosave", "early", "jobs", "evaluations"]
FILES = {
    "background": ["daemon thread.pt", "daemon process.pt", "child.pt", "orphan.csv", "link2.pt", "turn2.pt", "shards"],
    "finally": ["finally.pt"],
    "in the loop": ["in the loop.pt"],
    "on sigterm": ["on sigterm.pt"],
    "reader thread": ["main thread.pt"],
    "worker": ["cache.pt"],
}
SHORT_WAYS = ["background", "reader thread", "worker"]
LONG_WAYS = ["finally", "in the loop", "on sigterm"]


def start(space, python, way):
    for script in SCRIPTS:
        shutil.copy(script, space.folder)
    (space.folder / "tmp").mkdir()
    space.variables["TMPDIR"] = str(space.folder / "tmp")
    launcher = TORCHRUN if way == "in the loop" else []
    options = ["--budget=0.5s", "--wait=5m", "--watch-only", "--json=profile.json"]
    script = "lingering.py" if way in LINGERING else "saving.py"
    return space.start_command("profile", *options, "--", python, *launcher, script, way)


def size_of(path):
    return sum(file.stat().st_size for file in [path, *path.glob("*")] if file.is_file())


def read_until(process, words):
    assert any(words in line for line in process.stdout), f"it never said {words!r}"


def notes_of(space):
    return " ".join(json.loads((space.folder / "profile.json").read_text())["notes"])


def cut_off(space):
    return notes_of(space).partition("may be incomplete: ")[2]


def ended_well(profiles, way):
    space, status, said = profiles[way]
    assert (status, space.processes()) == (0, []), said
    return space


def run_side_by_side(tmp_path_factory, torch_python, ways):
    """Yields each way's workspace, exit status and output. They run side by side, as they mostly sleep."""
    spaces = {way: Workspace(tmp_path_factory.mktemp("saving")) for way in ways}
    try:
        processes = {way: start(space, torch_python, way) for way, space in spaces.items()}
        said = {way: process.communicate(timeout=300)[0] for way, process in processes.items()}
        yield {way: (spaces[way], processes[way].returncode, said[way]) for way in spaces}
    finally:
        for process in (process for space in spaces.values() for process in space.processes()):
            process.kill()


@pytest.fixture(scope="module")
def short_profiles(tmp_path_factory, torch_python):
    yield from run_side_by_side(tmp_path_factory, torch_python, SHORT_WAYS)


@pytest.fixture(scope="module")
def profiles(tmp_path_factory, torch_python):
    """The ways that must outlast the long timeouts of `profile`."""
    yield from run_side_by_side(tmp_path_factory, torch_python, [*LONG_WAYS, "logs", *LINGERING])


@pytest.mark.parametrize("way", SHORT_WAYS)
def test_every_file_is_written_to_its_end(short_profiles, way):
    assert_files_are_whole(short_profiles, way)


@pytest.mark.release
@pytest.mark.parametrize("way", LONG_WAYS)
def test_a_file_is_written_to_its_end_beyond_the_grace_period(profiles, way):
    assert_files_are_whole(profiles, way)


def assert_files_are_whole(profiles, way):
    space, status, said = profiles[way]
    assert {name: size_of(space.folder / name) for name in FILES[way]} == dict.fromkeys(FILES[way], WHOLE), said
    assert f"to finish writing {FILES[way][0]}" in said
    assert (status, space.processes()) == (0, []), said
    assert "incomplete" not in said


@pytest.mark.release
def test_logs_that_never_end_are_not_waited_for_for_ever(profiles):
    space, status, said = profiles["logs"]
    assert (status, space.processes()) == (0, []), said
    assert not any(name in said for name in ("gpu.log", "tfevents"))
    assert "gpu.csv" in cut_off(space)  # it might have been a result
    assert "signal" not in notes_of(space)


@pytest.mark.release
def test_files_that_nothing_will_close_are_given_up_and_named(profiles):
    """Two are globals of the script. The third is a monitor's, started after a look at one batch."""
    named = cut_off(ended_well(profiles, "globals"))
    assert all(name in named for name in ("metrics.jsonl.gz", "history.json", "gpu.csv")), named


@pytest.mark.release
def test_a_thread_that_saves_for_ever_is_given_up_and_named(profiles):
    space = ended_well(profiles, "autosave")
    saved = sorted(space.folder.glob("auto*.pt"), key=lambda path: path.stat().st_mtime)
    assert {size_of(path) for path in saved[:-1]} == {WHOLE}
    assert "the series of files from python" in cut_off(space)


@pytest.mark.release
def test_a_process_from_before_the_training_is_waited_for_while_it_makes_new_files(profiles):
    space = ended_well(profiles, "early")
    assert (size_of(space.folder / "shards"), cut_off(space)) == (WHOLE, "")


@pytest.mark.release
def test_a_queue_of_checkpoints_and_a_result_named_like_a_log_are_finished(profiles):
    space = ended_well(profiles, "jobs")
    names = ["log_probs.csv", *(f"queued{number}.pt" for number in range(5))]
    assert {name: size_of(space.folder / name) for name in names} == dict.fromkeys(names, WHOLE)
    assert cut_off(space).startswith("scores.out")  # a job's log that was still growing


@pytest.mark.release
def test_a_job_that_takes_batches_finishes_unless_it_trains(profiles):
    space = ended_well(profiles, "evaluations")
    assert (space.folder / "preds.csv").read_text().endswith("end\n")
    assert "probe.csv" in cut_off(space)
    assert "preds.csv" not in cut_off(space)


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


def test_a_writer_is_waited_for_while_its_parent_is_a_zombie_with_threads(space):
    """A script is in that state for a moment as it exits. This one stays in it, as only its main thread exits."""
    parent = (
        "import ctypes, saving, subprocess, time\n"
        "subprocess.Popen(saving.helper('write_slowly', 'child.pt', '2'))\n"
        "saving.in_a_thread(time.sleep, 600)\n"
        "saving.wait_until(saving.Path('child.pt').exists)\n"
        "ctypes.CDLL(None).pthread_exit(None)\n"
    )
    shutil.copy(SCRIPTS[0], space.folder)
    process = space.start_command("profile", "--wait=5m", "--", TOOLS_PYTHON, "-c", parent)
    wait_for((space.folder / "child.pt").exists)
    wait_for(lambda: any(child.status() == psutil.STATUS_ZOMBIE for child in psutil.Process(process.pid).children()))
    process.terminate()
    said = process.communicate(timeout=120)[0]
    assert (size_of(space.folder / "child.pt"), space.processes()) == (WHOLE, []), said
