"""Starting a training script beside an export many times, at the cost of one import of torch."""

import json
import subprocess
import textwrap
from contextlib import contextmanager
from typing import NamedTuple

from exports import add_requirements
from workspace import PROBES

BEGINNING = """
import json, os, numpy, torch
import load_data
from load_data import make_loader
load_data.RECIPE.num_workers = 0

def show(value):
    print(json.dumps(value))

def labels(loader):
    return sorted(label for _, some in loader for label in some.tolist())

def as_it_is(image):
    return torch.from_numpy(numpy.array(image)).permute(2, 0, 1)

def pixels(loader):
    batches = [(batch.ids.tolist(), batch.images.permute(0, 2, 3, 1).tolist()) for batch in loader.batches()]
    return [image for _, image in sorted(pair for batch in batches for pair in zip(*batch))]
"""


class Start(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def shown(self):
        assert self.status == 0, self.stderr[-3000:]
        return json.loads(self.stdout)

    @property
    def refusal(self):
        assert self.status != 0, self.stdout
        last = self.stderr.splitlines()[-1]
        assert last.startswith("loaderkit."), self.stderr[-3000:]  # our own error, and not a library's
        return last


@contextmanager
def starter(python, data_python, **variables):
    """Gives a function that runs some code as a new start of a script. `before` comes before the export's import."""
    variables |= {"PATH": "/usr/bin:/bin", "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([python, PROBES / "starting.py"], env=variables, **pipes) as server:

        def start(folder, code, before=""):
            if not (folder / ".installed").exists():
                add_requirements(folder, data_python)
                (folder / ".installed").touch()
            script = textwrap.dedent(before) + BEGINNING + textwrap.dedent(code)
            print(json.dumps([str(folder), script]), file=server.stdin, flush=True)
            return Start(*json.loads(server.stdout.readline()))

        yield start
