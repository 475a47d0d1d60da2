"""Run a study: one that ships with loaderbench, or your own file."""

from argparse import ArgumentParser, Namespace
from importlib.util import find_spec
from pathlib import Path

from loaderbench.cli import options
from loaderbench.errors import UserError
from loaderbench.locations import ACTIVE_PROFILE, STUDIES
from loaderbench.study.study_file import find_study
from loaderbench.workflow import launching

# With these options Snakemake runs no study, and the user wants Snakemake's own output, so it is shown.
ASKING_SNAKEMAKE = ("--report", "--delete-all-output", "--delete-temp-output", "--lint", "--touch", "--archive")
FORCING = ("--forcerun", "-R", "--forceall", "-F", "--force", "-f")
ALWAYS_NEEDED = ("torch", "torchvision", "matplotlib")


def add_study(parser: ArgumentParser) -> None:
    shipped = ", ".join(sorted(path.stem for path in STUDIES.glob("*.yaml")))
    parser.add_argument("study", metavar="STUDY", help=f"a YAML file, or one of {shipped}")


def configure(parser: ArgumentParser) -> None:
    add_study(parser)
    parts = {"--only": "run only these cells, such as loader=ffcv,dali", "--rerun": "measure these cells again"}
    for flag, text in parts.items():
        parser.add_argument(flag, action="append", default=[], metavar="KEY=VALUES", help=text)
    parser.add_argument("--active-env", action="store_true", help="use this Python's libraries, and make no conda env")


def main(arguments: Namespace) -> int:
    find_study(arguments.study, Path.cwd())  # before conda is installed for it
    passed_on = arguments.snakemake
    if arguments.active_env:
        _require_installed()
        passed_on = ["--workflow-profile", str(ACTIVE_PROFILE), *passed_on]
    settings = {}
    forcing = [flag for flag in FORCING if options.given(passed_on, flag)]
    if arguments.only:
        settings["only"] = arguments.only
    if arguments.rerun:
        settings["rerun"] = arguments.rerun
        forcing.insert(0, "--rerun")
    if forcing:
        arguments.interrupt_hint = f"What had finished is kept. To go on, run the same command without {forcing[0]}."
    verbose = arguments.verbose or options.given(passed_on, *ASKING_SNAKEMAKE)
    return launching.snakemake(arguments.study, passed_on, verbose=verbose, **settings)


def _require_installed() -> None:
    missing = [name for name in ALWAYS_NEEDED if not find_spec(name)]
    if missing:
        raise UserError(f"--active-env needs more in this environment: pip install {' '.join(missing)}")
