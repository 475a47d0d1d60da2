"""Run a study: one that ships with loaderbench, or your own file."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import NoReturn

from loaderbench.commands import workflow
from loaderbench.planning.layout import STUDIES
from loaderbench.planning.study import find_study


def configure(parser: ArgumentParser) -> None:
    shipped = ", ".join(sorted(path.stem for path in STUDIES.glob("*.yaml")))
    parser.add_argument("study", metavar="STUDY", help=f"a YAML file, or one of {shipped}")


def main(arguments: Namespace) -> NoReturn:
    find_study(arguments.study, Path.cwd())  # before conda is installed for it
    command = workflow.command(arguments.study, arguments.snakemake)
    os.execve(command[0], command, workflow.variables())
