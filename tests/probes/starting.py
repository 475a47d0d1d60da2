"""Starts training scripts in their exports' folders. Each is a fork of this process, which has imported torch once."""

import json
import os
import sys
import tempfile
import traceback

import torch  # noqa: F401
import torchvision  # noqa: F401


def run(folder, code):
    os.chdir(folder)
    sys.path.insert(0, folder)
    try:
        exec(code, {"__name__": "__main__"})
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


for line in sys.stdin:
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        if not (child := os.fork()):
            os.dup2(stdout.fileno(), 1)
            os.dup2(stderr.fileno(), 2)
            status = run(*json.loads(line))
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        stdout.seek(0)
        stderr.seek(0)
        print(json.dumps([status, stdout.read(), stderr.read()]), flush=True)
