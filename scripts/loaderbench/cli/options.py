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
    """Returns every spelling of the parser's options."""
    flags: list[str] = []
    for action in parser._actions:
        flags += action.option_strings
    return flags


def check(options: list[str], own_flags: list[str]) -> None:
    """Raises what Snakemake would refuse in these options, in one line and without its pages of usage."""
    from loaderbench.workflow.private import get_argument_parser  # imported here, as that takes a second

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
    for file in map(Path, known.configfile or ()):
        if not file.is_file():
            raise UserError(missing_path("--configfile", file))
    for word in others:
        if word.startswith("-"):
            raise UserError(unknown("option", word.partition("=")[0], [*own_flags, *flags_of(parser)]))


def given(options: list[str], *names: str) -> bool:
    """Whether one of these flags is among the options."""
    return any(option.partition("=")[0] in names for option in options)


def is_dry_run(options: list[str]) -> bool:
    """Whether the options ask for a dry run. Snakemake's parser reads them, as that has many spellings."""
    if not options:
        return False
    from loaderbench.workflow.private import get_argument_parser

    return bool(get_argument_parser().parse_known_args(options)[0].dryrun)


def with_settings(options: list[str], settings: Json) -> list[str]:
    """Returns the options with a single --config, which has these settings and then the user's entries.

    Snakemake ignores every --config but the last, so they must be merged.
    """
    others, users_entries = _split_off_config(options)
    entries = [f"{key}={_as_typed(value)}" for key, value in settings.items()] + users_entries
    for entry in entries:
        if not re.match(r"[a-zA-Z_][\w-]*=", entry):
            raise UserError(f"--config {entry}: give KEY=VALUE, such as device=cpu; targets go before --config")
    end = others.index("--") if "--" in others else len(others)
    return [*others[:end], "--config", *entries, *others[end:]]


def _split_off_config(options: list[str]) -> tuple[list[str], list[str]]:
    """Returns the options without any --config, and the KEY=VALUE entries that those had."""
    others = []
    entries = []
    in_config = False
    for option in options:
        flag, _, value = option.partition("=")
        if flag in ("--config", "-C"):
            in_config = True
            if value:
                entries.append(value)
        elif option.startswith("-C"):
            in_config = True
            entries.append(option.removeprefix("-C"))
        elif in_config and not option.startswith("-"):
            entries.append(option)
        else:
            in_config = False
            others.append(option)
    return others, entries


def _as_typed(value: object) -> str:
    """Returns a value in a spelling that Snakemake's --config reads back as that value."""
    return str(value) if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)
