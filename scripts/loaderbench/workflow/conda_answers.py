"""Caching the output of the two conda commands that Snakemake runs at every start.

They take nearly half of Snakemake's start-up time, which matters to a program that starts it many times in a row.
"""

import os
import shlex
import shutil
from pathlib import Path

from loaderbench.host.disk import write_atomically

SCRIPT = """#!/bin/sh
case "$*" in
"info --json" | "config --get channel_priority --json")
    answer={folder}/"$1.json"
    [ -s "$answer" ] || {{ {conda} "$@" >"$answer.$$" && mv "$answer.$$" "$answer"; }} || exit
    exec cat "$answer"
esac
exec {conda} "$@"
"""


def remembering_conda(search_path: str, folder: Path) -> str:
    """Returns this PATH with a `conda` in front that keeps those answers in `folder`, and passes all else on."""
    conda = shutil.which("conda", path=search_path)
    if not conda or os.pathsep in str(folder):
        return search_path
    script = folder / "conda"
    write_atomically(script, SCRIPT.format(folder=shlex.quote(str(folder)), conda=shlex.quote(conda)))
    script.chmod(0o700)
    return os.pathsep.join([str(folder), search_path])
