"""Make a study's tables, figures and page from the records that there are, and measure nothing."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from loaderbench.commands import run, workflow
from loaderbench.planning.study import find_study


def configure(parser: ArgumentParser) -> None:
    run.add_study(parser)


def main(arguments: Namespace) -> int:
    find_study(arguments.study, Path.cwd())
    here = [*arguments.snakemake, "--executor", "local"]  # a cluster's profile still says whose records to look for
    return workflow.snakemake(arguments.study, here, verbose=arguments.verbose, measure=False)
