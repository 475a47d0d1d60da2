"""The `loaderbench` command."""

import argparse
import codecs
import io
import os
import sys
from typing import NoReturn

from loaderbench.cli import (
    advise,
    check,
    clean,
    compare,
    doctor,
    fetch,
    init,
    inspect,
    listing,
    options,
    profile,
    report,
    run,
)
from loaderbench.envs.bootstrap import remember_environment
from loaderbench.errors import UserError, unknown
from loaderbench.inspect.wording import unclear_text
from loaderbench.interrupts import raise_on_ending_signals
from loaderbench.study.identity import version
from loaderkit.dataset.index import Unclear

COMMANDS = {
    "inspect": inspect,
    "advise": advise,
    "profile": profile,
    "run": run,
    "fetch": fetch,
    "report": report,
    "clean": clean,
    "init": init,
    "list": listing,
    "doctor": doctor,
    "check": check,
    "compare": compare,
}
GO_ON = "What had finished is kept. Run the same command to go on."
# Those that start Snakemake, with what to say after Ctrl-C.
USE_SNAKEMAKE = {
    "advise": "The last advice is as it was. The same command starts a new race.",
    "run": GO_ON,
    "report": "No record has changed.",
    "check": GO_ON,
    "fetch": GO_ON,
}


def main() -> None:
    _use_utf8()
    raise_on_ending_signals()
    parser = argparse.ArgumentParser(prog="loaderbench", description="Which PyTorch data loader should you use?")
    parser.add_argument("--version", action=Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        own = commands.add_parser(name, allow_abbrev=False, help=command.__doc__, description=command.__doc__)
        command.configure(own)
        own.set_defaults(go_on=USE_SNAKEMAKE.get(name, ""))
        if name in USE_SNAKEMAKE:
            own.add_argument("--verbose", action="store_true", help="show Snakemake's own log too")
            own.epilog = "Any other option goes to Snakemake, such as --cores, --dry-run or --profile."
    if (first := next(iter(sys.argv[1:]), "-h")) not in (*COMMANDS, *options.flags_of(parser)):
        _fail(unknown("command", first, [*COMMANDS, *options.flags_of(parser)]))
    arguments, others = parser.parse_known_args()
    arguments.snakemake = others
    try:
        _check_options(arguments.command, others, options.flags_of(commands.choices[arguments.command]))
        sys.exit(COMMANDS[arguments.command].main(arguments))
    except Unclear as error:
        _fail(unclear_text(error))
    except (UserError, OSError) as error:
        _fail(error)
    except KeyboardInterrupt:
        print(f"\nStopped. {arguments.go_on}".rstrip(), file=sys.stderr)
        sys.exit(130)


def _use_utf8() -> None:
    """In any other locale, starts again in Python's UTF-8 mode, which Snakemake and the jobs inherit."""
    if codecs.lookup(sys.getfilesystemencoding()).name != "utf-8":
        remember_environment("PYTHONUTF8")  # a profiled script runs as the user would run it
        os.environ["PYTHONUTF8"] = "1"
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a file's name that is in no encoding


class Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        print(f"loaderbench {version()}")
        parser.exit()


def _check_options(command: str, others: list[str], own_flags: list[str]) -> None:
    if others and command in USE_SNAKEMAKE:
        options.check(others, own_flags)
    elif others:
        raise UserError(unknown("option", others[0].partition("=")[0], own_flags))


def _fail(error: object) -> NoReturn:
    print(f"loaderbench: {error}", file=sys.stderr)
    sys.exit(2)
