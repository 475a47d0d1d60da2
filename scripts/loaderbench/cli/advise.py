"""Race the loaders on a sample of your data, and say which to use."""

import shlex
import sys
from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path

from loaderbench.advise.question import Question
from loaderbench.advise.session import CouldNotPrepare, SnakemakeOptions, advise
from loaderbench.cli import reading
from loaderbench.cli.options import given, is_dry_run
from loaderbench.cli.quantities import count, megabytes, milliseconds, seconds
from loaderbench.schema.jobs import AS_IS
from loaderbench.workflow.leftovers import DEFAULT_DATA_DIR
from loaderbench.workflow.named_jobs import WorkflowFailed


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help=reading.PATH_HELP)
    consumer = parser.add_mutually_exclusive_group()
    consumer.add_argument(
        "--model",
        help="such as resnet50, fasterrcnn, tiny-gpt, tiny-speech or tiny-video; or file.py:function",
    )
    consumer.add_argument("--step-ms", type=milliseconds, help="how long your accelerator takes over one batch")
    parser.add_argument(
        "--batch-size", type=count, help="default: 64 images, 8 windows of text, 16 recordings or 8 clips"
    )
    parser.add_argument(
        "--size", type=count, default=224, help="the side of the images that a preset transform gives; default: 224"
    )
    parser.add_argument(
        "--transform",
        metavar="T",
        help="for images: imagenet (default), jitter, randaugment, paper (default for detection) or file.py:name",
    )
    parser.add_argument(
        "--with",
        dest="packages",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="a pip requirement of your transform, model or adapter; repeat it for more",
    )
    parser.add_argument(
        "--loaders",
        nargs="+",
        metavar="LOADER",
        help="names, or your own adapter.py; default: all; pytorch is always among them",
    )
    parser.add_argument(
        "--shrink",
        nargs="+",
        metavar="HOW",
        help="smaller copies to try too, or none; default at --size 224: jpeg:256 and raw:256 for images, "
        "h264:256 and jpeg:256 for video, tokens for text, and none for audio",
    )
    parser.add_argument(
        "--storage", default=AS_IS, help="local, source, s3, lan, wan, or s3://bucket/prefix; default: where PATH lies"
    )
    parser.add_argument("--ranks", type=count, default=1, help="training processes that share this machine; default: 1")
    parser.add_argument("--cache", choices=["warm", "cold"], help="default: cold if the dataset won't fit in memory")
    parser.add_argument("--max-memory", type=megabytes, metavar="8GB", help="rule out what takes more")
    parser.add_argument("--resumable", action="store_true", help="pick only among those that resume exactly")
    parser.add_argument("--epochs", type=count, help="pick for the whole training, conversion included")
    parser.add_argument(
        "--budget",
        type=seconds,
        default="10m",
        metavar="10m",
        help="the race's time limit, not counting the installing of envs; default: 10m",
    )
    parser.add_argument(
        "--samples",
        type=count,
        help="how many to race on; default: about 2,048 images or recordings, 96 videos, or 3 MB of text per worker, "
        "and more for many workers or large batches",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the advice here too")
    reading.add_flags(parser)


def main(arguments: Namespace) -> int:
    reading.require_outside(DEFAULT_DATA_DIR.absolute(), arguments.path)
    if arguments.json:
        reading.require_outside(arguments.json, arguments.path)
        reading.require_writable(arguments.json)
    snakemake_args = arguments.snakemake
    runs_nothing = is_dry_run(snakemake_args) or given(snakemake_args, "--conda-create-envs-only")
    snakemake = SnakemakeOptions(snakemake_args, verbose=arguments.verbose, runs_nothing=runs_nothing)
    status = 0
    try:
        with closing(advise(question_of(arguments), snakemake)) as answers:
            for advice in answers:
                status = 0 if advice.pick else 1
                if advice.first_answer:  # it is provisional
                    arguments.interrupt_hint = "The provisional result stands, with its script."
    except CouldNotPrepare:
        return 2
    except WorkflowFailed:
        return 1
    return status


def question_of(arguments: Namespace) -> Question:
    return Question(
        path=arguments.path,
        reading=reading.given_keys(arguments),
        model=arguments.model,
        step_ms=arguments.step_ms,
        batch_size=arguments.batch_size,
        size=arguments.size,
        transform=arguments.transform,
        packages=arguments.packages,
        loaders=arguments.loaders,
        shrink=arguments.shrink,
        storage=arguments.storage,
        ranks=arguments.ranks,
        cache=arguments.cache,
        max_memory_mb=arguments.max_memory,
        resumable=arguments.resumable,
        epochs=arguments.epochs,
        budget_s=arguments.budget,
        samples=arguments.samples,
        json_path=arguments.json,
        command=shlex.join(["loaderbench", *sys.argv[1:]]),
    )
