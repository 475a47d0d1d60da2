"""Get all that a study needs from the network: its envs, its data and its models' weights."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from loaderbench.cli import run
from loaderbench.study.study_file import find_study
from loaderbench.workflow import launching


def configure(parser: ArgumentParser) -> None:
    run.add_study(parser)


def main(arguments: Namespace) -> int:
    find_study(arguments.study, Path.cwd())
    study = arguments.study
    status = launching.snakemake(study, arguments.snakemake, "--conda-create-envs-only", verbose=arguments.verbose)
    if status == 0:
        # It downloads on this machine, whatever the profile.
        options = [*arguments.snakemake, *launching.ON_THIS_MACHINE]
        status = launching.snakemake(study, options, *launching.FETCH, verbose=arguments.verbose)
    if status:
        return status
    print("All is fetched. Only a bucket that the study reads or writes still needs the network.")
    return 0
