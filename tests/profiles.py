"""Running `loaderbench profile` on the scripts in trainings/."""

import ast
import json
import os
import re
import shutil
import subprocess

from layouts import CLASSES, image
from loaderbench.profile.failures import OUR_FAULT
from standins import write_files
from workspace import ROOT

TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]


def furnish(space):
    """Puts the scripts into the workspace, and 120 generated images into `photos`."""
    shutil.copytree(ROOT / "tests" / "trainings", space.folder, dirs_exist_ok=True)
    write_files(
        space.folder / "photos", {f"{CLASSES[number % 3]}/{number}.jpg": image(number) for number in range(120)}
    )
    return space


def profile(space, *command, options="--watch-only", status=0):
    """Runs `profile` and returns its JSON, with all that was printed as `said`."""
    defaults = ["--json=profile.json", "--wait=5m"]  # on a busy machine, a script may be slow to start
    said = space.command("profile", *defaults, *options.split(), "--", *command, status=status)
    assert space.processes() == []
    assert OUR_FAULT not in " ".join(said.split())
    return json.loads((space.folder / "profile.json").read_text()) | {"said": said}


def unwatched(space, *command):
    done = subprocess.run(command, cwd=space.folder, env=os.environ, capture_output=True, text=True, check=True)
    return done.stdout


def losses(said):
    return re.findall(r"loss (0x\S+)\n", said)


def line_of(space, script, text):
    [number] = [n for n, line in enumerate((space.folder / script).read_text().splitlines(), 1) if text in line]
    return f"{script}:{number}"


def codes(loader):
    return [finding["code"] for finding in loader["findings"]]


def cases_in(script):
    """Returns a script's functions that are named for a fault or start with `fine_`, with their lines."""
    body = ast.parse((ROOT / "tests" / "trainings" / script).read_text()).body
    functions = [each for each in body if isinstance(each, ast.FunctionDef) and "_" in each.name]
    return {each.name: range(each.lineno, each.end_lineno + 1) for each in functions}


def by_case(found, script):
    """Returns the profile's loaders by the names of the script's functions that built them."""
    loaders = {}
    for loader in found["loaders"]:
        line = int(loader["line"].partition(":")[2])
        [case] = [name for name, lines in cases_in(script).items() if line in lines]
        loaders[case] = loader
    return loaders


def expected_of(case):
    return [] if case.startswith("fine_") else [case.partition("__")[0]]
