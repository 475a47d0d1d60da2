"""Get all that a study needs from the network: its envs, its data and its models' weights."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from loaderbench.cli import run
from loaderbench.study.study_file import find_study
from loaderbench.workflow import launching as workflow


def configure(parser: ArgumentParser) -> None:
    run.add_study(parser)


def main(arguments: Namespace) -> int:
    find_study(arguments.study, Path.cwd())
    envs = workflow.snakemake(
        arguments.study, arguments.snakemake, "--conda-create-envs-only", verbose=arguments.verbose
    )
    if status := envs or download(arguments.study, arguments.snakemake, arguments.verbose):
        return status
    print("All is fetched. Only a bucket that the study reads or writes still needs the network.")
    return 0


def download(study: object, options: list[str], verbose: bool) -> int:
    """On this machine, whatever the profile. Weights lie in caches that aren't ours, so they are asked for again."""
    here = [*options, "--executor", "local", "--retries", "0"]
    return workflow.snakemake(study, here, "fetch", "--forcerun", "fetch_weights", verbose=verbose)
