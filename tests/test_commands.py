"""The installed command, the workflow as a module, and `compare`."""

import os
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile

import pytest

from loaderbench.locations import user_cache
from loaderbench.study.entries import shipped_loaders
from workspace import ROOT, TOOLS_PACKAGES, Workspace

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
CELL = {"e": {"dataset": "noise", "loader": "pytorch", "workers": 0}}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The wheel in a venv of its own, which borrows the dependencies, as the tests have no network."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    venv.create(folder / "venv")
    install = ["--python", folder / "venv/bin/python", "install", "--no-deps", "--no-index", *folder.glob("*.whl")]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    [packages] = folder.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(str(TOOLS_PACKAGES))
    (packages / "torch.py").write_text("raise ImportError('a package beside loaderbench has got into an env')")
    return folder / "venv"


@pytest.fixture
def user(installed, tmp_path):
    """A working folder, and an empty home whose cache holds the envs."""
    space = Workspace(tmp_path / "work")
    for name in ("work", "home"):
        (tmp_path / name).mkdir()
    space.wrapper = [installed / "bin" / "loaderbench"]
    space.variables |= {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(user_cache().parent), "PYTHONPATH": ""}
    return space


@pytest.mark.slow
def test_the_installed_command_runs_a_study_and_writes_nowhere_else(user, installed):
    before = set(installed.rglob("*"))
    output = user.write(CELL).command("run", "mine.yaml", "--verbose", "--cores", 1, "--config", "data_dir=elsewhere")
    assert list(user.table().status) == ["ok"]
    assert "Provided cores: 1" in output
    assert "loaderbench run mine.yaml --config data_dir=elsewhere" in (user.results / "report.html").read_text()
    assert {path.name for path in user.folder.iterdir()} == {"mine.yaml", "results", "elsewhere", ".snakemake"}
    assert (os.listdir(user.variables["HOME"]), set(installed.rglob("*"))) == ([], before)  # noqa: PTH208

    user.command("run", "mine.yaml", "--report", "report.zip", "--config", "data_dir=elsewhere")
    with zipfile.ZipFile(user.folder / "report.zip") as report:
        page = next(report.read(name) for name in report.namelist() if name.count("/") == 1 and name.endswith(".html"))
    assert b"Which loader ran in which mode" in page


@pytest.mark.slow
def test_init_list_and_doctor(user):
    user.command("init", "--slurm")
    assert "4 cells, 12 timed runs on cuda" in user.command("run", "study.yaml", "-n", "--profile", "profiles/slurm")
    assert "study.yaml exists already" in user.command("init", status=2)
    assert "did you mean 'landscape'?" in user.command("run", "landscpae", status=2)
    rows = {line.split()[0]: line.split()[1:] for line in user.command("list").splitlines() if line}
    assert rows.keys() > set(shipped_loaders())
    assert rows["ffcv"] == ["1.0.2", "yes", "threads", "yes", "yes", "yes", "no", "no", "yes", "no", "image"]

    assert user.command("--version") == f"loaderbench {VERSION}\n"
    assert all(word in user.command("doctor") for word in ("conda", "shared memory", "disk", "GPU"))
    (conda := user.folder / "conda").write_text("#!/bin/sh\necho conda 4.12.0\n")
    conda.chmod(0o755)
    user.variables["PATH"] = str(user.folder)
    assert "PROBLEM  conda" in user.command("doctor", status=1)


@pytest.mark.slow
def test_the_workflow_is_a_module(user, installed):
    (user.write(CELL).folder / "Snakefile").write_text(
        "from loaderbench import SNAKEFILE\n"
        "module loaderbench:\n    snakefile: SNAKEFILE\n    config: {'study': 'mine.yaml'}\n"
        "use rule * from loaderbench as loaderbench_*\n"
        "rule mine:\n    input: 'results/mine/summary.csv'\n    output: 'copy.csv'\n    shell: 'cp {input} {output}'\n"
        "onstart:\n    print('my own handler')\n"
    )
    user.wrapper = [installed / "bin" / "python", "-m", "snakemake"]
    assert "my own handler" in user.command("copy.csv", "--cores", 2, "--sdm", "conda")
    assert ",ok," in (user.folder / "copy.csv").read_text()


@pytest.mark.parametrize(
    ("rate", "hardware", "repeats", "status", "said"),
    [
        (950, {}, 3, 0, "0.95     0.93 to 0.97  slower"),
        (1000, {}, 3, 0, "tie"),
        (800, {}, 3, 1, "REGRESSION"),
        (None, {}, 3, 1, "BROKEN"),
        (800, {"cores": 64}, 3, 2, "The hardware differs"),
        (800, {}, 1, 2, "one repeat"),
    ],
)
def test_compare(space, report, rate, hardware, repeats, status, said):
    space.write(CELL, repeats=3)
    report(lambda cell: 1000)
    shutil.move(space.results, space.folder / "before")
    shutil.rmtree(space.folder / "results")
    space.write(CELL, repeats=repeats)
    report(lambda cell: rate, lambda job: hardware)
    output = space.command("compare", "before", space.results, "--fail-slower", "10%", status=status)
    assert " ".join(said.split()) in " ".join(output.split())


@pytest.mark.parametrize(
    ("dali", "machine", "strict", "status", "said"),
    [
        (2000, 1, True, 0, "dali 2,000 2,000 1.00"),
        (1600, 1.25, False, 1, "REGRESSION 0.80×"),  # a faster machine hides it from the rates
        (2000, 0.8, False, 1, "REGRESSION, which its reference shares 1.00×"),
        (1820, 1, False, 0, "slower 0.91×"),
        (1820, 1, True, 2, "such a loss is not ruled out"),
    ],
)
def test_compare_uses_the_ratios_and_the_rates(space, report, dali, machine, strict, status, said):
    space.write({"e": {"dataset": "noise", "loader": ["pytorch", "dali"]}}, repeats=3)
    report(lambda cell: 2000 if cell.loader == "dali" else 1000, turns=True)
    shutil.copytree(space.results, space.folder / "before")
    report(lambda cell: dali if cell.loader == "dali" else 1000, turns=True, machine=lambda cell: machine)
    output = space.command(
        "compare", "before", space.results, "--fail-slower=10%", *["--strict"] * strict, status=status
    )
    assert said in " ".join(output.split())


def test_compare_does_not_blame_a_loader_for_a_reference_that_has_changed(space, report):
    grid = {"e": {"dataset": "noise", "loader": ["mine", "dali"]}}
    for rate, prefetch in ((1000, 2), (1300, 4)):
        space.write(grid, repeats=3, loaders={"mine": {"adapter": "pytorch", "options": {"prefetch": prefetch}}})
        report(lambda cell, rate=rate: 2000 if cell.loader == "dali" else rate, turns=True)
        shutil.copytree(space.results, space.folder / str(rate))
    assert "0 regression(s)" in space.command("compare", "1000", "1300", "--fail-slower", "10%")


def test_compare_finds_a_reference_that_has_one_worker(space, report):
    """The machine is faster on the second day, so only the ratio to "pytorch, 1 worker" shows the loss."""
    grids = {"a": {"loader": "pytorch", "workers": 1}, "b": {"loader": "dali", "workers": 2}}
    space.write({name: {"dataset": "noise", **grid} for name, grid in grids.items()}, repeats=3, one_reference=True)
    report(lambda cell: 2000 if cell.loader == "dali" else 1000, turns=True)
    shutil.copytree(space.results, space.folder / "before")
    report(lambda cell: 1600 if cell.loader == "dali" else 1000, turns=True, machine=lambda cell: 1.25)
    output = space.command("compare", "before", space.results, "--fail-slower=10%", status=1)
    assert "REGRESSION 0.80×" in " ".join(output.split())


def test_compare_gives_each_rate_in_its_unit(space, report):
    space.write({"e": {"dataset": "noise", "loader": ["pytorch", "grain"]}}, repeats=3)
    summary = report(lambda cell: 1000)

    def compared(units, lengths, later_lengths, status):
        for name, own in (("a", lengths), ("b", later_lengths)):
            shutil.copytree(space.results, folder := space.folder / name, dirs_exist_ok=True)
            summary.assign(unit=units, units_per_s=summary.samples_per_s * own).to_csv(folder / "summary.csv")
        return " ".join(space.command("compare", "a", "b", "--fail-slower=10%", status=status).split())

    of_text = compared("tokens", 50, 60, status=2)
    assert all(words in of_text for words in ("A (tokens/s)", "grain 50,000 60,000", "on other data"))
    mixed = compared(["audio seconds", "images"], [2, 1], [2, 1], status=0)
    assert all(words in mixed for words in ("audio seconds/s 2,000 2,000", "samples/s 1,000 1,000"))


def test_compare_reads_a_released_folder_however_it_was_saved(space):
    released = ROOT / "tests" / "released"
    (space.folder / "saved").mkdir()
    for name in ("summary.csv", "runs.csv"):
        (space.folder / "saved" / name).write_text((released / name).read_text(), "utf-8-sig", newline="\r\n")
    assert "0 regression(s) of more than 5%." in space.command("compare", released, "saved", "--fail-slower", "5")
    assert "summary.csv" in space.command("compare", released, ".", status=2)
    assert "0.1% or 10%" in space.command("compare", released, "saved", "--fail-slower", "0.1", status=2)
