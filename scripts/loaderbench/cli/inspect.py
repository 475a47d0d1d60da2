"""Say how a path would be read: its layout, classes, counts and sizes, and anything odd."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from loaderbench.cli import reading
from loaderbench.host.disk import write_atomically
from loaderbench.inspect.survey import survey
from loaderbench.inspect.wording import survey_json, survey_text, unclear_json, unclear_text
from loaderkit.dataset.index import Unclear


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help=reading.PATH_HELP)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write it here too")
    reading.add_flags(parser)


def main(arguments: Namespace) -> int:
    if arguments.json:
        reading.require_outside(arguments.json, arguments.path)
        reading.require_writable(arguments.json)
    try:
        surveyed = survey(arguments.path, reading.given_keys(arguments))
        print(survey_text(surveyed))
        content = survey_json(surveyed)
        status = 0
    except Unclear as error:
        print(f"loaderbench: {unclear_text(error)}", file=sys.stderr)
        content = unclear_json(error)
        status = 1
    if arguments.json:
        write_atomically(arguments.json, json.dumps(content, indent=2) + "\n")
    return status
