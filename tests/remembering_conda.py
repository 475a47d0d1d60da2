"""A stand-in for conda that asks the real one each question only once.

Snakemake asks conda two things at every start, and once more to activate each job's env. Each answer takes a quarter of
a second, and the tests start about a thousand jobs.
"""

import json
import shlex
import subprocess

PROGRAM = """#!/bin/sh
case "$*" in
"info --json") exec cat {folder}/info.json ;;
"config --get channel_priority --json") exec cat {folder}/priority.json ;;
*) exec {conda} "$@" ;;
esac
"""
# conda answers with the shell commands that activate an env. They depend on PATH and on the env that is active.
ACTIVATE = """
answer={folder}/activate-$(echo "$1 $PATH ${{CONDA_PREFIX:-}}" | md5sum | cut -c1-32)
if [ ! -e "$answer" ]; then
  unfinished=$(mktemp "$answer.XXXXXX")
  {conda} shell.posix activate "$1" >"$unfinished" && mv "$unfinished" "$answer"
fi
. "$answer"
"""


def write(conda, folder):
    """Write the stand-in for this conda into the folder, which must then come first on PATH."""
    info = json.loads(subprocess.check_output([conda, "info", "--json"]))
    info["conda_prefix"] = str(folder)  # Snakemake reads bin/activate from there
    (folder / "info.json").write_text(json.dumps(info))
    priority = subprocess.check_output([conda, "config", "--get", "channel_priority", "--json"])
    (folder / "priority.json").write_bytes(priority)

    paths = {"conda": shlex.quote(conda), "folder": shlex.quote(str(folder))}
    (folder / "conda").write_text(PROGRAM.format_map(paths))
    (folder / "conda").chmod(0o755)
    (folder / "bin").mkdir()
    (folder / "bin" / "activate").write_text(ACTIVATE.format_map(paths))
