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

# Each module has `configure(parser)` and `main(arguments)`, which returns the exit status. Its docstring is its help.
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
RERUN_HINT = "What had finished is kept. Run the same command to go on."
# The commands that start Snakemake, with what to say after Ctrl-C.
USE_SNAKEMAKE = {
    "advise": "The last advice is as it was. The same command starts a new race.",
    "run": RERUN_HINT,
    "report": "No record has changed.",
    "check": RERUN_HINT,
    "fetch": RERUN_HINT,
}
BAD_INPUT_STATUS = 2
STOPPED_STATUS = 130  # as a shell has it after Ctrl-C


def main() -> None:
    _use_utf8()
    raise_on_ending_signals()
    parser, command_parsers = _parsers()
    first_word = sys.argv[1] if len(sys.argv) > 1 else "-h"
    known_words = [*COMMANDS, *options.flags_of(parser)]
    if first_word not in known_words:
        _fail(unknown("command", first_word, known_words))
    arguments, other_options = parser.parse_known_args()
    arguments.snakemake = other_options
    try:
        _check_options(arguments.command, other_options, options.flags_of(command_parsers[arguments.command]))
        sys.exit(COMMANDS[arguments.command].main(arguments))
    except Unclear as error:
        _fail(unclear_text(error))
    except (UserError, OSError) as error:
        _fail(error)
    except KeyboardInterrupt:
        print(f"\nStopped. {arguments.interrupt_hint}".rstrip(), file=sys.stderr)
        sys.exit(STOPPED_STATUS)


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Returns the parser of the whole command line, and that of each command by its name."""
    parser = argparse.ArgumentParser(prog="loaderbench", description="Which PyTorch data loader should you use?")
    parser.add_argument("--version", action=ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, allow_abbrev=False, help=module.__doc__, description=module.__doc__)
        module.configure(command)
        # `main` prints this hint after Ctrl-C. A command replaces it in its arguments if another hint fits better.
        command.set_defaults(interrupt_hint=USE_SNAKEMAKE.get(name, ""))
        if name in USE_SNAKEMAKE:
            command.add_argument("--verbose", action="store_true", help="show Snakemake's own log too")
            command.epilog = "Any other option goes to Snakemake, such as --cores, --dry-run or --profile."
    return parser, commands.choices


def _use_utf8() -> None:
    """Restarts the command in Python's UTF-8 mode if the locale is another. Snakemake and the jobs inherit that."""
    if codecs.lookup(sys.getfilesystemencoding()).name != "utf-8":
        remember_environment("PYTHONUTF8")  # a profiled script runs as the user would run it
        os.environ["PYTHONUTF8"] = "1"
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a file's name that is in no encoding


class ShowVersion(argparse.Action):
    """Unlike argparse's own action, it looks the version up only when that is asked for."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        print(f"loaderbench {version()}")
        parser.exit()


def _check_options(command: str, other_options: list[str], own_flags: list[str]) -> None:
    """Refuses options that are neither the command's own nor, if it starts Snakemake, Snakemake's."""
    if not other_options:
        return
    if command not in USE_SNAKEMAKE:
        raise UserError(unknown("option", other_options[0].partition("=")[0], own_flags))
    options.check(other_options, own_flags)


def _fail(error: object) -> NoReturn:
    print(f"loaderbench: {error}", file=sys.stderr)
    sys.exit(BAD_INPUT_STATUS)
