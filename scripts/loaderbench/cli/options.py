"""The options that commands pass on to Snakemake."""

import json
import re
import shlex
from argparse import ArgumentParser
from pathlib import Path
from typing import NoReturn

from loaderbench.errors import UserError, unknown
from loaderbench.schema.serial import Json
from loaderbench.study.paths import missing_path


def flags_of(parser: ArgumentParser) -> list[str]:
    return [flag for action in parser._actions for flag in action.option_strings]


def check(options: list[str], own_flags: list[str]) -> None:
    """Refuses what Snakemake would, without its pages of usage."""
    from loaderbench.workflow.private import get_argument_parser  # here, as it takes a second

    def refuse(message: str) -> NoReturn:
        raise UserError(message)

    parser = get_argument_parser()
    parser.error = refuse  # type: ignore[method-assign]
    try:
        known, others = parser.parse_known_args(options)
    except UserError:
        raise
    except Exception as error:  # each option has a parser of its own
        raise UserError(f"Snakemake can't read {shlex.join(options)}: {error}") from None
    for file in (Path(file) for file in known.configfile or () if not Path(file).is_file()):
        raise UserError(missing_path("--configfile", file))
    for word in others:
        if word.startswith("-"):
            raise UserError(unknown("option", word.partition("=")[0], [*own_flags, *flags_of(parser)]))


def given(options: list[str], *names: str) -> bool:
    return any(option.partition("=")[0] in names for option in options)


def is_dry_run(options: list[str]) -> bool:
    if not options:
        return False
    from loaderbench.workflow.private import get_argument_parser

    return bool(get_argument_parser().parse_known_args(options)[0].dryrun)


def with_settings(options: list[str], settings: Json) -> list[str]:
    """With one --config at the end, as Snakemake drops all but the last. It has these settings, then the user's."""
    others, entries = [], [f"{key}={_as_typed(value)}" for key, value in settings.items()]
    in_config = False
    for option in options:
        flag, _, value = option.partition("=")
        if flag in ("--config", "-C") or option.startswith("-C"):
            in_config = True
            entries += filter(None, [value if flag in ("--config", "-C") else option[2:]])
        elif in_config := in_config and not option.startswith("-"):
            entries.append(option)
        else:
            others.append(option)
    for entry in entries:
        if not re.match(r"[a-zA-Z_][\w-]*=", entry):
            raise UserError(f"--config {entry}: give KEY=VALUE, such as device=cpu; targets go before --config")
    end = others.index("--") if "--" in others else len(others)
    return [*others[:end], "--config", *entries, *others[end:]]


def _as_typed(value: object) -> str:
    return str(value) if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)
