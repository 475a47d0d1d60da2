"""Make a study's tables, figures and page from the records that there are, and measure nothing."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from loaderbench.cli import run
from loaderbench.study.study_file import find_study
from loaderbench.workflow import launching


def configure(parser: ArgumentParser) -> None:
    run.add_study(parser)


def main(arguments: Namespace) -> int:
    find_study(arguments.study, Path.cwd())
    # Run on this machine. A cluster's profile is still passed on, as it determines which records to look for.
    local_options = [*arguments.snakemake, "--executor", "local"]
    return launching.snakemake(arguments.study, local_options, verbose=arguments.verbose, measure=False)
