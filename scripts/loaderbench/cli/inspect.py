"""Say how a path would be read: its layout, classes, counts and sizes. Check it for leaks between splits."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from loaderbench.cli import reading
from loaderbench.host.disk import write_atomically
from loaderbench.inspect.checks.effort import EVERYTHING, QUICK
from loaderbench.inspect.checks.running import check_dataset
from loaderbench.inspect.checks.wording import checks_json, checks_text
from loaderbench.inspect.survey import survey
from loaderbench.inspect.wording import survey_json, survey_text, unclear_json, unclear_text
from loaderkit.dataset.index import Unclear


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help=reading.PATH_HELP)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write it here too")
    parser.add_argument(
        "--check-all", action="store_true", help="compare all samples, and not only those that fit in a few seconds"
    )
    reading.add_flags(parser)


def main(arguments: Namespace) -> int:
    if arguments.json:
        reading.require_outside(arguments.json, arguments.path)
        reading.require_writable(arguments.json)
    try:
        surveyed = survey(arguments.path, reading.given_keys(arguments))
        print(survey_text(surveyed), flush=True)
        checked = check_dataset(surveyed, EVERYTHING if arguments.check_all else QUICK)
        noun = surveyed.source.traits.noun
        print(checks_text(checked, noun))
        content = survey_json(surveyed) | checks_json(checked, noun)
        status = 0
    except Unclear as error:
        print(f"loaderbench: {unclear_text(error)}", file=sys.stderr)
        content = unclear_json(error)
        status = 1
    if arguments.json:
        write_atomically(arguments.json, json.dumps(content, indent=2) + "\n")
    return status
