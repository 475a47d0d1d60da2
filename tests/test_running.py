"""`run` and `report` as a user meets them."""

import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

from loaderbench.cli.options import with_settings
from loaderbench.workflow.conda_answers import remembering_conda
from workspace import ROOT, require

GRID = {"e": {"dataset": "noise", "loader": "pytorch", "workers": 0, "batch_size": [8, 16]}}


def on_terminal(space, *arguments):
    screen, terminal = pty.openpty()
    subprocess.run(["stty", "rows", "40", "cols", "100"], stdin=terminal, check=True)
    command = [ROOT / "run", "loaderbench", *arguments]
    with subprocess.Popen(command, cwd=space.folder, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # when the last writer has gone
            while block := os.read(screen, 4096):
                shown += block
    os.close(screen)
    assert process.returncode == 0, shown
    return shown.decode()


@pytest.mark.slow
def test_a_study_is_run_in_parts(space):
    space.write(GRID)
    [first] = [outputs[0] for rule, outputs, _ in space.planned() if rule == "measure_run" and "-b8-" in outputs[0]]
    assert re.fullmatch(r"results/records/runs/noise/pytorch/default-paper-w0-b8-\w{14}/r1.json", first)
    printed = space.run(first, "--printshellcmds", "--quiet", "host")
    assert [len(space.records(kind)) for kind in ("audits", "runs")] == [1, 1]
    assert not (space.results / "summary.csv").exists()

    [command] = re.findall(rf"PYTHONPATH=.* {first}", printed)
    by_hand = {"cwd": space.folder, "env": {"PATH": f"{space.pythons()['pytorch'].parent}:/bin"}, "text": True}
    assert "samples/s" in subprocess.check_output(command, shell=True, stderr=subprocess.STDOUT, **by_hand)
    assert len(space.records("runs")) == 2  # the one that it replaced is kept

    assert "This report is partial: of 2 cells, 1 have not been measured." in space.command("report", "mine.yaml")
    assert list(space.table().status) == ["ok", "pending"]

    before = (space.folder / first).read_bytes()
    output = space.command("run", "mine.yaml", "--only", "batch_size=8", "--rerun", "loader=pytorch")
    assert re.search(r"^\[timing, 1 of 1 cells, \d+ \w+ left\] run 1 of pytorch on noise.*samples/s", output, re.M)
    assert "That will take very roughly" in output
    assert "Building DAG" not in output
    assert list(space.table().status) == ["ok", "pending"]
    assert before != (space.folder / first).read_bytes()
    assert before in [path.read_bytes() for path in (space.folder / first).parent.iterdir()]

    shown = on_terminal(space, "run", "mine.yaml")
    assert re.search(r"\r.{20} timing, 1 of 2 cells, \d+ \w+ left", shown)
    assert "run 1 of" not in shown
    assert "Cells: 2 ok" in shown


def test_conda_is_asked_about_itself_once_and_gets_every_other_command(tmp_path):
    conda = tmp_path / "conda"
    conda.write_text('#!/bin/sh\necho "$*" | tee -a "$0.asked"\n')
    conda.chmod(0o755)
    path = remembering_conda(f"{tmp_path}:/usr/bin:/bin", tmp_path / "it's a folder")
    for words in ("info --json", "env create", "info --json", "env create"):
        assert subprocess.check_output(f"conda {words}", shell=True, env={"PATH": path}, text=True) == f"{words}\n"
    assert conda.with_suffix(".asked").read_text().splitlines() == ["info --json", "env create", "env create"]


@pytest.mark.parametrize(
    "typed",
    [
        ["--config", "a=1", "-n", "--config", "b=2", "c=3"],
        ["-C", "a=1", "--config=b=2", "-Cc=3", "-n"],
        ["-n", "--config", "a=1", "b=2", "c=3"],
    ],
)
def test_every_config_counts(typed):
    assert with_settings(typed, {"study": "x y"}) == ["-n", "--config", 'study="x y"', "a=1", "b=2", "c=3"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "smoke", "--dry-rnu"], "unknown option '--dry-rnu'; did you mean '--dry-run'?"),
        (["run", "smoke", "--config", "cpu"], "--config cpu: give KEY=VALUE"),
        (["run", "smoke", "--latency-wait", "soon"], "--latency-wait"),
        (["run", "smoke", "--resources", "mem"], "--resources mem"),
        (["run", "smoke", "--cores", "many"], "cores"),
        (["run", "smoke", "--configfile", "gone.yaml"], "no such --configfile: gone.yaml"),
        (["advise", "~nobody-here/photos"], "~nobody-here"),
        (["advise", ".", "--budgte=5m"], "did you mean '--budget'?"),
        (["init", "--slrum"], "did you mean '--slurm'?"),
        (["reprot", "smoke"], "did you mean 'report'?"),
        (["clean", "store"], "did you mean 'stores'?"),
    ],
)
def test_a_mistyped_command_gets_one_line(space, arguments, message):
    [line] = space.command(*arguments, status=2).splitlines()
    assert message in line


@pytest.mark.parametrize("arguments", [["run", "smoke"], ["advise", "photos", "--json", "advice.json"]])
def test_a_folder_that_cannot_be_written_gets_one_line(space, arguments):
    require(subprocess.run(["unshare", "-rm", "true"], check=False).returncode == 0, "mount namespaces")
    read_only = 'mount -t tmpfs -o ro none "$PWD" && cd "$PWD" && exec "$@"'
    space.wrapper = ["unshare", "-rm", "sh", "-c", read_only, "-", ROOT / "run", "loaderbench"]
    [line] = space.command(*arguments, status=2).splitlines()
    assert "cannot write" in line
