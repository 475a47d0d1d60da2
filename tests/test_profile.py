"""`profile` on plain scripts: what it leaves as it is, how it ends them, and what it reports."""

import os
import signal

import pytest

from profiles import furnish, line_of, losses, profile, unwatched
from workspace import ROOT, TOOLS_PYTHON, wait_for

LOOP = "import torch\nloader = torch.utils.data.DataLoader(range(64), 4, shuffle=True)\n"
FOREVER = LOOP + "while True:\n    list(loader)\n"
IN_A_THREAD = """
import queue, threading
ready = queue.Queue(2)
def read():
    while True:
        for batch in loader:
            ready.put(batch)
threading.Thread(target=read, daemon=True).start()
while True:
    ready.get()
"""


@pytest.fixture
def script(space, torch_python):
    def write(text):
        (space.folder / "mine.py").write_text(text)
        return torch_python, "mine.py"

    return write


def test_the_losses_are_the_same_and_the_loaders_are_told_apart(space, torch_python):
    command = torch_python, "plain.py", "photos", "3"
    found = profile(furnish(space), *command)
    assert losses(found["said"]) == losses(unwatched(space, *command)) != []
    assert (found["ending"], found["notes"], found["said"].count("saved the final model")) == ("finished", [], 1)

    training, validation = found["loaders"]
    assert training["line"] == validation["line"] == line_of(space, "plain.py", "return DataLoader")
    assert [(each["role"], each["epochs"], each["batches"]) for each in found["loaders"]] == [
        ("training", 3, 18),
        ("validation", 3, 6),
    ]
    steps = ["RandomResizedCrop", "RandomHorizontalFlip", "ToTensor", "rest of ImageFolder.__getitem__"]
    assert [stage["name"] for stage in training["stages"]] == [
        "reading",
        "decoding",
        *steps,
        "collating",
        "handing over",
    ]
    assert all(stage["ms_per_sample"] > 0 for stage in training["stages"])
    assert f"{training['waiting_fraction']:.0%} of the time" in found["said"]
    assert (
        f"{training['waiting_fraction']:.0%} of the time" in (space.folder / "results/profile/report.html").read_text()
    )


def test_the_stop_is_clean_and_the_shell_goes_no_further(space, torch_python):
    line = f"{torch_python} plain.py photos 9999 && touch published; touch next"
    found = profile(furnish(space), "bash", "-c", line, options="--budget=1s --watch-only")
    assert (found["ending"], found["notes"]) == ("stopped", [])
    assert all(words in found["said"] for words in ("stopping the script", "cleaned up", "and then stopped it"))
    assert not any(words in found["said"] for words in ("saved the final model", "Traceback"))
    assert not any((space.folder / name).exists() for name in ("published", "next"))


@pytest.mark.slow
def test_a_sweep_goes_no_further_and_an_earlier_script_does_not_end_the_watch(space, script, torch_python):
    script(FOREVER)
    slow_exit = "import atexit, time\natexit.register(time.sleep, 3)"  # the budget runs out meanwhile
    (space.folder / "first.py").write_text(LOOP + f"list(loader)\n{slow_exit}")
    runs = "for name in ('first.py', 'mine.py'):\n    subprocess.run([sys.executable, name])\nopen('published', 'w')"
    (space.folder / "sweep.py").write_text(f"import subprocess, sys\n{runs}")
    found = profile(space, "timeout", "600", torch_python, "sweep.py", options="--budget=2s --watch-only")
    assert (found["ending"], found["notes"]) == ("stopped", [])
    assert [loader["line"] for loader in found["loaders"]] == ["first.py:2", "mine.py:2"]
    assert not (space.folder / "published").exists()


def test_a_bare_except_does_not_lead_to_the_final_save(space, script):
    loop = "for _ in range(10**9):\n    try:\n        list(loader)\n    except:\n        pass\n"
    assert profile(space, *script(LOOP + loop), options="--budget=0.5s --watch-only")["notes"] == []


def test_unusual_datasets_give_the_same_samples(space, torch_python):
    said = profile(furnish(space), torch_python, "unusual.py")["said"]
    assert unwatched(space, torch_python, "unusual.py") in said.replace("loaderbench: watching for 60 s\n", "")


def test_a_loader_in_a_thread_stops_the_script_too(space, script):
    found = profile(space, *script(LOOP + IN_A_THREAD), options="--budget=0.5s --watch-only")
    assert (found["ending"], found["notes"]) == ("stopped", [])


@pytest.mark.parametrize(
    ("end", "status", "said"),
    [
        ("raise ValueError('my own')", 1, "ValueError: my own"),
        pytest.param("exit(7)", 7, "failed with status 7", marks=pytest.mark.release),
    ],
)
def test_a_failure_comes_through(space, script, end, status, said):
    found = profile(space, *script(f"{LOOP}list(loader)\n{end}"), status=status)
    assert (found["ending"], found["loaders"][0]["batches"]) == ("failed", 16)
    assert said in found["said"]


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_an_interruption_still_gives_the_profile(space, script, send, number):
    process = space.start_command("profile", "--", *script(FOREVER))
    assert "watching" in process.stdout.readline()
    send(process.pid, number)
    assert "until it was interrupted" in process.communicate(timeout=120)[0]
    assert process.returncode == 130
    wait_for(lambda: not space.processes())


@pytest.mark.parametrize(
    ("flags", "text", "said"),
    [
        ([], "print()", "did not import torch"),
        (["-I"], "print()", "No Python loaded the watcher"),
        ([], LOOP, "One was built at mine.py:2, but gave no batch"),
    ],
)
def test_it_says_what_it_looked_for(space, script, flags, text, said):
    python, name = script(text)
    found = profile(space, python, *flags, name, status=1)
    assert found["loaders"] == []
    assert "torch.utils.data.DataLoader" in found["said"]
    assert said in " ".join(found["notes"])


def test_it_waits_only_so_long_for_a_first_batch(space):
    found = profile(space, "sleep", "600", options="--wait=1s", status=1)
    assert found["ending"] == "gave up"
    assert "raise --wait" in found["said"]


def test_the_script_has_its_own_python_path_and_words(space, script, torch_python):
    space.wrapper = [TOOLS_PYTHON, ROOT / "run", "loaderbench"]
    (space.folder / "lib").mkdir()
    (space.folder / "lib/sitecustomize.py").write_text("MINE = True")
    space.variables |= {"PYTHONPATH": str(space.folder / "lib"), "PATH": f"{torch_python.parent}:{os.environ['PATH']}"}
    checks = "import importlib.util, sitecustomize, sys\nassert sitecustomize.MINE and sys.argv[1:] == WORDS\n"
    words = ["--json", "--token=hunter2", "a b; $(x)", "--"]
    script(f"WORDS = {words}\n{checks}assert not importlib.util.find_spec('loaderbench')\n{LOOP}list(loader)")
    found = profile(space, "python", "mine.py", *words)
    assert "hunter2" not in str(found) + (space.folder / "results/profile/report.html").read_text()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "give the command to watch"),
        (["--", "train.py"], "did you mean `python train.py`?"),
        (["--budget", "soon", "--", "touch", "ran"], "is not like 90s"),
        (["--json", "nowhere/p.json", "--", "touch", "ran"], "nowhere/p.json"),
        (["--page", ".", "--", "touch", "ran"], "--page ."),
        (["--budgte=1s", "--", "touch", "ran"], "did you mean '--budget'?"),
    ],
)
def test_bad_options_are_refused_before_the_script_starts(space, words, said):
    assert said in space.command("profile", *words, status=2)
    assert not any(space.folder.iterdir())


@pytest.mark.release  # test_profile_figures.py has the same logic, with no clock in it
def test_a_loader_that_keeps_up_gets_no_suggestion(space, script):
    found = profile(space, *script(LOOP + "import time\nfor _ in loader:\n    time.sleep(0.5)"), options="")
    [loader] = found["loaders"]
    assert (loader["is_bottleneck"], loader["fixes"], loader["no_gain"], loader["advise"]) == (False, [], [], "")
    assert "the loader is not the bottleneck" in found["said"]


def test_waiting_that_a_gpu_fills_with_work_is_not_counted(space, torch_python):
    """On a stand-in for CUDA, whose steps are queued at once."""
    busy, idle = profile(furnish(space), torch_python, "queued.py")["loaders"]
    assert busy["timed_on_gpu"] and idle["timed_on_gpu"]
    assert busy["steady_waiting_fraction"] < 0.1 < 0.5 < idle["steady_waiting_fraction"]
