"""The `loaderbench` command."""

import argparse
import sys

from loaderbench.commands import advise, check, compare, doctor, init, listing, run
from loaderbench.errors import UserError

COMMANDS = {
    "advise": advise,
    "run": run,
    "init": init,
    "list": listing,
    "doctor": doctor,
    "check": check,
    "compare": compare,
}
USE_SNAKEMAKE = ("advise", "run", "check")


def main() -> None:
    parser = argparse.ArgumentParser(prog="loaderbench", description="Which PyTorch data loader should you use?")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        epilog = "Any other option goes to Snakemake, such as --cores, --dry-run or --profile." * (
            name in USE_SNAKEMAKE
        )
        settings = {"help": command.__doc__, "description": command.__doc__, "epilog": epilog}
        command.configure(commands.add_parser(name, allow_abbrev=False, **settings))  # type: ignore[arg-type]
    arguments, others = parser.parse_known_args()
    if others and arguments.command not in USE_SNAKEMAKE:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    arguments.snakemake = others
    try:
        sys.exit(COMMANDS[arguments.command].main(arguments))
    except (UserError, OSError) as error:
        print(f"loaderbench: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
